# How a test is built, and how it is run on each device.

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

set(RDMX_TEST_LABEL "" CACHE STRING "Build only the test programs that have this label")

# Lists of the places that rdmx_test() describes.
set(simulated sim-verbs sim-mlx5)
set(everywhere shm rxe ${simulated})

set(slow_list ${CMAKE_CURRENT_LIST_DIR}/../tests/slow)
file(STRINGS ${slow_list} slow_tests REGEX "^[^#]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${slow_list})

# rdmx_test_program(NAME SOURCE... [LIBS TARGET...]): a cmocka program in the build's tests/bin.
function(rdmx_test_program name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBS")
    add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
    target_link_libraries(${name} PRIVATE PkgConfig::CMOCKA Threads::Threads ${arg_LIBS})
    if(CMAKE_CROSSCOMPILING_EMULATOR)
        target_compile_definitions(${name} PRIVATE UNDER_EMULATOR)
    endif()
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# Keeps a test program out of the default build until a test with RDMX_TEST_LABEL runs it.
function(rdmx_build_if_labelled program labels)
    get_target_property(folder ${program} RUNTIME_OUTPUT_DIRECTORY)
    get_target_property(needed ${program} RDMX_NEEDED)
    if(RDMX_TEST_LABEL STREQUAL "" OR RDMX_TEST_LABEL IN_LIST labels)
        set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL OFF RDMX_NEEDED ON)
    elseif(NOT needed AND folder MATCHES "/tests/bin$")
        set_target_properties(${program} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
endfunction()

# rdmx_test(NAME ON WHERE... COMMAND ARG... [SIM OPTION...] [TIMEOUT SECONDS] [LABELS LABEL...])
#
# Adds NAME.WHERE, labelled WHERE, for each of:
#   host       needs no device, or starts its own
#   shm        the shm back end
#   tcp        the tcp back end, on loopback
#   rxe        Soft-RoCE; scripts/test runs this label inside a guest
#   sim-verbs  the verbs back end on the simulator
#   sim-mlx5   the mlx5 back end on the simulator
#   sim-unordered, sim-unordered-verbs
#              the mlx5 and the verbs back end on the simulator, where WRITEs land out of order
# The sim-* places are left out of a build without the simulator. SIM gives it further options.
# A violation fails the test, unless the folder lists its program in the variable breaks_rules.
# scripts/test runs the host, shm and tcp tests again if LABELS has:
#   sanitize      under ASan with UBSan, and under TSan
#   unprivileged  in a guest, without privilege and with kernel.yama.ptrace_scope=1
#   portable      built with clang, where the sim-* tests run too, and for Arm64 under qemu-user
# A test that tests/slow lists is labelled slow. The build's programs are on PATH.
# Exit status 77 is a skip.
function(rdmx_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "ON;COMMAND;SIM;LABELS")
    if(NOT arg_TIMEOUT)
        set(arg_TIMEOUT 300)
    endif()
    list(POP_FRONT arg_COMMAND program)
    if(program IN_LIST breaks_rules)
        list(APPEND arg_SIM --allow-violations)
    endif()
    if(TARGET ${program})
        rdmx_build_if_labelled(${program} "${arg_ON};${arg_LABELS}")
        set(program ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${program}>)
    endif()
    if(NOT RDMX_TOOLS)
        list(FILTER arg_ON EXCLUDE REGEX "^sim-")
    endif()

    foreach(where ${arg_ON})
        set(wrapper "")
        set(env "")
        if(where MATCHES "^(shm|tcp)$")
            set(env RDMX_DEVICE=${where})
        elseif(where STREQUAL "rxe")
            set(env RDMX_DEVICE=rxe0)
        elseif(where MATCHES "^sim-(verbs|mlx5|unordered|unordered-verbs)$")
            set(env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=mlx5)
            set(wrapper ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/rdmx sim ${arg_SIM})
            if(where MATCHES "verbs")
                set(env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=verbs)
            endif()
            if(where MATCHES "unordered")
                list(APPEND wrapper --unordered)
            endif()
            list(APPEND wrapper --)
        elseif(NOT where STREQUAL "host")
            message(FATAL_ERROR "rdmx_test(${name}): unknown place '${where}'")
        endif()
        set(labels ${where} ${arg_LABELS})
        foreach(pattern IN LISTS slow_tests)
            if("${name}.${where}" MATCHES "${pattern}")
                list(APPEND labels slow)
            endif()
        endforeach()
        add_test(NAME ${name}.${where} COMMAND ${wrapper} ${program} ${arg_COMMAND})
        set_tests_properties(${name}.${where} PROPERTIES
            LABELS "${labels}"
            TIMEOUT ${arg_TIMEOUT}
            SKIP_RETURN_CODE 77
            ENVIRONMENT "PATH=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}:$ENV{PATH}:/usr/sbin:/sbin;${env}")
    endforeach()
endfunction()
