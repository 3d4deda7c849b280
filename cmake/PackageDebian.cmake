# The last step of installing: gives the files of a .deb the names and compression that Debian expects.

set(share $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share)
if(NOT share MATCHES "/_CPack_Packages/[^/]+/DEB/")
    return()
endif()

# Copies, as the manual links to these files.
configure_file(${share}/doc/rdmx/LICENSE ${share}/doc/rdmx/copyright COPYONLY)
configure_file(${share}/doc/rdmx/CHANGELOG.md ${share}/doc/rdmx/changelog COPYONLY)
file(GLOB pages ${share}/man/man?/*)
execute_process(COMMAND gzip -9n ${share}/doc/rdmx/changelog ${pages} RESULT_VARIABLE failed)
if(failed)
    message(FATAL_ERROR "gzip failed: ${failed}")
endif()
