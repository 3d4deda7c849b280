# A user's project of the time of 1.0.0, whose sources are in OLD.
cmake_minimum_required(VERSION 3.18)
project(upgrade C CXX)

find_package(rdmx 1.0 REQUIRED)

foreach(name primitives counter locks bank queue rpc adopt)
    add_executable(${name} ${OLD}/examples/${name}.c)
    target_link_libraries(${name} rdmx::rdmx)
endforeach()
target_link_libraries(adopt ibverbs)

add_library(store MODULE ${OLD}/examples/store.c)
set_target_properties(store PROPERTIES PREFIX "")
target_link_libraries(store rdmx::rdmx)

add_executable(sherman ${OLD}/tests/compat/consumer/main.cpp)
target_include_directories(sherman PRIVATE ${OLD}/tests/compat/consumer)
target_link_libraries(sherman rdmx::sherman)
