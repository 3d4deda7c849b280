# The library's objects go into each program, so that the linker can wrap what they call.
add_library(rdmx_test_sweep OBJECT EXCLUDE_FROM_ALL shortage.c sweep.c)
target_link_libraries(rdmx_test_sweep PUBLIC rdmx_test_support rdmx_deps)
target_sources(rdmx_test_sweep INTERFACE $<TARGET_OBJECTS:rdmx_objects>)
target_link_options(rdmx_test_sweep INTERFACE LINKER:--export-dynamic-symbol=ioctl)
if(RDMX_SANITIZE)
    target_compile_definitions(rdmx_test_sweep PRIVATE SANITIZED)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS shortage.c)
file(STRINGS shortage.c wrappers REGEX "^WRAP")
foreach(wrapper ${wrappers})
    string(REGEX MATCH "\\(([a-z0-9_]+)" name "${wrapper}")
    target_link_options(rdmx_test_sweep INTERFACE LINKER:--wrap=${CMAKE_MATCH_1})
endforeach()

rdmx_test_program(test-exhaustion-primitives primitives.c LIBS rdmx_test_sweep)
rdmx_test(exhaustion.primitives ON shm COMMAND test-exhaustion-primitives LABELS sanitize)
if(RDMX_TOOLS AND RDMX_SANITIZE MATCHES "address")
    # The sanitizer stages leave out the sim-* variants, and these need the leak checker.
    foreach(backend verbs mlx5)
        rdmx_test(exhaustion.primitives.${backend} ON host LABELS sanitize
            COMMAND rdmx-sim -- env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=${backend}
                $<TARGET_FILE:test-exhaustion-primitives>)
    endforeach()
elseif(RDMX_TOOLS)
    rdmx_test(exhaustion.primitives ON sim-mlx5 COMMAND test-exhaustion-primitives)
endif()

rdmx_test_program(test-exhaustion-cluster cluster.c LIBS rdmx_test_sweep rdmx_test_job)
rdmx_test(exhaustion.cluster ON shm COMMAND test-exhaustion-cluster LABELS sanitize)
rdmx_test(exhaustion.cluster.dc ON shm COMMAND test-exhaustion-cluster dc LABELS sanitize)

# On mock /proc and /sys trees, so it calls the check directly.
rdmx_test_program(test-memory-limit memory_limit.c LIBS rdmx_inside rdmx_test_support)
rdmx_test(exhaustion.memory-limit ON host COMMAND test-memory-limit LABELS sanitize)

if(NOT RDMX_SANITIZE MATCHES "thread") # one thread does it all
    rdmx_test_program(test-exhaustion-messaging messaging.c LIBS rdmx_test_sweep)
    rdmx_test(exhaustion.messaging ON shm COMMAND test-exhaustion-messaging LABELS sanitize)
    rdmx_test(exhaustion.messaging ON tcp COMMAND test-exhaustion-messaging)
endif()

# It uses shm, but needs the guest's kernel to itself.
rdmx_test_program(test-huge-pages huge_pages.c LIBS rdmx_test_support)
rdmx_test(exhaustion.huge-pages ON rxe COMMAND test-huge-pages)
set_tests_properties(exhaustion.huge-pages.rxe PROPERTIES RUN_SERIAL ON)
