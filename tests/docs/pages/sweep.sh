# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

modelled() {
    RDMX_DEVICE=mlx5_0 run_block 100000 100 0.002 0.00005 0.001 0.00002 1,2,4,8 1,2
    expect_line out '^btree +2 +3 '
    [[ $(wc -l <a.csv) == 13 && -s a.html ]] || fail "a report is missing"
}

# run_on_hosts [OLD NEW]...: the block's hosts are processes of one simulation.
run_on_hosts() {
    fake ssh 'exec "${@:2}"'
    edited_block "$@" >commands
    expect_status 0 rdmx sim -- bash -eo pipefail commands
}

check() {
    run_on_hosts
    [[ $(grep -c 'backend  *mlx5' "$scratch/out") == 4 ]] || fail "a host names no device"
}

# In the foreground, on a free port of loopback.
memcached() {
    with_memcached "$(block=$scratch/blocks/memcached edited_block \
        '-d -u nobody' "-u $(id -un)" 10.0.0.1 127.0.0.1)"
}

start() {
    memcached
    run_on_hosts 10.0.0.1:11211 "127.0.0.1:$port" 10000000 40 1,4,16 1,2 '--repeat 3' '--repeat 1' \
        'maxexecutiontime=10 --warmup 2' 'maxexecutiontime=0.1 --warmup 0.1'
    expect_status 0 cut -d, -f1,2,5,6 a.csv
    expect_text out computenodes,threadcount,phase,failure {1,2},{1,2},run,
    grep -q 'on <b>mlx5_0 of the simulator<' a.html || fail "the page does not name the device"
}
