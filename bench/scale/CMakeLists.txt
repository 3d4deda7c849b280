# The tests use this too. The static library lets it count the cluster layer's QPs and messages.
add_library(scale_crowd STATIC EXCLUDE_FROM_ALL census.c crowd.c node.c)
target_include_directories(scale_crowd PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(scale_crowd PUBLIC rdmx_static)
target_link_options(scale_crowd INTERFACE LINKER:--wrap=rdmx_qp_open,--wrap=rdmx_qp_close
    LINKER:--wrap=rdmxi_channel_queue,--wrap=rdmxi_channel_receive)

if(RDMX_BENCHMARKS AND RDMX_TOOLS)
    add_executable(bench-scale main.c)
    add_executable(bench-views views.c)
    target_include_directories(bench-views PRIVATE ${PROJECT_SOURCE_DIR}/examples)
    foreach(program bench-scale bench-views)
        target_link_libraries(${program} PRIVATE scale_crowd PkgConfig::JSON_C)
        set_target_properties(${program} PROPERTIES
            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
        add_dependencies(${program} rdmx_command rdmx-sim)
    endforeach()
endif()
