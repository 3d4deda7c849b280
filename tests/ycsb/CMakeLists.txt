if(NOT TARGET ycsb)
    return()
endif()

foreach(part input generators results)
    rdmx_test_program(test-ycsb-${part} ${part}.c LIBS ycsb rdmx_test_support)
    rdmx_test(ycsb.${part} ON host COMMAND test-ycsb-${part} LABELS sanitize portable)
endforeach()

add_library(example-store MODULE ${PROJECT_SOURCE_DIR}/examples/store.c)
add_library(faulty-store MODULE faulty_store.c)
foreach(store example-store faulty-store)
    target_link_libraries(${store} PRIVATE rdmx)
    set_target_properties(${store} PROPERTIES
        PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# ycsb_runs(SCRIPT ON WHERE... [LABELS LABEL...] TESTS TEST...): each TEST is a function in SCRIPT.sh.
function(ycsb_runs script)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ON;LABELS;TESTS")
    foreach(test ${arg_TESTS})
        rdmx_test(ycsb.${test} ON ${arg_ON} LABELS ${arg_LABELS}
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh ${test} ${CMAKE_CURRENT_BINARY_DIR})
    endforeach()
endfunction()

ycsb_runs(workloads ON ${everywhere} LABELS sanitize TESTS
    core_workloads_pass_on_four_nodes
    hot_records_stay_right)
ycsb_runs(workloads ON shm sim-verbs sim-mlx5 LABELS sanitize TESTS replicated_workloads_pass)
ycsb_runs(workloads ON sim-verbs sim-mlx5 TESTS core_workloads_pass_over_dc)
ycsb_runs(workloads ON sim-unordered sim-unordered-verbs TESTS both_stores_pass_out_of_order)
ycsb_runs(workloads ON shm rxe LABELS sanitize TESTS the_tree_passes_the_core_workloads)
ycsb_runs(workloads ON host TESTS
    the_tree_passes_on_strict_verbs
    the_tree_passes_on_strict_mlx5
    hot_records_survive_a_strict_nic)
ycsb_runs(workloads ON shm LABELS sanitize TESTS
    nodes_read_each_others_inserts
    empty_records_pass
    strings_deletes_and_lengths_pass
    the_example_store_passes)
ycsb_runs(workloads ON shm TESTS
    the_tree_takes_any_shape
    records_of_any_shape_pass
    inserts_need_nothing_loaded
    updates_need_no_more_memory)

ycsb_runs(reports ON host TESTS
    the_suite_keeps_its_round_trips
    a_warm_up_is_not_measured
    the_report_says_what_was_used
    virtual_times_are_labelled)
if(TARGET ycsb-pacer)
    ycsb_runs(reports ON host TESTS instructions_are_counted_without_spinning)
endif()
ycsb_runs(reports ON shm LABELS sanitize TESTS reports_agree_with_the_lines)
ycsb_runs(reports ON shm TESTS
    round_trips_are_counted
    the_report_counts_what_was_loaded
    a_terminal_gets_a_progress_line
    no_older_report_outlives_a_failure)

ycsb_runs(options ON shm LABELS sanitize TESTS
    traces_are_replayed
    no_slice_is_dropped)
ycsb_runs(options ON shm TESTS
    bad_input_is_told_once_and_starts_nothing
    no_report_overwrites_an_input
    nodes_must_agree_on_the_workload
    time_and_rate_limit_a_run
    a_timed_run_needs_no_room_for_its_count
    threads_are_pinned
    experiments_reach_the_launcher
    replicas_are_checked_sized_and_swept
    a_missing_last_slice_is_noticed
    a_trace_that_only_misses_fails)

ycsb_runs(faults ON shm LABELS sanitize TESTS
    wrong_scans_are_caught
    changes_in_doubt_are_settled)
ycsb_runs(faults ON shm TESTS
    wrong_values_are_caught
    wrong_deletes_and_lengths_are_caught
    a_wait_for_nothing_times_out)

ycsb_runs(sweeps ON host TESTS a_modelled_sweep_says_so)
ycsb_runs(sweeps ON shm LABELS sanitize TESTS
    a_sweep_loads_once_and_reports_all
    every_run_of_a_sweep_does_its_operations
    a_sweep_spans_hosts)
ycsb_runs(sweeps ON shm TESTS a_sweep_keeps_what_it_has_when_a_run_fails)

ycsb_runs(losses ON shm LABELS sanitize TESTS
    a_full_node_ends_the_run_cleanly
    a_run_outlives_a_primary
    a_run_outlives_every_founder
    losing_every_copy_ends_the_run)
ycsb_runs(losses ON shm TESTS
    a_dead_node_ends_the_run
    a_stopped_coordinator_ends_the_run
    a_survivor_reports_a_loss
    a_job_that_is_ending_is_waited_out
    the_report_waits_for_a_repair)
