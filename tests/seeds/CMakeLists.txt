if(NOT TARGET rdmx-sim)
    return()
endif()

# scripts/soak runs 10,000 seeds.
rdmx_test_program(test-seeds-job job.c nodes.c LIBS rdmx)
rdmx_build_if_labelled(test-seeds-job host)
rdmx_test(seeds ON host LABELS simulator
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sweep.sh $<TARGET_FILE:test-seeds-job> 1 20)
