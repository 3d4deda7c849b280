# script_tests(FILE TEST...): each TEST is a function in FILE.sh.
function(script_tests file)
    foreach(test ${ARGN})
        rdmx_test(scripts.${file}.${test} ON host
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${file}.sh ${test})
    endforeach()
endfunction()

script_tests(commands
    run_lets_arguments_win
    test_counts_every_outcome
    test_ends_its_stages_when_interrupted
    test_runs_the_sanitizers
    lint_fails_on_each_kind_of_finding
    only_missing_packages_are_installed
    build_goes_on_without_root_or_apt)

script_tests(rxe-vm
    command_runs_as_if_here
    user_has_no_privilege
    two_hosts_exchange_rdma
    overrunning_command_is_stopped
    output_streams_and_interrupt_leaves_nothing
    failure_to_start_is_reported
    a_boot_that_hangs_is_tried_again
    bad_usage_is_refused)
