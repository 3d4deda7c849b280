add_library(stores_rig STATIC EXCLUDE_FROM_ALL history.c)
target_link_libraries(stores_rig PUBLIC rdmx_test_job)

rdmx_test_program(test-stores-checker checker.c LIBS stores_rig)
rdmx_test(stores.checker ON host COMMAND test-stores-checker LABELS sanitize)
