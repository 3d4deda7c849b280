# shellcheck shell=bash

using() {
    compile_block 'struct rdmx_worker *worker;'
}
