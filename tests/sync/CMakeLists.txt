set(breaks_rules test-sync-locks test-sync-leftovers)

add_library(rdmx_test_sync STATIC EXCLUDE_FROM_ALL caller.c crowd.c)
target_link_libraries(rdmx_test_sync PUBLIC rdmx_test_job)

foreach(suite locks rwlock validate leftovers recovery kills)
    rdmx_test_program(test-sync-${suite} ${suite}.c LIBS rdmx_test_sync)
    rdmx_test(sync.${suite} ON ${everywhere} COMMAND test-sync-${suite} LABELS sanitize)
endforeach()
foreach(suite rwlock leftovers recovery)
    target_link_libraries(test-sync-${suite} PRIVATE rdmx_private)
endforeach()

rdmx_test_program(test-sync-timeouts timeouts.c LIBS rdmx_test_sync)
rdmx_test(sync.timeouts ON shm COMMAND test-sync-timeouts)

if(NOT RDMX_TOOLS)
    return()
endif()

rdmx_test(sync.recovery.dc ON sim-mlx5 COMMAND test-sync-recovery dc)
foreach(suite locks rwlock kills)
    rdmx_test(sync.${suite} ON sim-unordered COMMAND test-sync-${suite})
endforeach()

# strict_test(SUITE BACKEND TRANSPORT SEED [OPTION...])
function(strict_test suite backend transport seed)
    if(test-sync-${suite} IN_LIST breaks_rules)
        set(allow --allow-violations)
    endif()
    rdmx_test(sync.${suite}.strict-${backend}-${transport} ON host LABELS simulator
        COMMAND rdmx-sim --strict ${seed} ${allow} ${ARGN} --
            env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=${backend} STRICT=1
            $<TARGET_FILE:test-sync-${suite}> ${transport})
endfunction()

foreach(suite locks rwlock validate)
    strict_test(${suite} verbs rc 1 --real-time)
    strict_test(${suite} mlx5 dc 2)
endforeach()
strict_test(recovery mlx5 rc 3)
strict_test(kills mlx5 dc 4)
strict_test(leftovers mlx5 dc 5)
