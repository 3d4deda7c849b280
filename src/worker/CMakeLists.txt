target_sources(rdmx_objects PRIVATE
    batch.c
    completions.c
    connections.c
    failover.c
    fork.c
    gaddr.c
    groups.c
    lending.c
    mirror.c
    operations.c
    scheduler.c
    sections.c
    spans.c
    stack.c
    translate.c
    waits.c
    worker.c)

# The switch keeps no shadow stack, so the library must not be marked as able to use one.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    set_source_files_properties(stack.c TARGET_DIRECTORY rdmx_objects
        PROPERTIES COMPILE_OPTIONS -fcf-protection=none)
endif()
