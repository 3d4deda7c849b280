target_sources(rdmx_objects PRIVATE
    completions.c
    failover.c
    gaddr.c
    operations.c
    sections.c
    spans.c
    worker.c)
