set(breaks_rules test-adoption test-events)

pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

# The settings file is read only for an RDMA device, so its parser is built into this test.
rdmx_test_program(test-settings settings.c
    ${PROJECT_SOURCE_DIR}/src/core/settings.c ${PROJECT_SOURCE_DIR}/src/util/error.c
    ${PROJECT_SOURCE_DIR}/src/util/log.c
    ${PROJECT_SOURCE_DIR}/src/util/fd.c ${PROJECT_SOURCE_DIR}/src/util/procfs.c
    LIBS rdmx_test_support rdmx_deps rdmx_private)
rdmx_test(verbs-settings ON host COMMAND test-settings LABELS sanitize)

rdmx_test_program(test-hosts hosts.c LIBS rdmx_test_support)
rdmx_test(verbs-hosts ON host COMMAND test-hosts LABELS sanitize)

rdmx_test_program(test-device device.c LIBS rdmx_test_support PkgConfig::IBVERBS)
rdmx_test(verbs-device ON rxe sim-verbs COMMAND test-device)

rdmx_test_program(test-adoption adoption.c LIBS rdmx_test_support PkgConfig::IBVERBS)
rdmx_test(verbs-adoption ON rxe sim-verbs sim-mlx5 COMMAND test-adoption)

rdmx_test_program(test-memory memory.c provider.c LIBS rdmx_test_support ${CMAKE_DL_LIBS})
rdmx_test(verbs-memory ON rxe sim-verbs COMMAND test-memory)

rdmx_test_program(test-events events.c LIBS rdmx_test_support)
rdmx_test(verbs-events ON sim-verbs sim-mlx5 COMMAND test-events)

rdmx_test_program(test-dmabuf dmabuf.c LIBS rdmx_test_support)
rdmx_test(verbs-dmabuf ON sim-verbs sim-mlx5 COMMAND test-dmabuf)

rdmx_test_program(test-addresses addresses.c LIBS rdmx_test_support)
rdmx_test(verbs-lids ON sim-mlx5 COMMAND test-addresses)
rdmx_test(verbs-gids ON sim-verbs sim-mlx5 SIM --link roce --moving-gids COMMAND test-addresses)

rdmx_test_program(test-flaps flaps.c LIBS rdmx_test_job)
foreach(transport rc dc)
    rdmx_test(verbs-flaps.${transport} ON sim-mlx5 SIM --link roce --moving-gids
        COMMAND test-flaps ${transport})
endforeach()

rdmx_test_program(test-ports ports.c LIBS rdmx_test_support PkgConfig::IBVERBS)
rdmx_test(verbs-ports ON rxe COMMAND test-ports)

# These reserve huge pages and add devices, which other tests in the guest would notice.
set_tests_properties(verbs-memory.rxe verbs-ports.rxe PROPERTIES RUN_SERIAL ON)

# verbs_sim_test(NAME PROGRAM [ARG...] SIM OPTION...): on a simulator set up for it.
function(verbs_sim_test name program)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SIM")
    rdmx_build_if_labelled(${program} host)
    rdmx_test(${name} ON host COMMAND ${CMAKE_COMMAND} -E env RDMX_BACKEND=verbs
        rdmx sim ${arg_SIM} -- $<TARGET_FILE:${program}> ${arg_UNPARSED_ARGUMENTS})
endfunction()

verbs_sim_test(verbs-ports-simulated test-ports --simulated
    SIM --devices 2 --ports 2 --doorbell-pages 8 --on-chip 128K)
verbs_sim_test(verbs-device-roce test-device SIM --link roce --mtu 1024)

verbs_sim_test(verbs-device-unordered test-device SIM --unordered)
verbs_sim_test(verbs-device-old-kernel test-device SIM --kernel 6.1)

# The firmware that it stands in for refuses the library's own checks, which counts as violations.
rdmx_test_program(test-vendors vendors.c provider.c LIBS rdmx_test_support ${CMAKE_DL_LIBS})
rdmx_build_if_labelled(test-vendors host)
rdmx_test(verbs-vendors ON host
    COMMAND rdmx_command sim --allow-violations -- $<TARGET_FILE:test-vendors>)

rdmx_test_program(example-adopt ${PROJECT_SOURCE_DIR}/examples/adopt.c LIBS rdmx PkgConfig::IBVERBS)
rdmx_test(example-adopt ON rxe sim-verbs COMMAND example-adopt)
if(RDMX_TOOLS)
    set_tests_properties(example-adopt.rxe example-adopt.sim-verbs PROPERTIES
        PASS_REGULAR_EXPRESSION "0x1ffff became 0x10000\nreceive 7 has 6 bytes: \"hello\"")
endif()
