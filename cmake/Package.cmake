# What CPack makes: `cpack` a .deb, and `cpack --config CPackSourceConfig.cmake` a source archive.

set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackageSource.cmake)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME rdmx-${PROJECT_VERSION})

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_VENDOR "The rdmx project")
set(CPACK_PACKAGE_CONTACT "${CPACK_PACKAGE_VENDOR}" CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION "\
The C library and its headers, the rdmx command with its simulator, and the
rdmx-ycsb benchmark. They run on RDMA devices, and on shared memory without one.")
install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/PackageDebian.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)

# dpkg-shlibdeps finds what is linked. These are loaded, run or included instead.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ibverbs-providers, libibverbs-dev, memcached")
# For RDMX_ETCD and RDMX_CM, and for linking with librdmx.a.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, librdmacm1, libinih-dev, libmemcached-dev")

# For the packages of programs that link these libraries. CPack would also list the simulator's preloads.
file(WRITE ${PROJECT_BINARY_DIR}/debian/shlibs
    "librdmx ${soversion} rdmx (>= ${PROJECT_VERSION})\n"
    "librdmx-compat ${soversion} rdmx (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/shlibs)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)
