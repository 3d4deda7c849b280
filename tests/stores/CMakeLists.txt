if(NOT TARGET ycsb)
    return()
endif()

add_library(stores_rig STATIC EXCLUDE_FROM_ALL history.c rig.c)
target_link_libraries(stores_rig PUBLIC rdmx_test_job ycsb)
foreach(part checker crowds kills tree)
    rdmx_test_program(test-stores-${part} ${part}.c LIBS stores_rig)
endforeach()

rdmx_test(stores.checker ON host COMMAND test-stores-checker LABELS sanitize)
rdmx_test(stores.tree ON shm COMMAND test-stores-tree LABELS sanitize)
rdmx_test(stores.crowds ON shm rxe COMMAND test-stores-crowds LABELS sanitize)
rdmx_test(stores.crowds ON sim-unordered COMMAND test-stores-crowds)
rdmx_test(stores.kills ON sim-verbs COMMAND test-stores-kills)

# strict_test(NAME BACKEND SEED ARG...)
function(strict_test name backend seed)
    rdmx_test(stores.${name}.strict-${backend} ON host
        COMMAND env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=${backend} RDMX_TEST_SEED=${seed}
            rdmx sim --strict ${seed} ${ARGN})
endfunction()

strict_test(crowds verbs 2 --real-time $<TARGET_FILE:test-stores-crowds>)
strict_test(crowds mlx5 3 $<TARGET_FILE:test-stores-crowds> dc)
strict_test(kills mlx5 4 $<TARGET_FILE:test-stores-kills>)
