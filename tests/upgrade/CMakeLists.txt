# A sanitized library needs flags that no user's program has.
if(RDMX_SANITIZE OR NOT TARGET rdmx-ycsb OR NOT TARGET rdmx_compat)
    return()
endif()

foreach(test old_binaries rebuilt_with_pkg_config rebuilt_with_cmake an_old_store files_and_reports)
    rdmx_test(upgrade.${test} ON host TIMEOUT 600
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/upgrade.sh ${test} ${PROJECT_BINARY_DIR}
            ${CMAKE_INSTALL_LIBDIR})
endforeach()
