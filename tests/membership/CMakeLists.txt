# The state machine's own sources, with another shell. scripts/soak runs the long form.
file(GLOB machine CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/control/machine/*.c)
add_library(rdmx_test_world STATIC EXCLUDE_FROM_ALL
    faults.c groups.c network.c promises.c store.c user.c world.c ../support/rng.c
    ${machine} ${PROJECT_SOURCE_DIR}/src/util/error.c
    ${PROJECT_SOURCE_DIR}/src/util/log.c)
target_include_directories(rdmx_test_world PUBLIC
    .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(rdmx_test_world PRIVATE RDMX_VERSION="${PROJECT_VERSION}")

rdmx_test_program(test-membership-schedules schedules.c LIBS rdmx_test_world)
rdmx_test_program(test-membership-joins joins.c LIBS rdmx_test_world)

set(schedules 2000)
if(RDMX_SANITIZE OR CMAKE_CROSSCOMPILING_EMULATOR)
    set(schedules 100)
endif()
rdmx_test(membership.schedules ON host COMMAND test-membership-schedules ${schedules}
    LABELS sanitize portable)
rdmx_test(membership.joins ON host COMMAND test-membership-joins)

foreach(part holds needs)
    rdmx_test(membership.model.${part} ON host
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/spin.sh views ${part})
    rdmx_test(membership.replicas.${part} ON host
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/spin.sh replicas ${part})
endforeach()
