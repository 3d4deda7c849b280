target_sources(rdmx_objects PRIVATE
    alloc.c
    pool.c
    retire.c)
