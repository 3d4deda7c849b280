if(NOT RDMX_TOOLS)
    return()
endif()

# tool_tests(FILE ON WHERE... TESTS TEST... [ARGS ARG...]): each TEST is a function in FILE.sh.
function(tool_tests file)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ON;TESTS;ARGS")
    foreach(test ${arg_TESTS})
        rdmx_test(tools.${file}.${test} ON ${arg_ON}
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${file}.sh ${test} ${arg_ARGS})
    endforeach()
endfunction()

tool_tests(launch ON host TESTS
    nodes_get_their_variables_and_one_gets_input
    replicas_come_from_the_option_or_the_variable
    memcached_is_private
    first_failure_ends_the_job
    node_that_ignores_sigterm_is_killed
    orphan_gets_sigterm_first
    interrupt_leaves_nothing
    sigkill_leaves_nothing
    sigkill_of_the_supervisor_leaves_nothing
    inherited_child_is_not_the_jobs
    keep_going_lets_the_others_finish
    killed_node_is_no_failure
    added_node_has_no_rank_and_can_be_killed
    event_that_comes_too_late_is_told
    etcd_replaces_memcached
    long_tmpdir_still_works
    failure_to_start_is_explained
    small_limits_suffice_or_are_named
    bad_usage_is_refused)

rdmx_test_program(test-schedule schedule.c ${PROJECT_SOURCE_DIR}/tools/schedule.c
    LIBS rdmx_test_support)
target_include_directories(test-schedule PRIVATE ${PROJECT_SOURCE_DIR}/tools)
rdmx_test(tools.schedule ON host COMMAND test-schedule LABELS sanitize)

tool_tests(serve ON shm ARGS $<TARGET_FILE:counter-example> TESTS
    ends_with_its_job
    keep_serves_each_job_cleared_memory
    failures_are_explained
    too_few_descriptors_are_named
    inherited_rank_is_ignored_or_named
    launch_adds_a_memory_node
    launch_adds_no_node_to_a_job_that_has_ended
    launch_names_a_failed_memory_node
    launch_ends_memory_nodes_that_nobody_joined)

rdmx_test_program(mortal mortal.c LIBS rdmx)
rdmx_build_if_labelled(mortal shm)
tool_tests(serve ON shm ARGS $<TARGET_FILE:mortal> TESTS death_is_seen_despite_a_child_and_blamed_once)

rdmx_test_program(survivor survivor.c LIBS rdmx)
rdmx_build_if_labelled(survivor shm)
tool_tests(serve ON shm ARGS $<TARGET_FILE:survivor> TESTS
    each_node_says_what_it_holds
    job_moves_to_an_added_memory_node
    added_nodes_wait_for_a_slow_founder
    a_kill_before_the_job_has_formed_is_told
    added_compute_node_takes_the_place_of_a_killed_one)

tool_tests(report ON host TESTS
    commands_have_help_and_refuse_bad_usage
    closed_output_fails_alone
    calibration_finds_the_models_constants
    calibration_leaves_out_or_refuses
    selftest_skips_what_the_device_lacks
    missing_simulator_is_explained
    simulated_memlock_is_named_for_the_region_that_passes_it
    rdma_cm_finds_every_simulated_port
    unknown_device_fails_with_its_name
    selftest_runs_both_back_ends_and_names_the_simulator)
tool_tests(report ON shm rxe sim-mlx5 TESTS info_shows_the_choice)
tool_tests(report ON shm TESTS info_names_a_missing_memcached)
tool_tests(report ON rxe TESTS info_names_the_cures_for_limits)
tool_tests(report ON shm rxe TESTS selftest_passes)

# A sanitizer's runtime refuses to come after a preload, and does not run under valgrind.
if(RDMX_SANITIZE)
    return()
endif()

add_library(short-reads MODULE short_reads.c)
target_link_libraries(short-reads PRIVATE rdmx ${CMAKE_DL_LIBS})
set_target_properties(short-reads PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
tool_tests(report ON host ARGS $<TARGET_FILE:short-reads> TESTS selftest_notices_wrong_results)

if(RDMX_BENCHMARKS)
    tool_tests(bench ON host ARGS ${PROJECT_BINARY_DIR} $<TARGET_FILE:short-reads> TESTS
        shm_suite_runs
        tcp_suite_runs
        another_ucx_runs_beside_the_first
        targets_are_judged_beside_the_best_peer
        figures_renew_only_their_part_of_the_page
        kv_suite_runs
        msg_suite_runs
        mlx5_suite_runs
        calls_suite_runs
        counts_are_judged_beside_the_best_peer
        dear_calls_are_flagged_worst_first
        alloc_suite_runs
        scale_suite_runs
        views_suite_runs
        profile_names_functions
        wrong_results_fail_the_run
        bad_usage_is_refused)
endif()
