if(NOT RDMX_TESTS)
    return()
endif()

# example(NAME OUTPUT [LAUNCHER...]): builds NAME.c, and tests that it prints OUTPUT on each device.
function(example name output)
    add_executable(${name}-example ${name}.c)
    target_link_libraries(${name}-example PRIVATE rdmx)
    set_target_properties(${name}-example PROPERTIES
        OUTPUT_NAME ${name}
        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    rdmx_test(examples.${name} ON shm rxe sim-verbs sim-mlx5
        COMMAND ${PROJECT_SOURCE_DIR}/tests/tools/prints.sh ${output}
            ${ARGN} $<TARGET_FILE:${name}-example>)
endfunction()

example(primitives "tag 42: lock taken, read \"hello\"")
example(counter "4 nodes counted to 4000" rdmx launch --memory-nodes 2 --compute-nodes 4 --size 1M --)
example(locks "300 transfers, 0 wrong sums" rdmx launch --compute-nodes 3 --size 1M --)

# adopt.c is built and run by tests/verbs, and store.c by tests/ycsb.
