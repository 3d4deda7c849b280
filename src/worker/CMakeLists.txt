target_sources(rdmx_objects PRIVATE
    completions.c
    direct.c
    failover.c
    gaddr.c
    operations.c
    sections.c
    spans.c
    worker.c)
