#!/usr/bin/env bash
# That scripts/bench runs and checks its results. Nothing here asserts a speed.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

build=$2 short_reads=$3
unset RDMX_BENCH_UCX

bench() {
    "$checkout/scripts/bench" "$1" --build "$build" --quick "${@:2}"
}

# expect_rows FILTER: of the array of rows.
expect_rows() {
    jq -se "all(.ours > 0 and .theirs > 0) and $1" "$scratch/out" >/dev/null || fail "not true: $1"
}

shm_suite_runs() {
    expect_status 0 bench shm --json
    expect_rows 'all(.unit == "ns") and (map(.case) | unique | length) == 32 and
        (map(.peer | split(" ")[0]) | unique) == ["UCX", "libfabric", "memcpy"]'
}

msg_suite_runs() {
    expect_status 0 bench msg --json
    expect_rows 'length == 9 and all(.unit == "ns" and (.peer | startswith("UCX")))'
}

mlx5_suite_runs() {
    expect_status 0 bench mlx5 --json
    expect_rows 'all(.unit == "instructions") and (map(.case) | unique | length) == 28'
}

profile_names_functions() {
    mkdir linked
    ln -s "$build/bin" "$build/bench" linked
    build=linked expect_status 0 bench mlx5 --profile CAS
    expect_line out '^CAS, polled, shared +[0-9]'
    expect_line out '^ *[0-9.]+  rdmx_qp_submit '
}

wrong_results_fail_the_run() {
    LD_PRELOAD=$short_reads expect_status 1 bench shm --case 'read 64 B'
    expect_line err 'rdmx, blocking: the local memory is wrong after read 64 B'
}

bad_usage_is_refused() {
    expect_status 2 bench unknown
    expect_status 2 bench shm --profile CAS
    expect_status 2 bench shm --case unknown
    expect_line err "the cases are 'read 8 B'"
    RDMX_BENCH_UCX=$scratch expect_status 2 bench shm
}

"$1"
