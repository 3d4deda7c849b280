# find_package(rdmx) gives rdmx::rdmx, the shared library, and rdmx::rdmx_static.
include("${CMAKE_CURRENT_LIST_DIR}/rdmx-targets.cmake")
