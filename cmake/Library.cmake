# rdmx_shared_library(TARGET MAP): gives a library that users link its soname, and the exports that
# the version script MAP lists.
function(rdmx_shared_library target map)
    set(map ${CMAKE_CURRENT_SOURCE_DIR}/${map})
    set_target_properties(${target} PROPERTIES
        VERSION ${PROJECT_VERSION}
        SOVERSION ${PROJECT_VERSION_MAJOR}
        LINK_DEPENDS ${map})
    target_link_options(${target} PRIVATE LINKER:--version-script=${map})
endfunction()
