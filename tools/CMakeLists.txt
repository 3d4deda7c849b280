if(NOT RDMX_TOOLS)
    return()
endif()

add_executable(rdmx_command
    calibrate.c
    checks.c
    cli.c
    describe.c
    host.c
    info.c
    launch.c
    main.c
    memcached.c
    process.c
    report.c
    rig.c
    schedule.c
    selftest.c
    serve.c
    sim.c
    ../src/util/fd.c
    ../src/util/procfs.c)
target_include_directories(rdmx_command PRIVATE ../src)
target_link_libraries(rdmx_command PRIVATE rdmx PkgConfig::JSON_C Threads::Threads m)
set_target_properties(rdmx_command PROPERTIES OUTPUT_NAME rdmx)
rdmx_strict(rdmx_command)
