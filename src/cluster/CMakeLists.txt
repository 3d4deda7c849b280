pkg_check_modules(MEMCACHED REQUIRED libmemcached)
find_library(MEMCACHED_LIBRARY memcached HINTS ${MEMCACHED_LIBRARY_DIRS} REQUIRED)

target_sources(rdmx_objects PRIVATE
    alloc.c
    calls.c
    channel.c
    claims.c
    cluster.c
    collective.c
    completions.c
    control.c
    direct.c
    directory.c
    failover.c
    gaddr.c
    grace.c
    join.c
    leader.c
    news.c
    operations.c
    pool.c
    ports.c
    records.c
    retire.c
    roots.c
    roster.c
    server.c
    settings.c
    spans.c
    worker.c)
target_include_directories(rdmx_objects PRIVATE ${MEMCACHED_INCLUDE_DIRS})
target_link_libraries(rdmx_deps INTERFACE ${MEMCACHED_LIBRARY})
