pkg_check_modules(XXHASH REQUIRED libxxhash) # header only

# All but main(), so that tests can drive the parts.
add_library(ycsb STATIC
    arguments.c
    board.c
    chart.c
    checker.c
    client.c
    common.c
    fiber.c
    histogram.c
    launch.c
    lines.c
    meeting.c
    node.c
    plan.c
    platform.c
    properties.c
    random.c
    report.c
    report_html.c
    report_json.c
    results.c
    scheduler.c
    settings.c
    sizing.c
    slices.c
    store.c
    stores/btree.c
    stores/btree_cache.c
    stores/btree_node.c
    stores/btree_scan.c
    stores/btree_walk.c
    stores/hash.c
    stores/locks.c
    stores/records.c
    stores/remote.c
    trace.c
    values.c
    workload.c)
target_include_directories(ycsb INTERFACE . PRIVATE ${XXHASH_INCLUDE_DIRS})
# The shared library, so that a loaded store and the driver use one copy of it.
target_link_libraries(ycsb PUBLIC rdmx Threads::Threads m ${CMAKE_DL_LIBS} PkgConfig::JSON_C)
rdmx_strict(ycsb)

# The fibers' switch keeps no shadow stack, so the program must not be marked as able to use one.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    set_source_files_properties(fiber.c PROPERTIES COMPILE_OPTIONS -fcf-protection=none)
endif()

add_executable(rdmx-ycsb main.c)
target_link_libraries(rdmx-ycsb PRIVATE ycsb)
rdmx_strict(rdmx-ycsb)
add_dependencies(rdmx-ycsb rdmx_command)

# A sanitizer's runtime does not run under valgrind.
if(RDMX_BENCHMARKS AND NOT RDMX_SANITIZE)
    add_library(ycsb-pacer MODULE pacer.c)
    target_link_libraries(ycsb-pacer PRIVATE rdmx)
    set_target_properties(ycsb-pacer PROPERTIES
        PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()
