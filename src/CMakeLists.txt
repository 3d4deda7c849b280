# Compiled once for the shared and the static library. Each folder adds its sources, and puts the
# libraries that they need on rdmx_deps.
add_library(rdmx_deps INTERFACE)
target_link_libraries(rdmx_deps INTERFACE Threads::Threads ${CMAKE_DL_LIBS} ${INIH_LINK_LIBRARIES})
# These are not linked. Their folders go into the run path, where dlopen() looks.
target_link_directories(rdmx_deps INTERFACE
    ${VERBS_LIBRARY_DIRS} ${RDMACM_LIBRARY_DIRS} ${ETCD_CLIENT_LIBRARY_DIRS})

add_library(rdmx_objects OBJECT
    batch.c
    operation.c
    resource.c
    state_trans.c
    utility.c
    util/error.c
    util/fd.c
    util/log.c
    util/mappings.c
    util/memory_limit.c
    util/net.c
    util/opts.c
    util/procfs.c
    util/thread.c
    util/wait.c)
target_include_directories(rdmx_objects PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(rdmx_objects SYSTEM PRIVATE
    ${VERBS_INCLUDE_DIRS} ${XXHASH_INCLUDE_DIRS} ${INIH_INCLUDE_DIRS})
target_compile_definitions(rdmx_objects PRIVATE RDMX_VERSION="${PROJECT_VERSION}")
if(CMAKE_INTERPROCEDURAL_OPTIMIZATION)
    target_compile_definitions(rdmx_objects PRIVATE RDMX_LTO)
endif()
target_compile_options(rdmx_objects PRIVATE -fno-semantic-interposition -fno-plt)
# The sinks are runs of stores behind branches that are never taken. Packing the stores,
# hoisting their loads and merging the branches all make them longer.
target_compile_options(rdmx_objects PRIVATE -fno-tree-slp-vectorize
    "$<$<C_COMPILER_ID:GNU>:-fno-code-hoisting;--param=logical-op-non-short-circuit=0>")
# Following every variable through all their copies would double the time to compile them.
target_compile_options(rdmx_objects PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-var-tracking-assignments>)
target_link_libraries(rdmx_objects PRIVATE rdmx_deps)
set_target_properties(rdmx_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    C_VISIBILITY_PRESET hidden)
rdmx_strict(rdmx_objects)

foreach(dir core backend/soft backend/shm backend/tcp backend/verbs backend/mlx5
        cache control worker alloc sync kv msg)
    add_subdirectory(${dir})
endforeach()

add_library(rdmx SHARED $<TARGET_OBJECTS:rdmx_objects>)
rdmx_shared_library(rdmx rdmx.map)
target_link_options(rdmx PRIVATE LINKER:-Bsymbolic-functions)

add_library(rdmx_static STATIC $<TARGET_OBJECTS:rdmx_objects>)
set_target_properties(rdmx_static PROPERTIES OUTPUT_NAME rdmx)

# Programs write <rdmx/rdma.h>, whether the library is installed or not.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include/rdmx SYMBOLIC)

foreach(library rdmx rdmx_static)
    add_library(rdmx::${library} ALIAS ${library})
    target_link_libraries(${library} PRIVATE rdmx_deps)
    target_include_directories(${library} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
