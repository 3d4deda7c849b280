# The Sherman family's Rdma.h. It is the project's only C++ library, and the C one builds without it.
if(NOT with_compat)
    return()
endif()
enable_language(CXX)

add_library(rdmx_compat SHARED
    src/context.cpp
    src/lock.cpp
    src/memory.cpp
    src/poll.cpp
    src/post.cpp
    src/queues.cpp
    src/raw.cpp
    src/report.cpp)
target_include_directories(rdmx_compat PRIVATE .)
target_include_directories(rdmx_compat SYSTEM PUBLIC "$<BUILD_INTERFACE:${VERBS_INCLUDE_DIRS}>")
target_compile_options(rdmx_compat PRIVATE -ftls-model=initial-exec -fno-plt)
target_link_directories(rdmx_compat PUBLIC "$<BUILD_INTERFACE:${VERBS_LIBRARY_DIRS}>")
target_link_libraries(rdmx_compat PUBLIC ibverbs PRIVATE rdmx Threads::Threads)
set_target_properties(rdmx_compat PROPERTIES
    OUTPUT_NAME rdmx-compat
    EXPORT_NAME compat
    INSTALL_RPATH $ORIGIN
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
rdmx_shared_library(rdmx_compat rdmx-compat.map)
rdmx_strict(rdmx_compat)

set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/rdmx/compat)
install(TARGETS rdmx_compat EXPORT rdmx)
install(FILES Rdma.h DESTINATION ${header_dir})
install(DIRECTORY detail smart chime deft DESTINATION ${header_dir})
file(RELATIVE_PATH pc_to_include
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# The target rdmx::DIALECT and the module rdmx-DIALECT put one Rdma.h on the include path.
function(add_dialect dialect project folder)
    add_library(rdmx_${dialect} INTERFACE)
    add_library(rdmx::${dialect} ALIAS rdmx_${dialect})
    set_target_properties(rdmx_${dialect} PROPERTIES EXPORT_NAME ${dialect})
    target_link_libraries(rdmx_${dialect} INTERFACE rdmx_compat)
    target_include_directories(rdmx_${dialect} INTERFACE
        $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}${folder}>
        $<INSTALL_INTERFACE:${header_dir}${folder}>)
    install(TARGETS rdmx_${dialect} EXPORT rdmx)

    configure_file(dialect.pc.in rdmx-${dialect}.pc @ONLY)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rdmx-${dialect}.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

add_dialect(sherman Sherman "")
add_dialect(smart SMART /smart)
add_dialect(chime CHIME /chime)
add_dialect(deft Deft /deft)
