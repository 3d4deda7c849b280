target_sources(rdmx_objects PRIVATE
    calls.c
    channel.c
    claims.c
    cluster.c
    collective.c
    control.c
    copier.c
    errand.c
    groups.c
    join.c
    members.c
    names.c
    ports.c
    pulse.c
    recovery.c
    server.c
    settings.c
    store.c
    machine/admit.c
    machine/blob.c
    machine/calls.c
    machine/coordinate.c
    machine/describe.c
    machine/follow.c
    machine/groups.c
    machine/ledger.c
    machine/links.c
    machine/machine.c
    machine/rounds.c
    machine/search.c
    machine/views.c
    machine/wire.c)

if(with_memcached)
    # Its module also names what it is itself linked with.
    find_library(MEMCACHED_LIBRARY memcached HINTS ${MEMCACHED_LIBRARY_DIRS} REQUIRED)
    target_sources(rdmx_objects PRIVATE memcached.c)
    target_include_directories(rdmx_objects SYSTEM PRIVATE ${MEMCACHED_INCLUDE_DIRS})
    target_link_libraries(rdmx_deps INTERFACE ${MEMCACHED_LIBRARY})
else()
    target_sources(rdmx_objects PRIVATE memcached_absent.c)
endif()

# Headers only: they are loaded when a job names an etcd.
if(with_etcd)
    target_sources(rdmx_objects PRIVATE etcd/client.c etcd/etcd.c etcd/load.c)
    target_include_directories(rdmx_objects SYSTEM PRIVATE ${ETCD_CLIENT_INCLUDE_DIRS})
else()
    target_sources(rdmx_objects PRIVATE etcd/absent.c)
endif()
