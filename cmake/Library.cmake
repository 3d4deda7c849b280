# The number in the sonames. It changes with the ABI, not with the release.
set(soversion 1)

# rdmx_shared_library(TARGET MAP): gives a library that users link its soname, and the exports that
# the version script MAP lists.
function(rdmx_shared_library target map)
    set(map ${CMAKE_CURRENT_SOURCE_DIR}/${map})
    set_target_properties(${target} PROPERTIES
        VERSION ${soversion}.${PROJECT_VERSION}
        SOVERSION ${soversion}
        LINK_DEPENDS ${map})
    target_link_options(${target} PRIVATE LINKER:--version-script=${map})
endfunction()
