rdmx_test(structure.layers ON host COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers.sh)
rdmx_test(structure.headers ON host
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers.sh ${PROJECT_BINARY_DIR}/include ${CMAKE_C_COMPILER})
