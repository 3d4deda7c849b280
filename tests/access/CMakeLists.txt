rdmx_test_program(test-access-secrets secrets.c LIBS rdmx_test_support)
rdmx_test(access.secrets ON shm COMMAND test-access-secrets)

if(NOT RDMX_TOOLS)
    return()
endif()

rdmx_test(access.secrets ON sim-mlx5 COMMAND test-access-secrets)

# In /tmp, which the other user can enter, so that only our own folders stand in its way.
rdmx_test_program(test-access-others others.c LIBS rdmx_test_support)
rdmx_build_if_labelled(test-access-others host)
rdmx_test(access.simulator ON host
    COMMAND env TMPDIR=/tmp rdmx sim -- $<TARGET_FILE:test-access-others> the_simulator*)
rdmx_test(access.memcached ON host
    COMMAND env TMPDIR=/tmp rdmx launch --memory-nodes 0 --
        $<TARGET_FILE:test-access-others> memcached*)
