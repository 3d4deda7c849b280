# Fixtures for any cmocka suite: link rdmx_test_support and include "support/pair.h".
add_library(rdmx_test_support STATIC EXCLUDE_FROM_ALL control.c expect.c own.c pair.c peer.c rng.c)
target_include_directories(rdmx_test_support PUBLIC ..)
target_link_libraries(rdmx_test_support PUBLIC rdmx PkgConfig::CMOCKA)
