enable_language(CXX)
find_package(benchmark REQUIRED)
pkg_check_modules(PEER_VERBS REQUIRED IMPORTED_TARGET libibverbs libmlx5)
pkg_check_modules(PEER_UCX REQUIRED IMPORTED_TARGET ucx ucx-uct)
pkg_check_modules(PEER_FABRIC REQUIRED IMPORTED_TARGET libfabric)
pkg_check_modules(PEER_HASH REQUIRED IMPORTED_TARGET libxxhash)

include_directories(.)

add_library(bench_common OBJECT clients.c results.c)
target_link_libraries(bench_common PUBLIC PkgConfig::JSON_C)
add_library(bench_tasks OBJECT tasks.c routes/qp.c routes/uct.c)
target_link_libraries(bench_tasks PUBLIC rdmx PkgConfig::PEER_HASH PkgConfig::PEER_UCX)

add_executable(bench-time
    deputy.c
    stopwatch.cpp
    time.c
    routes/libfabric.c
    routes/memcpy.c
    routes/ucx.c)
target_link_libraries(bench-time
    PRIVATE bench_common bench_tasks benchmark::benchmark PkgConfig::PEER_FABRIC)

add_executable(bench-msg stopwatch.cpp msg/main.c msg/rdmx.c msg/ucx.c)
target_link_libraries(bench-msg PRIVATE bench_common rdmx benchmark::benchmark PkgConfig::PEER_UCX)

if(TARGET rdmx::sherman)
    add_executable(bench-count
        count.c
        counter.c
        routes/checksum.c
        routes/raw_wqe.c
        routes/sherman.cpp
        routes/verbs.c
        routes/worker.c)
    target_link_libraries(bench-count
        PRIVATE bench_common bench_tasks rdmx::sherman PkgConfig::PEER_VERBS)
    if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
        set_source_files_properties(routes/checksum.c PROPERTIES COMPILE_OPTIONS -mavx2)
    endif()
endif()
