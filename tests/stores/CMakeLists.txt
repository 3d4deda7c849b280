add_library(stores_rig STATIC EXCLUDE_FROM_ALL history.c rig.c)
target_link_libraries(stores_rig PUBLIC rdmx_test_job)
foreach(part calls checker crowds kills memory model)
    rdmx_test_program(test-stores-${part} ${part}.c LIBS stores_rig)
endforeach()

rdmx_test(stores.checker ON host COMMAND test-stores-checker LABELS sanitize)
foreach(part calls crowds memory model)
    rdmx_test(stores.${part} ON shm COMMAND test-stores-${part} LABELS sanitize)
endforeach()
rdmx_test(stores.calls ON sim-verbs COMMAND test-stores-calls)
rdmx_test(stores.model ON sim-unordered COMMAND test-stores-model dc SIM --strict 1)
rdmx_test(stores.crowds ON sim-unordered COMMAND test-stores-crowds)
rdmx_test(stores.crowds ON rxe COMMAND test-stores-crowds rc *tree)
rdmx_test(stores.crowds.real-time ON sim-verbs COMMAND test-stores-crowds SIM --strict 2 --real-time)
rdmx_test(stores.kills ON sim-mlx5 COMMAND test-stores-kills rc quick:* SIM --strict 4)

# scripts/soak runs 1,000 seeds, and the other kills.
if(TARGET rdmx-sim)
    rdmx_build_if_labelled(test-stores-crowds host)
    rdmx_test(stores.seeds ON host LABELS simulator
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sweep.sh $<TARGET_FILE:test-stores-crowds> 1 10)
endif()
