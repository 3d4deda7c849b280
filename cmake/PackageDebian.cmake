# Run by CPack on the staged files: gives them the names and compression that Debian expects.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
    return()
endif()

set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
# Copies, as the manual links to these files.
configure_file(${share}/doc/rdmx/LICENSE ${share}/doc/rdmx/copyright COPYONLY)
configure_file(${share}/doc/rdmx/CHANGELOG.md ${share}/doc/rdmx/changelog COPYONLY)
file(GLOB pages ${share}/man/man?/*)
execute_process(COMMAND gzip -9n ${share}/doc/rdmx/changelog ${pages} COMMAND_ERROR_IS_FATAL ANY)
