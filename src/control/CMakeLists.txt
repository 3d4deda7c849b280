pkg_check_modules(MEMCACHED REQUIRED libmemcached)
find_library(MEMCACHED_LIBRARY memcached HINTS ${MEMCACHED_LIBRARY_DIRS} REQUIRED)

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
    memcached.c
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
target_include_directories(rdmx_objects PRIVATE ${MEMCACHED_INCLUDE_DIRS})
target_link_libraries(rdmx_deps INTERFACE ${MEMCACHED_LIBRARY})

# Headers only: they are loaded when a job names an etcd.
option(RDMX_ETCD "Let jobs meet in etcd, if libcurl, json-c and libcrypto are found" ON)
if(RDMX_ETCD)
    pkg_check_modules(ETCD_CLIENT libcurl json-c>=0.15 libcrypto>=3)
endif()
if(RDMX_ETCD AND ETCD_CLIENT_FOUND)
    target_sources(rdmx_objects PRIVATE etcd/client.c etcd/etcd.c etcd/load.c)
    target_include_directories(rdmx_objects SYSTEM PRIVATE ${ETCD_CLIENT_INCLUDE_DIRS})
else()
    target_sources(rdmx_objects PRIVATE etcd/absent.c)
endif()
