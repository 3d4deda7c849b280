if(NOT RDMX_TOOLS)
    return()
endif()

# tool_tests(FILE WHERE TEST...): each TEST is a function in FILE.sh.
function(tool_tests file where)
    foreach(test ${ARGN})
        rdmx_test(tools.${file}.${test} ON ${where}
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${file}.sh ${test})
    endforeach()
endfunction()

tool_tests(launch host
    nodes_get_their_variables_and_one_gets_input
    memcached_is_private
    first_failure_ends_the_job
    node_that_ignores_sigterm_is_killed
    interrupt_leaves_nothing
    sigkill_leaves_nothing
    sigkill_of_the_supervisor_leaves_nothing
    long_tmpdir_still_works
    failure_to_start_is_explained
    bad_usage_is_refused)
