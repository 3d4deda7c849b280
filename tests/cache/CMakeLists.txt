set(breaks_rules test-cache test-cache-watch)

rdmx_test_program(test-cache cache.c LIBS rdmx_test_support)
rdmx_test(cache ON ${everywhere} COMMAND test-cache LABELS sanitize)
rdmx_test_program(test-cache-watch watch.c LIBS rdmx_test_support)
rdmx_test(cache-watch ON ${everywhere} COMMAND test-cache-watch LABELS sanitize)

rdmx_test_program(test-cache-ranges ranges.c ${PROJECT_SOURCE_DIR}/src/cache/ranges.c
    LIBS rdmx_test_support rdmx_private)
rdmx_test(cache-ranges ON host COMMAND test-cache-ranges LABELS sanitize)
