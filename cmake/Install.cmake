# What `cmake --install` puts where. Nothing installed names the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)

# What a static link needs, by name and not by this host's paths.
get_target_property(needed rdmx_deps INTERFACE_LINK_LIBRARIES)
list(FILTER needed EXCLUDE REGEX "^::@") # CMake's marks of the folder that added an entry
list(TRANSFORM needed REPLACE "^Threads::Threads$" pthread)
list(TRANSFORM needed REPLACE "^.*/lib([^/]+)\\.(so|a)$" "\\1")
list(REMOVE_DUPLICATES needed)
list(TRANSFORM needed PREPEND -l)
# Only a folder that the linker would not search is named.
set(folders ${INIH_LIBRARY_DIRS} ${MEMCACHED_LIBRARY_DIRS} "")
list(REMOVE_ITEM folders ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES} "")
list(REMOVE_DUPLICATES folders)
list(TRANSFORM folders PREPEND -L)
list(PREPEND needed ${folders})
list(JOIN needed " " static_flags)
set_target_properties(rdmx_static PROPERTIES INTERFACE_LINK_LIBRARIES
    "$<BUILD_INTERFACE:$<LINK_ONLY:rdmx_deps>>;$<INSTALL_INTERFACE:${needed}>")

install(TARGETS rdmx rdmx_static EXPORT rdmx)
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rdmx FILES_MATCHING PATTERN *.h)
install(FILES LICENSE TYPE DOC)
# The manual has these too, but slim systems leave its folder out.
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmx
    PATTERN CMakeLists.txt EXCLUDE
    PATTERN *.sh PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
        WORLD_READ WORLD_EXECUTE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rdmx)
install(EXPORT rdmx NAMESPACE rdmx:: FILE rdmx-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(rdmx-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/rdmx-config.cmake ${PROJECT_BINARY_DIR}/rdmx-config-version.cmake
    DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rdmx.pc.in rdmx.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rdmx.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(NOT RDMX_TOOLS)
    return()
endif()

install(DIRECTORY bench/ycsb/workloads DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmx)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(program rdmx_command rdmx-ycsb)
    if(TARGET ${program})
        set_property(TARGET ${program} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
        install(TARGETS ${program})
    endif()
endforeach()

if(top_level)
    include(cmake/Package.cmake)
endif()
