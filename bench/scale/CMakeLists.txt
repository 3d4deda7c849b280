# The tests use this too. The static library lets it count the QPs that the cluster layer opens.
add_library(scale_crowd STATIC EXCLUDE_FROM_ALL census.c crowd.c node.c)
target_include_directories(scale_crowd PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(scale_crowd PUBLIC rdmx_static)
target_link_options(scale_crowd INTERFACE LINKER:--wrap=rdmx_qp_open,--wrap=rdmx_qp_close)

if(RDMX_BENCHMARKS AND RDMX_TOOLS)
    add_executable(bench-scale main.c)
    target_link_libraries(bench-scale PRIVATE scale_crowd)
    set_target_properties(bench-scale PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
    add_dependencies(bench-scale rdmx_command rdmx-sim)
endif()
