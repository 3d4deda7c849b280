# The tests use this too. The static library lets it count the cluster layer's QPs and messages.
add_library(scale_crowd STATIC EXCLUDE_FROM_ALL census.c crowd.c node.c)
target_include_directories(scale_crowd PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(scale_crowd PUBLIC rdmx_static)
target_link_options(scale_crowd INTERFACE LINKER:--wrap=rdmx_qp_open,--wrap=rdmx_qp_close
    LINKER:--wrap=rdmxi_channel_queue,--wrap=rdmxi_channel_receive)
