rdmx_test_program(test-tcp connections.c main.c partitions.c progress.c
    LIBS rdmx_inside rdmx_test_job)
rdmx_test(tcp ON tcp COMMAND test-tcp LABELS sanitize)

# The other folders' suites. scripts/soak has the rest.
rdmx_test(conformance ON tcp COMMAND test-conformance)
rdmx_test(conformance.threads ON tcp COMMAND test-conformance closing messages wakeups
    LABELS sanitize)
foreach(suite cluster-batches cluster-operations msg-messages sync-locks stores-replicas)
    string(REPLACE - . name ${suite})
    rdmx_test(${name} ON tcp COMMAND test-${suite})
endforeach()

if(RDMX_SANITIZE OR NOT RDMX_TOOLS)
    return()
endif()

# between_hosts(NAME TEST ARG...): that function of hosts.sh, or that program.
function(between_hosts name)
    rdmx_test(tcp.hosts.${name} ON host COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hosts.sh ${ARGN})
endfunction()

between_hosts(address it_listens_on_the_address_that_reaches_the_store)
between_hosts(partitions $<TARGET_FILE:test-tcp>)
between_hosts(conformance with_loss 1 $<TARGET_FILE:test-conformance>)
between_hosts(faults with_loss 5 $<TARGET_FILE:test-faults-kills> nodes rc 1)
between_hosts(example the_example_counts_across_hosts $<TARGET_FILE:counter-example>)
if(TARGET ycsb)
    between_hosts(shm a_job_on_shm_refuses_another_host)
    between_hosts(ycsb replicas_outlive_a_partition hash 4)
endif()
