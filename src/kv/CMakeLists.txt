target_sources(rdmx_objects PRIVATE
    cache.c
    change.c
    combine.c
    gate.c
    get.c
    index.c
    leaf.c
    locks.c
    op.c
    pieces.c
    rebuild.c
    rows.c
    scan.c
    sites.c
    store.c
    walk.c)
