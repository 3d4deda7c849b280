cmake_minimum_required(VERSION 3.18...3.20)

file(STRINGS include/rdma.h version REGEX "^#define RDMX_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(rdmx VERSION ${version} LANGUAGES C
    DESCRIPTION "One-sided RDMA primitives for disaggregated memory")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/rdma.h)

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(RDMX_TOOLS "Build rdmx, rdmx-ycsb and the simulator" ${top_level})
option(RDMX_COMPAT "Build the Sherman family's Rdma.h" ${top_level})
option(RDMX_ETCD "Let jobs meet in etcd" ON)
option(RDMX_TESTS "Build the tests and examples (needs cmocka)" OFF)
option(RDMX_BENCHMARKS "Build the benchmarks (needs RDMX_TOOLS)" OFF)
option(RDMX_WERROR "Treat warnings as errors" OFF)
set(RDMX_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize= takes them")

if(top_level AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

include(cmake/Parts.cmake)
include(cmake/Flags.cmake)
include(cmake/Library.cmake)
if(RDMX_TESTS)
    enable_testing()
    include(cmake/Testing.cmake)
endif()

foreach(dir src sim tools compat bench docs examples tests)
    add_subdirectory(${dir})
endforeach()

include(cmake/Install.cmake)
