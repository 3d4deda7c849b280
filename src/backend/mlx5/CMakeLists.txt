target_sources(rdmx_objects PRIVATE
    backend.c
    cq.c
    probe.c
    recv.c
    send.c)
