if(NOT TARGET rdmx-sim OR RDMX_SANITIZE)
    return()
endif()

rdmx_test_program(test-time-calls calls.c)
rdmx_test(time.calls ON host LABELS simulator
    COMMAND rdmx-sim --strict 1 -- $<TARGET_FILE:test-time-calls>)

rdmx_test_program(test-time-oddities oddities.c)
rdmx_test_program(test-time-store store.c LIBS rdmx)
target_include_directories(test-time-store PRIVATE ${PROJECT_SOURCE_DIR}/examples)
add_executable(test-time-static oddities.c)
target_link_libraries(test-time-static PRIVATE Threads::Threads -static)
set_target_properties(test-time-static PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
foreach(program calls oddities static store)
    rdmx_build_if_labelled(test-time-${program} host)
endforeach()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runs.sh)
file(STRINGS runs.sh tests REGEX "^[a-z]+(_[a-z]+)+\\(\\) {$")
list(TRANSFORM tests REPLACE "\\(.*" "")
foreach(test ${tests})
    rdmx_test(time.${test} ON host LABELS simulator TIMEOUT 120
        COMMAND env
            PATH=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}:${PROJECT_BINARY_DIR}/tests/bin:${PROJECT_BINARY_DIR}/bench:$ENV{PATH}
            ${CMAKE_CURRENT_SOURCE_DIR}/runs.sh ${test})
endforeach()
