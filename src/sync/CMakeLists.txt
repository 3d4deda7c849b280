target_sources(rdmx_objects PRIVATE
    group_locks.c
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

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    target_sources(rdmx_objects PRIVATE checksum_avx2.c)
    set_source_files_properties(checksum_avx2.c TARGET_DIRECTORY rdmx_objects
        PROPERTIES COMPILE_OPTIONS "-mavx2;-funroll-loops")
endif()
