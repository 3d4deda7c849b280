if(NOT TARGET rdmx-sim)
    return()
endif()

pkg_check_modules(SIM_TEST_VERBS REQUIRED IMPORTED_TARGET libibverbs libmlx5)

# These tests use raw verbs alone, so that they judge the simulator without the library.
add_library(sim_rig STATIC rig.c ../support/rng.c)
target_include_directories(sim_rig PUBLIC ..)
target_link_libraries(sim_rig PUBLIC PkgConfig::SIM_TEST_VERBS PkgConfig::CMOCKA PkgConfig::JSON_C)
add_dependencies(sim_rig rdmx-sim)

foreach(name operations faults processes rings order pages gids contention xrc migration
             windows regions resizing)
    rdmx_test_program(sim_${name} test_${name}.c LIBS sim_rig)
endforeach()

# sim_test(NAME OPTION... -- COMMAND...)
function(sim_test name)
    rdmx_test(sim.${name} ON host COMMAND rdmx-sim ${ARGN} TIMEOUT 120 LABELS simulator)
endfunction()

set(fabric --devices 2 --ports 2 --memlock 64M --allow-violations)
sim_test(operations -- $<TARGET_FILE:sim_operations>)
sim_test(operations.roce --link roce --mtu 1024 --latency 20 -- $<TARGET_FILE:sim_operations>)
sim_test(operations.cqe128 -- env MLX5_CQE_SIZE=128 $<TARGET_FILE:sim_operations>)
sim_test(operations.strict --strict 1 -- $<TARGET_FILE:sim_operations>)
sim_test(faults ${fabric} -- $<TARGET_FILE:sim_faults>)
sim_test(faults.strict ${fabric} --strict 2 -- $<TARGET_FILE:sim_faults>)
sim_test(processes -- $<TARGET_FILE:sim_processes>)
sim_test(processes.strict --strict 2 -- $<TARGET_FILE:sim_processes>)
sim_test(processes.model --model cx5 -- $<TARGET_FILE:sim_processes>)
sim_test(processes.far --model cx5 --latency 1000 -- $<TARGET_FILE:sim_processes> a_reply*)
sim_test(pages -- $<TARGET_FILE:sim_pages>)
sim_test(pages.strict --strict 6 -- $<TARGET_FILE:sim_pages>)
sim_test(gids --link roce --moving-gids -- $<TARGET_FILE:sim_gids>)
sim_test(xrc --devices 2 -- $<TARGET_FILE:sim_xrc>)
sim_test(xrc.strict --devices 2 --link roce --strict 7 -- $<TARGET_FILE:sim_xrc>)
set(two_ports --devices 2 --ports 2)
sim_test(migration ${two_ports} -- $<TARGET_FILE:sim_migration>)
sim_test(migration.strict ${two_ports} --strict 8 -- $<TARGET_FILE:sim_migration>)
sim_test(migration.model ${two_ports} --model cx5 -- $<TARGET_FILE:sim_migration>)
sim_test(migration.roce ${two_ports} --link roce -- $<TARGET_FILE:sim_migration> only_infiniband*)
foreach(name windows regions resizing)
    sim_test(${name} --memlock 16M -- $<TARGET_FILE:sim_${name}>)
    sim_test(${name}.strict --memlock 16M --strict 10 -- $<TARGET_FILE:sim_${name}>)
endforeach()
sim_test(resizing.cqe128 -- env MLX5_CQE_SIZE=128 $<TARGET_FILE:sim_resizing>)
sim_test(rings --allow-violations -- $<TARGET_FILE:sim_rings>)
sim_test(order -- $<TARGET_FILE:sim_order>)
sim_test(order.strict --strict 3 -- env EXPECT_REORDERING=1 $<TARGET_FILE:sim_order>)
# The other scenes need ordered WRITEs to observe with.
set(unordered env EXPECT_UNORDERED=1 $<TARGET_FILE:sim_order> *write*)
sim_test(order.unordered --unordered -- ${unordered})
sim_test(order.both --strict 5 --unordered -- env EXPECT_REORDERING=1 ${unordered})
sim_test(operations.unordered --unordered -- $<TARGET_FILE:sim_operations>)
rdmx_test(sim.command ON host LABELS simulator TIMEOUT 120
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command.sh
            $<TARGET_FILE:rdmx-sim> $<TARGET_FILE:sim_faults> $<TARGET_FILE:sim_processes>
            $<TARGET_FILE:sim_order> $<TARGET_FILE:sim_contention>)

# Programs that we did not write.
set(pair ${CMAKE_CURRENT_SOURCE_DIR}/pair.sh)
sim_test(rc_pingpong -- ${pair} ibv_rc_pingpong -c -n 200)
sim_test(rc_pingpong.events --link roce --strict 4 -- ${pair} ibv_rc_pingpong -c -n 200 -e -g 3)
sim_test(xsrq_pingpong -- ${pair} ibv_xsrq_pingpong -n 200)
sim_test(xsrq_pingpong.events --link roce --strict 9 -- ${pair} ibv_xsrq_pingpong -n 200 -e -g 3)
foreach(transport RC DC XRC)
    foreach(operation read write send atomic)
        sim_test(ib_${operation}_bw.${transport}
            -- ${pair} ib_${operation}_bw -F -c ${transport} -n 300)
    endforeach()
endforeach()
sim_test(ib_write_lat.RC -- ${pair} ib_write_lat -F -n 100)
sim_test(ib_send_lat.DC --link roce -- ${pair} ib_send_lat -F -c DC -n 100)

pkg_check_modules(SIM_TEST_CM REQUIRED IMPORTED_TARGET librdmacm)
rdmx_test_program(sim_cm test_cm.c LIBS sim_rig PkgConfig::SIM_TEST_CM)
sim_test(cm --devices 2 --strict 1 -- $<TARGET_FILE:sim_cm>)
set(cm_pair ${CMAKE_CURRENT_SOURCE_DIR}/cm_pair.sh)
set(rping "rping -a 127.0.0.1 -C 20 -V")
sim_test(rping -- ${cm_pair} "${rping} -s" "${rping} -c")
sim_test(rping.strict --link roce --strict 7 -- ${cm_pair} "${rping} -s -q" "${rping} -c -q")
set(write_bw "ib_write_bw -R -F -n 300")
sim_test(ib_write_bw.cm --link roce -- ${cm_pair} "${write_bw}" "${write_bw} 127.0.0.1")
sim_test(fi_pingpong -- ${pair} fi_pingpong -p verbs -e msg -c -I 50 -S 4096)

# UCX writes its WQEs and reads its CQEs itself, without libmlx5.
foreach(case "rc_mlx5;am_lat" "rc_mlx5;put_bw;-D;zcopy;-s;9000" "rc_mlx5;cswap"
             "dc_mlx5;get;-D;zcopy;-s;9000")
    list(POP_FRONT case transport test)
    sim_test(ucx.${transport}.${test}
        -- ${pair} ucx_perftest -d mlx5_0:1 -x ${transport} -t ${test} ${case} -n 200 -w 10)
endforeach()

if(NOT RDMX_SANITIZE)
    add_library(sim_killer MODULE killer.c)
    set_target_properties(sim_killer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    rdmx_test_program(sim_deaths test_deaths.c LIBS sim_rig)
    rdmx_test(sim.deaths ON host LABELS simulator TIMEOUT 120 COMMAND
        env LD_PRELOAD=$<TARGET_FILE:sim_killer> $<TARGET_FILE:rdmx-sim> -- $<TARGET_FILE:sim_deaths>)

    # A sanitized program under the simulator, though the rest of the build is not.
    rdmx_test_program(sim_operations_asan test_operations.c LIBS sim_rig)
    target_compile_options(sim_operations_asan PRIVATE -fsanitize=address)
    target_link_options(sim_operations_asan PRIVATE -fsanitize=address)
    sim_test(operations.asan -- $<TARGET_FILE:sim_operations_asan>)
endif()
