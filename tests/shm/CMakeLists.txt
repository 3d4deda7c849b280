rdmx_test_program(test-shm main.c memory.c owners.c strangers.c LIBS rdmx_test_support)
rdmx_test(shm ON shm COMMAND test-shm LABELS sanitize unprivileged)

# On mock /proc and /sys trees, so it calls the back end directly.
rdmx_test_program(test-shm-budget budget.c LIBS rdmx_static)
target_include_directories(test-shm-budget PRIVATE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
rdmx_test(shm-budget ON host COMMAND test-shm-budget LABELS sanitize)
