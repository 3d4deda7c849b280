cmake_minimum_required(VERSION 3.20)
project(consumer C CXX)

find_package(rdmx 1.0 REQUIRED)

foreach(library rdmx rdmx_static)
    add_executable(c-${library} counter.c)
    add_executable(c++-${library} hello.cpp)
    target_link_libraries(c-${library} rdmx::${library})
    target_link_libraries(c++-${library} rdmx::${library})
endforeach()
