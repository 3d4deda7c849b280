# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

# pair.sh starts the two ends on a free port, and the client when the server listens.
first_commands() {
    stand_in my-index-test primitives
    fake gdb 'exec "$@"'
    run_block 'ib_read_bw & sleep 1; ib_read_bw 127.0.0.1' "$checkout/tests/sim/pair.sh ib_read_bw"
    expect_line out 'hca_id:.*mlx5_0'
    expect_line err round_trips
}

violation() {
    expect_status 0 rdmx sim -- rdmx selftest
    expect_block err
}

control() {
    expect_status 1 rdmx sim -- sh -c "$(<"$block")"$'\nrdmx info'
    expect_line out 'mlx5_0:1 is down'
}
