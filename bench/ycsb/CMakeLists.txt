# All but main(), so that tests can drive the parts.
add_library(ycsb STATIC
    arguments.c
    board.c
    builtin.c
    chart.c
    checker.c
    client.c
    command.c
    common.c
    events.c
    fibers.c
    grid.c
    histogram.c
    hosts.c
    keys.c
    lines.c
    meeting.c
    node.c
    outputs.c
    page.c
    plan.c
    platform.c
    properties.c
    random.c
    report.c
    report_csv.c
    report_html.c
    report_json.c
    results.c
    settings.c
    sizing.c
    slices.c
    store.c
    sweep.c
    sweep_html.c
    sweep_report.c
    trace.c
    values.c
    workload.c)
target_include_directories(ycsb INTERFACE .)
target_include_directories(ycsb SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
# The shared library, so that a loaded store and the driver use one copy of it.
target_link_libraries(ycsb PUBLIC rdmx Threads::Threads m ${CMAKE_DL_LIBS} PkgConfig::JSON_C)
rdmx_strict(ycsb)

add_executable(rdmx-ycsb main.c)
target_link_libraries(rdmx-ycsb PRIVATE ycsb)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/rdmx)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/workloads ${PROJECT_BINARY_DIR}/share/rdmx/workloads SYMBOLIC)
rdmx_strict(rdmx-ycsb)
add_dependencies(rdmx-ycsb rdmx_command)

# A sanitizer's runtime does not run under valgrind.
if(with_peers AND NOT RDMX_SANITIZE)
    add_library(ycsb-pacer MODULE pacer.c)
    target_link_libraries(ycsb-pacer PRIVATE rdmx)
    target_compile_options(ycsb-pacer PRIVATE -ftls-model=initial-exec) # which calls nothing
    set_target_properties(ycsb-pacer PROPERTIES
        PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endif()
