add_library(rdmx_fuzz STATIC EXCLUDE_FROM_ALL fuzz.c)
target_include_directories(rdmx_fuzz PUBLIC ..)
add_library(rdmx_fuzz_driver STATIC EXCLUDE_FROM_ALL driver.c ../support/rng.c)
target_link_libraries(rdmx_fuzz_driver PUBLIC rdmx_fuzz)

set(threadless records control settings properties traces)

# fuzz_target(NAME RUNS LIB...): NAME.c as fuzz-NAME, whose test runs that many mutations, and as
# libfuzzer-NAME if the build is instrumented for that.
function(fuzz_target name runs)
    if(RDMX_SANITIZE MATCHES "thread") # slow
        if(name IN_LIST threadless)
            return()
        endif()
        math(EXPR runs "${runs} / 5")
    endif()
    rdmx_test_program(fuzz-${name} ${name}.c LIBS rdmx_fuzz_driver ${ARGN})
    rdmx_test(fuzz.${name} ON host COMMAND fuzz-${name} --runs ${runs} LABELS sanitize)
    if(RDMX_SANITIZE MATCHES "fuzzer-no-link")
        rdmx_test_program(libfuzzer-${name} ${name}.c LIBS rdmx_fuzz ${ARGN})
        target_link_options(libfuzzer-${name} PRIVATE -fsanitize=fuzzer)
    endif()
endfunction()

fuzz_target(addresses 10000 rdmx_inside)
fuzz_target(records 30000 rdmx_test_world)
fuzz_target(control 3000 rdmx_test_world)
fuzz_target(settings 5000 rdmx_inside)
fuzz_target(shm_calls 2000 rdmx_inside)
fuzz_target(tcp_requests 3000 rdmx_inside)
fuzz_target(tcp_replies 3000 rdmx_inside)
fuzz_target(messages 100 rdmx_inside)

if(RDMX_ETCD AND ETCD_CLIENT_FOUND)
    fuzz_target(etcd 3000 rdmx_inside)
    target_include_directories(fuzz-etcd SYSTEM PRIVATE ${ETCD_CLIENT_INCLUDE_DIRS})
endif()

if(TARGET ycsb)
    fuzz_target(properties 1500 ycsb)
    fuzz_target(traces 3000 ycsb)
endif()

# The simulator's own build has no sanitizers, so its sources are compiled again.
if(TARGET rdmx-sim)
    get_target_property(sources rdmx-sim SOURCES)
    list(REMOVE_ITEM sources main.c)
    list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/sim/)
    add_library(sim_inside STATIC EXCLUDE_FROM_ALL ${sources})
    target_include_directories(sim_inside PUBLIC ${PROJECT_SOURCE_DIR}/sim)
    target_link_libraries(sim_inside PRIVATE PkgConfig::JSON_C PkgConfig::INIH m)
    target_compile_definitions(sim_inside PRIVATE PRELOAD_NAME="" TIME_PRELOAD_NAME="time")
    target_link_options(sim_inside INTERFACE
        LINKER:--wrap=process_vm_readv,--wrap=process_vm_writev,--wrap=kill)
    fuzz_target(wqes 20000 sim_inside)
    fuzz_target(profiles 3000 sim_inside)
    fuzz_target(commands 1500 sim_inside)
endif()

rdmx_test_program(test-arguments arguments.c LIBS rdmx_test_job)
rdmx_test(arguments ON shm COMMAND test-arguments LABELS sanitize)
rdmx_test(arguments ON sim-mlx5 COMMAND test-arguments)
