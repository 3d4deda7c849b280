# shellcheck shell=bash disable=SC2154 # page.sh sets the variables

# tests/network runs the guests. Here the scripts only have to get as far as starting them.
commands() {
    mkdir -p tests build-test/tests/bin scripts
    cp -r "$checkout/tests/network" tests
    cp -r "$checkout/scripts/lib" scripts
    printf '#!/bin/sh\necho "$*"\n' | tee scripts/rxe-vm >build-test/tests/bin/test-network
    chmod +x scripts/rxe-vm build-test/tests/bin/test-network
    run_block
    expect_line out '^--hosts 2 --kernel 6\.12 .* 0$'
    expect_line out '^--hosts 2 --kernel 6\.1 .* 60$'
    expect_line out '^--hosts 2 --kernel 6\.12 .* 60$'
}
