# shellcheck shell=bash

preparing() {
    compile_block 'struct rdmx_qp *qp; struct rdmx_prepared *lock_and_read; uint64_t i, me, tag;
                   struct rdmx_local old, copy; struct rdmx_remote locks, records;'
}
