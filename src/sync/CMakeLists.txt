target_sources(rdmx_objects PRIVATE
    locks.c
    locks_local.c
    recovery.c
    rwlock.c
    task.c
    validate.c)
