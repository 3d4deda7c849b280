if(NOT RDMX_TESTS)
    return()
endif()

# One folder for each part of the project, and support/ for what they share.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
    get_filename_component(dir ${suite} DIRECTORY)
    add_subdirectory(${dir})
endforeach()
