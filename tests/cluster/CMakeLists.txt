set(breaks_rules
    test-cluster-batches test-cluster-operations test-cluster-failures test-cluster-reclaiming
    test-cluster-reconnection)

# Jobs for any cmocka suite: link rdmx_test_job and include "cluster/job.h".
add_library(rdmx_test_job STATIC EXCLUDE_FROM_ALL etcd.c job.c memcached.c split.c)
target_link_libraries(rdmx_test_job PUBLIC rdmx_test_support)

foreach(suite accounting allocation batches collectives contention failures joining operations
        reclaiming reconnection views)
    rdmx_test_program(test-cluster-${suite} ${suite}.c LIBS rdmx_test_job)
endforeach()
foreach(suite joining reclaiming reconnection)
    target_link_libraries(test-cluster-${suite} PRIVATE rdmx_private)
endforeach()

# A worker's calls have a path for each back end and transport.
foreach(suite operations batches failures)
    rdmx_test(cluster.${suite} ON ${everywhere} COMMAND test-cluster-${suite} LABELS sanitize)
    rdmx_test(cluster.${suite}.dc ON shm ${simulated} COMMAND test-cluster-${suite} dc LABELS sanitize)
endforeach()
rdmx_test(cluster.reconnection ON shm ${simulated} COMMAND test-cluster-reconnection dc LABELS sanitize)

# The allocator has one path, and depends on the order in which a device does its requests.
rdmx_test_program(test-cluster-pages pages.c ${PROJECT_SOURCE_DIR}/src/alloc/page.c
    LIBS rdmx_test_support rdmx_private)
rdmx_test(cluster.pages ON host COMMAND test-cluster-pages LABELS sanitize)

foreach(suite allocation contention reclaiming accounting)
    rdmx_test(cluster.${suite} ON shm rxe COMMAND test-cluster-${suite} LABELS sanitize)
    rdmx_test(cluster.${suite}.dc ON sim-unordered COMMAND test-cluster-${suite} dc)
endforeach()
rdmx_test(cluster.allocation ON sim-verbs sim-unordered COMMAND test-cluster-allocation)
rdmx_test(cluster.accounting ON sim-verbs COMMAND test-cluster-accounting)

# These talk over sockets. A device has a part only in the memory that is served, and in fences.
foreach(suite joining collectives views)
    rdmx_test(cluster.${suite} ON shm COMMAND test-cluster-${suite} LABELS sanitize)
endforeach()
rdmx_test(cluster.joining ON rxe ${simulated} COMMAND test-cluster-joining rc *_memory_*)
rdmx_test(cluster.views ON sim-mlx5 COMMAND test-cluster-views)
rdmx_test(cluster.views.dc ON sim-verbs COMMAND test-cluster-views dc)

rdmx_test(cluster.views.etcd ON shm COMMAND test-cluster-views etcd LABELS sanitize)
rdmx_test_program(test-cluster-etcd in_etcd.c LIBS rdmx_inside rdmx_test_job)
rdmx_test(cluster.etcd ON shm COMMAND test-cluster-etcd LABELS sanitize)

# The latency keeps requests in flight while a port goes down.
if(RDMX_TOOLS)
    rdmx_test_program(test-cluster-failover failover.c LIBS rdmx_test_job)
    rdmx_build_if_labelled(test-cluster-failover host)
    set(backends verbs mlx5 mlx5)
    set(transports rc rc dc)
    foreach(backend transport IN ZIP_LISTS backends transports)
        rdmx_test(cluster.failover.${transport}.${backend} ON host
            COMMAND ${CMAKE_COMMAND} -E env RDMX_BACKEND=${backend}
            rdmx sim --devices 3 --ports 2 --latency 4000 --
            $<TARGET_FILE:test-cluster-failover> ${transport})
    endforeach()
endif()

rdmx_test_program(test-cluster-links links.c hosts.c LIBS rdmx_test_job)
rdmx_test(cluster.links ON sim-mlx5 COMMAND test-cluster-links)
