# scripts/soak runs the long forms.
rdmx_test_program(test-faults-node node.c steps.c strike.c LIBS rdmx_test_support)
rdmx_test_program(test-faults-kills kills.c round.c crew.c LIBS rdmx_test_job)
rdmx_test_program(test-faults-load load.c crew.c LIBS rdmx_test_job)
set_target_properties(test-faults-node PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(test-faults-kills test-faults-node)
add_dependencies(test-faults-load test-faults-node)

# Each seed stops a victim at another moment, so five cover all. Only an unsanitized shm is quick
# enough, on a busy host, to be held to the promised time.
function(faults_test name place seed)
    rdmx_test(faults.${name} ON ${place} COMMAND test-faults-kills nodes ${ARGN})
    if(TEST faults.${name}.${place})
        set_property(TEST faults.${name}.${place} APPEND PROPERTY ENVIRONMENT RDMX_TEST_SEED=${seed})
    endif()
endfunction()

if(RDMX_SANITIZE)
    faults_test(nodes shm 1 rc 5 LABELS sanitize)
else()
    faults_test(nodes shm 2 rc 5 timed)
endif()
faults_test(nodes.dc shm 3 dc 5)
faults_test(nodes rxe 1 rc 1)
faults_test(nodes sim-mlx5 4 rc 5)
faults_test(nodes.dc sim-mlx5 5 dc 2)
rdmx_test(faults.load ON shm sim-verbs COMMAND test-faults-load rc 1 LABELS sanitize)

if(RDMX_TOOLS)
    rdmx_test(faults.launcher ON shm COMMAND test-faults-kills launcher rc 5)
    rdmx_test(faults.simulator ON host
        COMMAND ${CMAKE_COMMAND} -E env RDMX_DEVICE=mlx5_0
        $<TARGET_FILE:test-faults-kills> simulator rc 5)
endif()
