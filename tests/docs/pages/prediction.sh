# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

commands() {
    run_block 'ib_read_lat & sleep 1; ib_read_lat 127.0.0.1' "$checkout/tests/sim/pair.sh ib_read_lat" \
        20000 2000
    expect_line out '^ 2 +1000 +2\.'
    expect_line out 'Model, cx6'
}

report() {
    expect_status 0 rdmx sim --model cx5 -- "$build/bench/bench-model" warm cas host one 8 24 8 window
    sed 's/\.\.\.$//' "$block" | while IFS= read -r start; do
        grep -qF -- "$start" "$scratch/err" || fail "the report has no line with '$start'"
    done
}
