target_sources(rdmx_objects PRIVATE
    keeper.c
    ledger.c
    locks.c
    locks_local.c
    orphans.c
    recovery.c
    rwlock.c
    task.c
    validate.c
    watch.c)
