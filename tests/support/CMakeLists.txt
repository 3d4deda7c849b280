# Fixtures for any cmocka suite: link rdmx_test_support and include "support/pair.h".
add_library(rdmx_test_support STATIC EXCLUDE_FROM_ALL control.c expect.c own.c pair.c peer.c rng.c
    scratch.c)
target_include_directories(rdmx_test_support PUBLIC ..)
target_link_libraries(rdmx_test_support PUBLIC rdmx PkgConfig::CMOCKA)

# The library's private headers, and the library with those and its hidden symbols.
add_library(rdmx_private INTERFACE)
target_include_directories(rdmx_private INTERFACE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include ${XXHASH_INCLUDE_DIRS})
add_library(rdmx_inside INTERFACE)
target_sources(rdmx_inside INTERFACE $<TARGET_OBJECTS:rdmx_objects>)
target_link_libraries(rdmx_inside INTERFACE rdmx_private rdmx_deps)
