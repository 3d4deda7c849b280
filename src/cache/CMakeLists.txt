target_sources(rdmx_objects PRIVATE
    cache.c
    header_fns.c
    ranges.c)
