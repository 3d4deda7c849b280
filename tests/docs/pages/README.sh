# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

run_and_test() {
    like_checkout
    scripts_that_stop
    run_block
    expect_line out '^\[OVERALL\], Throughput'
}

install() {
    scripts_that_stop
    run_block 'cmake -B build' "cmake -S $checkout -B build -G Ninja" \
        'cmake --build build' 'cmake --build build -- -n' \
        'sudo cmake --install build && sudo ldconfig' ''
}
