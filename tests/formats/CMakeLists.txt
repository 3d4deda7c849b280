add_library(rdmx_test_recorded STATIC EXCLUDE_FROM_ALL recorded.c)
target_link_libraries(rdmx_test_recorded PUBLIC rdmx_test_support)

# format_test(NAME WHERE LIB...): NAME.c as the test formats.NAME.
function(format_test name where)
    rdmx_test_program(test-formats-${name} ${name}.c LIBS rdmx_test_recorded ${ARGN})
    rdmx_test(formats.${name} ON ${where} COMMAND test-formats-${name} LABELS portable)
endfunction()

format_test(addresses host rdmx_inside)
format_test(blocks host)
format_test(shm host rdmx_inside)
format_test(memory shm rdmx_test_sync)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    rdmx_test(formats.blocks.no-avx ON host
        COMMAND ${PROJECT_SOURCE_DIR}/tests/support/without-avx.sh $<TARGET_FILE:test-formats-blocks>)
endif()

if(TARGET ycsb)
    format_test(traces host ycsb)
    target_compile_definitions(test-formats-traces PRIVATE FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
    rdmx_test(formats.results ON shm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/results.sh)
endif()
