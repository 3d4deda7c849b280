pkg_check_modules(MEMCACHED REQUIRED libmemcached)
find_library(MEMCACHED_LIBRARY memcached HINTS ${MEMCACHED_LIBRARY_DIRS} REQUIRED)

target_sources(rdmx_objects PRIVATE
    calls.c
    channel.c
    claims.c
    cluster.c
    collective.c
    control.c
    directory.c
    grace.c
    join.c
    leader.c
    news.c
    ports.c
    records.c
    recovery.c
    roots.c
    roster.c
    server.c
    settings.c)
target_include_directories(rdmx_objects PRIVATE ${MEMCACHED_INCLUDE_DIRS})
target_link_libraries(rdmx_deps INTERFACE ${MEMCACHED_LIBRARY})
