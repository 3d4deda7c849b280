# The symbol that rdmx_ycsb.h declares is for a user's store to define.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
list(FILTER headers EXCLUDE REGEX "/rdmx_ycsb\\.h$")
rdmx_test(abi.exports ON host LABELS portable COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh
    $<TARGET_FILE:rdmx> ${PROJECT_SOURCE_DIR}/src/rdmx.map ${headers})

if(NOT TARGET rdmx_compat)
    return()
endif()

rdmx_test(abi.exports.compat ON host LABELS portable COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh
    $<TARGET_FILE:rdmx_compat> ${PROJECT_SOURCE_DIR}/compat/rdmx-compat.map
    ${PROJECT_SOURCE_DIR}/compat/detail/core.h)

find_program(ABIDIFF abidiff)
if(ABIDIFF AND CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64"
        AND CMAKE_BUILD_TYPE STREQUAL "RelWithDebInfo" AND NOT RDMX_SANITIZE)
    rdmx_test(abi.baseline ON host COMMAND ${PROJECT_SOURCE_DIR}/scripts/abi ${PROJECT_BINARY_DIR})
    rdmx_test(abi.verdicts ON host COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/verdicts.sh)
else()
    rdmx_test(abi.baseline ON host COMMAND sh -c
        "echo 'Needs abidiff, and a RelWithDebInfo build by GCC for x86-64' && exit 77")
endif()
