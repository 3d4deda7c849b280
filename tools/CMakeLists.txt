if(NOT RDMX_TOOLS)
    return()
endif()

add_executable(rdmx_command
    cli.c
    launch.c
    main.c
    memcached.c
    process.c
    sim.c)
target_compile_definitions(rdmx_command PRIVATE RDMX_VERSION="${PROJECT_VERSION}")
set_target_properties(rdmx_command PROPERTIES OUTPUT_NAME rdmx)
rdmx_strict(rdmx_command)
target_link_libraries(rdmx_command PRIVATE rdmx)
if(EXISTS ${PROJECT_SOURCE_DIR}/src/cluster/CMakeLists.txt)
    target_sources(rdmx_command PRIVATE serve.c)
    target_compile_definitions(rdmx_command PRIVATE HAVE_CLUSTER)
endif()
