if(NOT TARGET rdmx_compat)
    return()
endif()
enable_language(CXX)

set(breaks_rules test-compat-layer test-compat-raw)

# The oldest standard that a project of the family builds with.
set(CMAKE_CXX_STANDARD 11)

# One for each chain of the tests whose second request could pass its first.
set(sherman_fences 2)
set(smart_fences 108)
set(chime_fences 103)
set(deft_fences 2)

# Each dialect has a program, as their declarations clash. All of them run the shared tests.
foreach(dialect sherman smart chime deft)
    rdmx_test_program(test-compat-${dialect} ${dialect}.cpp shared.cpp fixture.cpp
        LIBS rdmx::${dialect})
    rdmx_test(compat-${dialect} ON rxe sim-verbs sim-mlx5 sim-unordered
        COMMAND test-compat-${dialect})

    rdmx_build_if_labelled(test-compat-${dialect} host)
    rdmx_test(compat-${dialect}-strict ON host
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/strict.sh $<TARGET_FILE:test-compat-${dialect}>
            ${${dialect}_fences})
endforeach()

# What does not depend on the dialect is tested once.
rdmx_test_program(test-compat-layer layer.cpp fixture.cpp LIBS rdmx::sherman rdmx)
rdmx_test(compat-layer ON rxe sim-verbs sim-mlx5 COMMAND test-compat-layer)

rdmx_test_program(test-compat-raw raw.cpp fixture.cpp LIBS rdmx::sherman)
rdmx_test(compat-raw ON sim-verbs sim-mlx5 sim-unordered COMMAND test-compat-raw)

rdmx_test_program(test-compat-devices devices.cpp fixture.cpp LIBS rdmx::sherman)
rdmx_build_if_labelled(test-compat-devices host)
rdmx_test(compat-devices ON host COMMAND
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/rdmx sim --devices 2 --link roce --mtu 1024 --on-chip 64K --
    $<TARGET_FILE:test-compat-devices>)

rdmx_test_program(test-compat-vendors vendors.cpp fixture.cpp ../verbs/provider.c
    LIBS rdmx::deft rdmx ${CMAKE_DL_LIBS})
rdmx_test(compat-vendors ON sim-verbs COMMAND test-compat-vendors)

# A sanitized library needs flags that no user's program has.
if(NOT RDMX_SANITIZE)
    rdmx_test(compat-installed ON host COMMAND
        ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
endif()
