# shellcheck shell=bash

allocating() {
    compile_block 'struct rdmx_worker *worker; struct rdmx_gaddr block; size_t len;'
}

retiring() {
    compile_block 'struct rdmx_worker *worker; struct rdmx_gaddr slot, record, fresh;
                   void *copy; size_t len; uint64_t old;'
}
