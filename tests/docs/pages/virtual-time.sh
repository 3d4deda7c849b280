# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

commands() {
    stand_in my-index counter
    run_block ./my-index './my-index || true'
    expect_line out 'Jan +1 .* 2026'
    expect_line err 's: kill any 0'
}
