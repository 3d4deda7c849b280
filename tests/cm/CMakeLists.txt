pkg_check_modules(CM_TEST_VERBS REQUIRED IMPORTED_TARGET libibverbs)

rdmx_test_program(test-cm main.c connect.c iwarp.c
    LIBS rdmx_test_job PkgConfig::CM_TEST_VERBS ${CMAKE_DL_LIBS})
rdmx_test(cm ON rxe ${simulated} COMMAND test-cm)
rdmx_test(cm.roce ON sim-mlx5 SIM --link roce COMMAND test-cm)
rdmx_test(cm.as-iwarp ON sim-verbs SIM --allow-violations COMMAND test-cm as-iwarp)
rdmx_test(cm.worker ON sim-mlx5 SIM --allow-violations COMMAND test-cm worker)

# The layers above, unchanged.
set(by_cm ${CMAKE_COMMAND} -E env RDMX_CM=1)
rdmx_test(cm.messages ON sim-mlx5 COMMAND ${by_cm} $<TARGET_FILE:test-msg-calls>)
rdmx_test(cm.job ON rxe sim-mlx5 COMMAND ${by_cm} ${PROJECT_SOURCE_DIR}/tests/tools/prints.sh
    "2 nodes counted to 2000"
    rdmx launch --memory-nodes 2 --compute-nodes 2 --size 1M -- $<TARGET_FILE:counter-example>)

rdmx_test(cm.siw ON host TIMEOUT 1800 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/siw.sh ${PROJECT_BINARY_DIR})
