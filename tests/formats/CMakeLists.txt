# format_test(NAME LIB...): NAME.c as the test formats.NAME.
function(format_test name)
    rdmx_test_program(test-formats-${name} ${name}.c LIBS rdmx_test_support ${ARGN})
    rdmx_test(formats.${name} ON host COMMAND test-formats-${name} LABELS portable)
endfunction()

format_test(blocks)
format_test(versions rdmx_inside)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    rdmx_test(formats.blocks.no-avx ON host
        COMMAND ${PROJECT_SOURCE_DIR}/tests/support/without-avx.sh $<TARGET_FILE:test-formats-blocks>)
endif()

if(TARGET ycsb)
    format_test(traces ycsb)
    target_compile_definitions(test-formats-traces PRIVATE FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
    rdmx_test(formats.results ON shm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/results.sh)
endif()
