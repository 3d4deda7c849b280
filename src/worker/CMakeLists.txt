target_sources(rdmx_objects PRIVATE
    batch.c
    completions.c
    failover.c
    gaddr.c
    operations.c
    sections.c
    spans.c
    translate.c
    worker.c)
