# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

start_a_job() {
    stand_in counter counter
    run_block_in_job 10.0.0.1:11211 '$RDMX_MEMCACHED' \
        'rdmx serve --size 8G' 'for _ in 1 2; do rdmx serve --size 1M & done' \
        $'\n./counter' $'\nfor _ in 1 2 3 4; do ./counter & done; wait'
    expect_text out '4 nodes counted to 4000'{,}
}
