# shellcheck shell=bash

run_it() {
    run_block
    expect_line out '^\[REPLICAS\], Group0Copies, 2$'
}

writing() {
    compile_block 'struct rdmx_worker *worker; struct rdmx_task *task; struct rdmx_locks *locks;
        uint64_t value; struct rdmx_gxfer record; int rc;'
}
