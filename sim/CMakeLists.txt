if(NOT with_simulator)
    return()
endif()

# The preload enters programs built with any sanitizer or none, so it can depend on no runtime.
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
    get_directory_property(flags ${property})
    list(FILTER flags EXCLUDE REGEX "sanitize")
    set_directory_properties(PROPERTIES ${property} "${flags}")
endforeach()

add_executable(rdmx-sim
    address.c agenda.c atomic.c basics.c command.c control.c cq.c device.c dma.c doorbell.c engine.c
    events.c folder.c journal.c main.c memory.c migration.c object.c options.c process.c qp.c
    qp_modify.c receive.c report.c server.c strict.c transport.c uverbs.c window.c wqe.c xrc.c
    cm.c cm_route.c ucma.c
    explain/accesses.c explain/bisect.c explain/incidents.c explain/listing.c explain/stacks.c
    schedule/clocks.c schedule/files.c schedule/filter.c schedule/futex.c schedule/idle.c
    schedule/isolate.c schedule/posts.c schedule/scheduler.c schedule/settle.c schedule/signals.c
    schedule/spin.c schedule/threads.c
    timing/prediction.c timing/profile.c timing/timing.c)
target_link_libraries(rdmx-sim PRIVATE PkgConfig::JSON_C PkgConfig::INIH m)

add_library(rdmx-sim-preload MODULE preload.c preload_cm.c preload_memory.c)
add_library(rdmx-sim-time MODULE
    schedule/preload_clock.c schedule/preload_exec.c schedule/preload_signals.c
    schedule/preload_sockets.c schedule/preload_verbs.c)
target_compile_definitions(rdmx-sim PRIVATE
    PRELOAD_NAME="$<TARGET_FILE_NAME:rdmx-sim-preload>"
    TIME_PRELOAD_NAME="$<TARGET_FILE_NAME:rdmx-sim-time>")
foreach(preload rdmx-sim-preload rdmx-sim-time)
    target_link_libraries(${preload} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
    add_dependencies(rdmx-sim ${preload})
endforeach()

foreach(target rdmx-sim rdmx-sim-preload rdmx-sim-time)
    rdmx_strict(${target})
    target_include_directories(${target} PRIVATE .)
    target_include_directories(${target} SYSTEM PRIVATE ${VERBS_INCLUDE_DIRS})
    set_target_properties(${target} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/rdmx
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/rdmx)
    install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/rdmx)
endforeach()

foreach(profile cx5.ini cx6.ini)
    configure_file(timing/${profile} ${PROJECT_BINARY_DIR}/share/rdmx/models/${profile} COPYONLY)
    install(FILES timing/${profile} DESTINATION share/rdmx/models)
endforeach()
