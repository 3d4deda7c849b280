# A project that has dropped its own Rdma.h for the installed one.
cmake_minimum_required(VERSION 3.10)
project(consumer CXX)

find_package(rdmx REQUIRED)
foreach(dialect sherman smart chime deft)
    add_executable(${dialect} main.cpp)
    target_include_directories(${dialect} PRIVATE .)
    target_link_libraries(${dialect} rdmx::${dialect})
endforeach()
