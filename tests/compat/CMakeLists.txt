if(NOT TARGET rdmx_compat)
    return()
endif()
enable_language(CXX)

# The oldest standard that a project of the family builds with.
set(CMAKE_CXX_STANDARD 11)

# Each dialect has a program, as their declarations clash. All of them run the shared tests.
foreach(dialect sherman smart chime deft)
    rdmx_test_program(test-compat-${dialect} ${dialect}.cpp shared.cpp fixture.cpp
        LIBS rdmx::${dialect})
    rdmx_test(compat-${dialect} ON rxe sim-verbs COMMAND test-compat-${dialect})
endforeach()

# What does not depend on the dialect is tested once.
rdmx_test_program(test-compat-layer layer.cpp fixture.cpp LIBS rdmx::sherman rdmx)
rdmx_test(compat-layer ON rxe sim-verbs COMMAND test-compat-layer)

rdmx_test_program(test-compat-devices devices.cpp fixture.cpp LIBS rdmx::sherman)
rdmx_build_if_labelled(test-compat-devices host)
rdmx_test(compat-devices ON host COMMAND
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/rdmx sim --devices 2 --link roce --mtu 1024 --on-chip 64K --
    $<TARGET_FILE:test-compat-devices>)
