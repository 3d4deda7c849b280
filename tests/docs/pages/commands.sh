# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

serve() {
    stand_in counter counter
    run_block_in_job head:11211 '$RDMX_MEMCACHED' 'rdmx serve --size 8G' \
        'for _ in 1 2; do rdmx serve --size 1M & done; for _ in {1..8}; do ./counter & done; wait'
    expect_text out '8 nodes counted to 8000'
}

launch() {
    stand_in my-index counter
    fake gdb 'exec "$@"'
    run_block 1G 1M
    expect_text out '4 nodes counted to 4000' '1 nodes counted to 1000'
}

install() {
    like_checkout
    scripts_that_stop
    cp examples/check.h .
    cp examples/primitives.c app.c
    installed
    run_block 'sudo cmake --install build && sudo ldconfig' 'cmake --install build --prefix prefix'
    expect_status 0 ./a.out
}
