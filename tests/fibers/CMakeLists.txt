enable_language(CXX)

set(breaks_rules test-fibers-failures)

add_library(fibers_crew STATIC EXCLUDE_FROM_ALL crew.c)
target_link_libraries(fibers_crew PUBLIC rdmx_test_job)

foreach(suite calls waits failures)
    rdmx_test_program(test-fibers-${suite} ${suite}.c LIBS fibers_crew)
    rdmx_test(fibers.${suite} ON shm COMMAND test-fibers-${suite} LABELS sanitize)
    rdmx_test(fibers.${suite} ON sim-mlx5 COMMAND test-fibers-${suite})
    rdmx_test(fibers.${suite}.dc ON sim-verbs COMMAND test-fibers-${suite} dc SIM --strict 1)
endforeach()
rdmx_test(fibers.calls ON rxe COMMAND test-fibers-calls rc operations_*)

rdmx_test_program(test-fibers-ports ports.c LIBS fibers_crew)
rdmx_test(fibers.ports ON sim-verbs COMMAND test-fibers-ports SIM --strict 1 --devices 3)
rdmx_test(fibers.ports.dc ON sim-mlx5 COMMAND test-fibers-ports dc SIM --strict 2 --devices 3)

rdmx_test_program(test-fibers-stacks stacks.cpp LIBS rdmx_test_job)
rdmx_test(fibers.stacks ON shm COMMAND test-fibers-stacks LABELS sanitize portable)
rdmx_test(fibers.backtrace ON shm
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/backtrace.sh $<TARGET_FILE:test-fibers-stacks>)
