# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

first_run() {
    run_block recordcount=1000000 recordcount=2000 operationcount=5000000 operationcount=5000
    expect_line out '^\[VERIFY\], Return=OK'
    [[ -s a.html ]] || fail "there is no report"
}

failover() {
    run_block @2s @4s @1s @3s
    expect_line out '^\[VERIFY\], Return=OK'
    expect_line out '^\[REPLICAS\], Group0Copies, 2$'
}

traces() {
    seq -f 'INSERT %g' 80 >load_randint_workloada
    seq -f 'READ %g' 80 >txn_randint_workloada
    run_block
    expect_line out '^\[READ\], Return=OK, 80$'
}

own_store() {
    like_checkout
    installed
    run_block
    expect_line out '^\[VERIFY\], Return=OK'
}

one_read() {
    compile_block 'struct rdmx_ycsb_fiber *fiber; struct rdmx_gaddr node; size_t node_bytes; int rc;'
}

one_lock() {
    compile_block 'struct rdmx_ycsb_fiber *fiber; struct rdmx_locks *locks; struct rdmx_gxfer read;
                   uint32_t index; uint64_t timeout_us; int rc;'
}
