# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

get_and_put() {
    compile_block 'struct rdmx_cache *cache; struct rdmx_qp *qp; struct rdmx_remote source;
                   void *buffer; size_t len;'
}
