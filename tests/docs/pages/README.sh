# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

run_and_test() {
    like_checkout
    scripts_that_stop
    run_block
    expect_line out '^\[OVERALL\], Throughput'
}

install() {
    like_checkout
    scripts_that_stop
    run_block 'sudo cmake --install build && sudo ldconfig' 'cmake --install build --prefix prefix'
    expect_status 0 prefix/bin/rdmx --version
}
