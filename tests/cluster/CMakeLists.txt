set(breaks_rules
    test-cluster-operations test-cluster-failures test-cluster-reclaiming test-cluster-reconnection)

# Jobs for any cmocka suite: link rdmx_test_job and include "cluster/job.h".
add_library(rdmx_test_job STATIC EXCLUDE_FROM_ALL etcd.c job.c memcached.c split.c)
target_link_libraries(rdmx_test_job PUBLIC rdmx_test_support)

foreach(suite joining collectives operations allocation failures views)
    rdmx_test_program(test-cluster-${suite} ${suite}.c LIBS rdmx_test_job)
    rdmx_test(cluster.${suite} ON ${everywhere} COMMAND test-cluster-${suite} LABELS sanitize)
endforeach()

foreach(suite operations allocation failures views)
    rdmx_test(cluster.${suite}.dc ON shm ${simulated} COMMAND test-cluster-${suite} dc LABELS sanitize)
endforeach()

foreach(suite reclaiming accounting)
    rdmx_test_program(test-cluster-${suite} ${suite}.c LIBS rdmx_test_job)
    rdmx_test(cluster.${suite} ON shm rxe sim-verbs COMMAND test-cluster-${suite} LABELS sanitize)
    rdmx_test(cluster.${suite}.dc ON sim-unordered COMMAND test-cluster-${suite} dc)
endforeach()
target_include_directories(test-cluster-joining PRIVATE ../../src ../../include)
target_include_directories(test-cluster-reclaiming PRIVATE ../../src ../../include)
rdmx_test(cluster.allocation ON sim-unordered COMMAND test-cluster-allocation)

rdmx_test(cluster.views.etcd ON shm COMMAND test-cluster-views etcd LABELS sanitize)
rdmx_test_program(test-cluster-etcd in_etcd.c LIBS rdmx_inside rdmx_test_job)
rdmx_test(cluster.etcd ON shm COMMAND test-cluster-etcd LABELS sanitize)

rdmx_test_program(test-cluster-reconnection reconnection.c LIBS rdmx_test_job)
target_include_directories(test-cluster-reconnection PRIVATE ../../src ../../include)
rdmx_test(cluster.reconnection ON shm ${simulated} COMMAND test-cluster-reconnection dc LABELS sanitize)

# The latency keeps requests in flight while a port goes down.
if(RDMX_TOOLS)
    rdmx_test_program(test-cluster-failover failover.c LIBS rdmx_test_job)
    rdmx_build_if_labelled(test-cluster-failover host)
    foreach(backend verbs mlx5)
        foreach(transport rc dc)
            rdmx_test(cluster.failover.${transport}.${backend} ON host
                COMMAND ${CMAKE_COMMAND} -E env RDMX_BACKEND=${backend}
                rdmx sim --devices 3 --ports 2 --latency 4000 --
                $<TARGET_FILE:test-cluster-failover> ${transport})
        endforeach()
    endforeach()
endif()

rdmx_test_program(test-cluster-links links.c hosts.c LIBS rdmx_test_job)
rdmx_test(cluster.links ON sim-mlx5 COMMAND test-cluster-links)
