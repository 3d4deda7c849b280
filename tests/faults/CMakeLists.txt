# scripts/soak runs the long forms.
rdmx_test_program(test-faults-node node.c steps.c strike.c LIBS rdmx_test_support)
rdmx_test_program(test-faults-kills kills.c round.c crew.c LIBS rdmx_test_job)
rdmx_test_program(test-faults-load load.c crew.c LIBS rdmx_test_job)
set_target_properties(test-faults-node PROPERTIES EXCLUDE_FROM_ALL ON)
add_dependencies(test-faults-kills test-faults-node)
add_dependencies(test-faults-load test-faults-node)

rdmx_test(faults.nodes ON shm COMMAND test-faults-kills nodes rc 5 LABELS sanitize)
rdmx_test(faults.nodes ON rxe COMMAND test-faults-kills nodes rc 1)
rdmx_test(faults.nodes.dc ON sim-mlx5 COMMAND test-faults-kills nodes dc 5)
rdmx_test(faults.load ON shm sim-verbs COMMAND test-faults-load rc 1 LABELS sanitize)

if(RDMX_TOOLS)
    rdmx_test(faults.launcher ON shm COMMAND test-faults-kills launcher rc 5)
    rdmx_test(faults.simulator ON host
        COMMAND ${CMAKE_COMMAND} -E env RDMX_DEVICE=mlx5_0
        $<TARGET_FILE:test-faults-kills> simulator rc 5)
endif()
