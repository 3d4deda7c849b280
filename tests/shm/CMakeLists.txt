rdmx_test_program(test-shm descriptors.c main.c memory.c owners.c senders.c
    strangers.c LIBS rdmx_test_support)
rdmx_test(shm ON shm COMMAND test-shm LABELS sanitize unprivileged)
