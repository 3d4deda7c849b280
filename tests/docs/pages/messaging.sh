# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

ring_exchange() {
    compile_block 'struct rdmx_ctx *ctx; struct rdmx_msg *msg; struct rdmx_msg_addr mine, all[4];
                   struct rdmx_msg_completion done[2]; uint32_t rank, ranks, left, right;
                   char in[8], out[8]; size_t len; uint64_t timeout_us; int count;
                   enum { TAG_IN, TAG_OUT };'
}

sleeping() {
    compile_block 'struct rdmx_msg *msg; struct rdmx_msg_completion done[4];
                   struct epoll_event events[4]; int count, max, epoll_fd, max_events;'
}
