if(NOT TARGET ycsb)
    return()
endif()

foreach(part input generators results)
    rdmx_test_program(test-ycsb-${part} ${part}.c LIBS ycsb)
    rdmx_test(ycsb.${part} ON host COMMAND test-ycsb-${part} LABELS sanitize portable)
endforeach()

add_library(example-store MODULE ${PROJECT_SOURCE_DIR}/examples/store.c)
add_library(faulty-store MODULE faulty_store.c)
add_library(old-store MODULE old_store.c)
foreach(store example-store faulty-store old-store)
    target_link_libraries(${store} PRIVATE rdmx)
    set_target_properties(${store} PROPERTIES
        PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# ycsb_runs(ON WHERE... [LABELS LABEL...] TESTS TEST...): each TEST is a function in runs.sh.
function(ycsb_runs)
    cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "ON;LABELS;TESTS")
    foreach(test ${arg_TESTS})
        rdmx_test(ycsb.${test} ON ${arg_ON} LABELS ${arg_LABELS}
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/runs.sh ${test} ${CMAKE_CURRENT_BINARY_DIR})
    endforeach()
endfunction()

ycsb_runs(ON ${everywhere} LABELS sanitize TESTS
    core_workloads_pass_on_four_nodes
    hot_records_stay_right)
ycsb_runs(ON shm sim-verbs sim-mlx5 LABELS sanitize TESTS replicated_workloads_pass)
ycsb_runs(ON sim-verbs sim-mlx5 TESTS core_workloads_pass_over_dc)
ycsb_runs(ON sim-unordered sim-unordered-verbs TESTS both_stores_pass_out_of_order)
ycsb_runs(ON shm rxe LABELS sanitize TESTS
    the_tree_passes_the_core_workloads
    a_run_outlives_a_primary)
ycsb_runs(ON host TESTS
    hot_records_survive_a_strict_nic
    the_tree_passes_on_strict_verbs
    the_tree_passes_on_strict_mlx5
    the_report_says_what_was_used
    virtual_times_are_labelled
    a_warm_up_is_not_measured
    a_modelled_sweep_says_so
    the_suite_keeps_its_round_trips)
if(TARGET ycsb-pacer)
    ycsb_runs(ON host TESTS instructions_are_counted_without_spinning)
endif()
ycsb_runs(ON shm LABELS sanitize TESTS
    nodes_read_each_others_inserts
    a_full_node_ends_the_run_cleanly
    traces_are_replayed
    no_slice_is_dropped
    empty_records_pass
    reports_agree_with_the_lines
    the_example_store_passes
    a_store_built_for_1_0_runs
    strings_deletes_and_lengths_pass
    every_run_of_a_sweep_does_its_operations
    a_sweep_loads_once_and_reports_all
    a_sweep_spans_hosts
    changes_in_doubt_are_settled
    a_run_outlives_every_founder
    losing_every_copy_ends_the_run
    wrong_scans_are_caught)
ycsb_runs(ON shm TESTS
    round_trips_are_counted
    records_of_any_shape_pass
    the_tree_takes_any_shape
    updates_need_no_more_memory
    the_report_counts_what_was_loaded
    a_timed_run_needs_no_room_for_its_count
    a_trace_that_only_misses_fails
    time_and_rate_limit_a_run
    a_terminal_gets_a_progress_line
    threads_are_pinned
    bad_input_is_told_once_and_starts_nothing
    no_report_overwrites_an_input
    nodes_must_agree_on_the_workload
    a_stopped_coordinator_ends_the_run
    a_dead_node_ends_the_run
    a_survivor_reports_a_loss
    experiments_reach_the_launcher
    replicas_are_checked_sized_and_swept
    the_report_waits_for_a_repair
    no_older_report_outlives_a_failure
    a_job_that_is_ending_is_waited_out
    a_missing_last_slice_is_noticed
    inserts_need_nothing_loaded
    wrong_values_are_caught
    wrong_deletes_and_lengths_are_caught
    a_sweep_keeps_what_it_has_when_a_run_fails
    a_wait_for_nothing_times_out)
