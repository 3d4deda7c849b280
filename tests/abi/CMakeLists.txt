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
