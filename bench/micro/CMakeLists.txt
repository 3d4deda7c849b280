enable_language(CXX)
find_package(benchmark REQUIRED)
pkg_check_modules(PEER_VERBS REQUIRED IMPORTED_TARGET libibverbs libmlx5)
pkg_check_modules(PEER_SHM REQUIRED IMPORTED_TARGET ucx libfabric)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
include_directories(.)

# The harness and the verbs peer are the same code in every program.
add_library(bench_common OBJECT clients.c results.c tasks.c routes/raw_wqe.c routes/verbs.c)
target_link_libraries(bench_common PUBLIC PkgConfig::PEER_VERBS)

add_executable(bench-time
    deputy.c
    perftest.c
    stopwatch.cpp
    time.c
    routes/libfabric.c
    routes/memcpy.c
    routes/qp.c
    routes/ucx.c)
target_link_libraries(bench-time PRIVATE bench_common rdmx benchmark::benchmark PkgConfig::PEER_SHM)

add_executable(bench-msg perftest.c stopwatch.cpp msg/main.c msg/rdmx.c msg/ucx.c)
target_link_libraries(bench-msg PRIVATE bench_common rdmx benchmark::benchmark PkgConfig::PEER_SHM)

# The library once more, as CMAKE_INTERPROCEDURAL_OPTIMIZATION would build rdmx_static.
get_target_property(sources rdmx_objects SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/ REGEX "^[^/]")
add_library(rdmx_lto STATIC ${sources})
foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET rdmx_lto PROPERTY ${property} $<TARGET_PROPERTY:rdmx_objects,${property}>)
endforeach()
target_compile_definitions(rdmx_lto PRIVATE RDMX_LTO)
target_link_libraries(rdmx_lto PRIVATE rdmx_deps)
target_include_directories(rdmx_lto INTERFACE ${PROJECT_BINARY_DIR}/include)

function(counting_program name library linkage)
    add_executable(${name} count.c routes/qp.c routes/worker.c)
    target_link_libraries(${name} PRIVATE bench_common ${library})
    target_compile_definitions(${name} PRIVATE "LINKAGE=\", ${linkage}\"")
endfunction()

counting_program(bench-count rdmx shared)
counting_program(bench-count-lto rdmx_lto LTO)
target_compile_definitions(bench-count-lto PRIVATE RDMX_LTO)
set_target_properties(rdmx_lto bench-count-lto PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
