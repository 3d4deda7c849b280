if(NOT RDMX_TOOLS)
    return()
endif()

# The preload enters programs built with any sanitizer or none, so it can depend on no runtime.
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
    get_directory_property(flags ${property})
    list(FILTER flags EXCLUDE REGEX "sanitize")
    set_directory_properties(PROPERTIES ${property} "${flags}")
endforeach()

add_executable(rdmx-sim
    address.c atomic.c command.c control.c cq.c device.c dma.c doorbell.c engine.c events.c
    folder.c journal.c main.c memory.c object.c options.c process.c qp.c qp_modify.c receive.c
    report.c server.c strict.c transport.c uverbs.c wqe.c)
target_link_libraries(rdmx-sim PRIVATE PkgConfig::JSON_C)

add_library(rdmx-sim-preload MODULE preload.c preload_memory.c)
target_link_libraries(rdmx-sim-preload PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
add_dependencies(rdmx-sim rdmx-sim-preload)
target_compile_definitions(rdmx-sim PRIVATE PRELOAD_NAME="$<TARGET_FILE_NAME:rdmx-sim-preload>")

rdmx_strict(rdmx-sim)
rdmx_strict(rdmx-sim-preload)
set_target_properties(rdmx-sim rdmx-sim-preload PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/rdmx
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/rdmx)
install(TARGETS rdmx-sim rdmx-sim-preload DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/rdmx)
