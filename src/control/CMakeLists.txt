pkg_check_modules(MEMCACHED REQUIRED libmemcached)
find_library(MEMCACHED_LIBRARY memcached HINTS ${MEMCACHED_LIBRARY_DIRS} REQUIRED)

target_sources(rdmx_objects PRIVATE
    calls.c
    channel.c
    claims.c
    cluster.c
    collective.c
    control.c
    errand.c
    join.c
    members.c
    memcached.c
    names.c
    ports.c
    pulse.c
    recovery.c
    server.c
    settings.c
    machine/admit.c
    machine/blob.c
    machine/calls.c
    machine/coordinate.c
    machine/describe.c
    machine/follow.c
    machine/ledger.c
    machine/links.c
    machine/machine.c
    machine/rounds.c
    machine/search.c
    machine/views.c
    machine/wire.c)
target_include_directories(rdmx_objects PRIVATE ${MEMCACHED_INCLUDE_DIRS})
target_link_libraries(rdmx_deps INTERFACE ${MEMCACHED_LIBRARY})
