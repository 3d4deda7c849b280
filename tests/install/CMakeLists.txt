# A sanitized library needs flags that no user's program has.
if(RDMX_SANITIZE OR NOT RDMX_TOOLS)
    return()
endif()

foreach(test with_cmake with_pkg_config programs)
    rdmx_test(install.${test} ON shm
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install.sh ${test} ${PROJECT_BINARY_DIR}
            ${CMAKE_INSTALL_LIBDIR})
endforeach()

foreach(test all_that_is_required_is_named optional_parts_drop_out)
    rdmx_test(install.${test} ON host COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/parts.sh ${test})
endforeach()

foreach(test deb source_archive)
    rdmx_test(install.${test} ON shm TIMEOUT 600
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packages.sh ${test} ${PROJECT_BINARY_DIR}
            ${PROJECT_VERSION})
endforeach()
