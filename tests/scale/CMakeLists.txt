set(breaks_rules test-scale-regions test-scale-wrap)

rdmx_test_program(test-scale-joining joining.c LIBS scale_crowd rdmx_test_job)
rdmx_test(scale.joining ON shm COMMAND test-scale-joining)
foreach(transport rc dc)
    rdmx_test(scale.joining.${transport} ON sim-mlx5
        COMMAND test-scale-joining ${transport} "*64_nodes*")
endforeach()

rdmx_test_program(test-scale-regions regions.c vast.c LIBS rdmx_inside rdmx_test_job)
target_link_options(test-scale-regions PRIVATE
    LINKER:--wrap=fallocate,--wrap=madvise,--wrap=rdmxi_check_memory_limit)
# Soft-RoCE pins the region page by page, which takes a guest too long: see ./long.
rdmx_test(scale.regions ON shm ${simulated} COMMAND test-scale-regions)

rdmx_test_program(test-scale-wrap wrap.c age.c LIBS rdmx_inside rdmx_test_support)
target_include_directories(test-scale-wrap PRIVATE ${VERBS_INCLUDE_DIRS})
rdmx_test(scale.wrap ON ${everywhere} COMMAND test-scale-wrap LABELS sanitize)
