target_sources(rdmx_objects PRIVATE
    cache.c
    ranges.c
    unmaps.c)
