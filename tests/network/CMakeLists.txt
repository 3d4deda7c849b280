if(RDMX_SANITIZE OR NOT RDMX_TOOLS)
    return()
endif()

rdmx_test_program(test-network counter.c link.c load.c lock.c main.c messages.c operations.c
    scenes.c weather.c LIBS rdmx_test_support)
rdmx_build_if_labelled(test-network host)
# Linux 6.12 has all the faults that the library guards against; `long` runs 6.1 too.
rdmx_test(network ON host TIMEOUT 900
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR} 6.12)
