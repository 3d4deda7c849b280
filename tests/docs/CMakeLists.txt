if(RDMX_SANITIZE OR NOT RDMX_TOOLS)
    return()
endif()

foreach(check blocks links names messages)
    rdmx_test(docs.${check} ON host COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.py ${check})
endforeach()

file(GLOB pages CONFIGURE_DEPENDS pages/*.sh)
foreach(file ${pages})
    get_filename_component(page ${file} NAME_WE)
    rdmx_test(docs.page.${page} ON host
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/page.sh ${PROJECT_BINARY_DIR} ${page})
endforeach()

foreach(test
        is_current
        has_every_export
        commands_have_help_and_a_version
        help_has_every_option
        man_pages_are_installed_and_render
        scripts_have_help)
    rdmx_test(docs.reference.${test} ON host
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/reference.sh ${test} ${PROJECT_BINARY_DIR})
endforeach()
