set(breaks_rules test-msg-messages)

add_library(msg_test_world STATIC EXCLUDE_FROM_ALL world.c traffic.c)
target_link_libraries(msg_test_world PUBLIC rdmx_test_support)

foreach(suite messages calls load peers)
    rdmx_test_program(test-msg-${suite} ${suite}.c LIBS msg_test_world)
    rdmx_test(msg.${suite} ON ${everywhere} sim-unordered
        COMMAND test-msg-${suite} LABELS sanitize)
endforeach()

# It forges packets, so it sees the layer's insides.
rdmx_test_program(test-msg-malformed malformed.c LIBS msg_test_world rdmx_private)
rdmx_test(msg.malformed ON ${everywhere} COMMAND test-msg-malformed LABELS sanitize)

if(RDMX_TOOLS)
    rdmx_test_program(test-msg-pinning pinning.c LIBS msg_test_world)
    rdmx_test(msg.pinning ON sim-mlx5 SIM --memlock 32M COMMAND test-msg-pinning)

    rdmx_test_program(test-msg-failover failover.c LIBS msg_test_world)
    rdmx_build_if_labelled(test-msg-failover host)
    rdmx_test(msg.failover ON host
        COMMAND rdmx_command sim --devices 3 --ports 2 -- $<TARGET_FILE:test-msg-failover>)
    rdmx_test(msg.moving-gids ON host COMMAND rdmx_command sim --devices 2 --ports 2 --moving-gids --
        $<TARGET_FILE:test-msg-failover> "a_lone_port_*")
    rdmx_test(msg.load-strict ON host COMMAND ${CMAKE_COMMAND} -E env RDMX_DEVICE=mlx5_0
        rdmx sim --strict 7 -- $<TARGET_FILE:test-msg-load> "mixed_*")
    rdmx_build_if_labelled(test-msg-load host)
endif()
