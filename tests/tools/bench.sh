#!/usr/bin/env bash
# That scripts/bench runs and checks its results. Nothing here asserts a speed.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

build=$2 short_reads=$3

bench() {
    "$checkout/scripts/bench" "$1" --build "$build" --quick "${@:2}"
}

# expect_rows FILTER: of the array of rows.
expect_rows() {
    jq -se "all(.ours > 0 and .theirs > 0) and $1" "$scratch/out" >/dev/null || fail "not true: $1"
}

shm_suite_runs() {
    expect_status 0 bench shm --json
    expect_rows 'all(.unit == "ns") and (map(.case) | unique | length) == 40 and
        (map(.peer | split(" ")[0]) | unique) == ["UCP", "UCT", "libfabric", "memcpy"] and
        (map(select(.target)) | length) == 19'
    expect_line err 'skipped: a current UCX'
}

# The system's UCX under another version number, which the loader takes from the first library.
another_ucx_runs_beside_the_first() {
    mkdir -p other/lib
    ln -s "$(pkg-config --variable=libdir ucx)"/lib{ucs,uct,ucp}.so.0 other/lib
    cc -shared -fPIC -o other/lib/libucm.so.0 -x c - <<<'
        const char *ucp_get_version_string(void) { return "99.0"; }'
    expect_status 0 bench shm --json --case CAS --ucx other
    expect_rows '(map(.peer | select(startswith("UC"))) | unique | length) == 4 and
        any(.peer == "UCP 99.0") and any(.peer == "UCT 99.0")'
}

# row CASE OURS PEER THEIRS
row() {
    printf '{"case": "%s", "unit": "ns", "ours": %s, "peer": "%s", "theirs": %s}\n' "$@"
}

# A build whose shm suite has known times.
make_known_build() {
    local way
    mkdir -p known/bench
    for way in blocking polled; do
        row "read 8 B, $way" 10 memcpy 2 "read 8 B, $way" 10 'UCP 1' 40 "read 8 B, $way" 10 'UCT 1' 9
        row "CAS, $way" 1000 'UCP 1' 3000 "CAS, $way" 1000 'UCP 2' 1249
        row "read 1 MiB, $way" 100 memcpy 95
    done >known/rows
    printf '#!/bin/sh\ncat %s\n' "$PWD/known/rows" >known/bench/bench-time
    chmod +x known/bench/bench-time
}

targets_are_judged_beside_the_best_peer() {
    make_known_build
    build=known expect_status 0 bench shm
    expect_line out '^CAS, polled .* 1\.249 +MISSED +UCP 2$'
    expect_line out '^Polled.* at least 1\.25 +1\.249 to 4\.00 +missed in 1 of 2$'
    expect_line out '^Blocking.* at least 0\.80 +0\.90 +met$'
    expect_line out '^64 KiB and more.* 0\.95 +met$'
}

figures_renew_only_their_part_of_the_page() {
    make_known_build
    copy_scripts
    mkdir docs
    printf '%s\n' before '<!-- scripts/figures: shm -->' stale '<!-- end -->' after '<!-- end -->' \
        >docs/performance.md
    expect_status 0 scripts/figures --build known shm
    cp docs/performance.md "$scratch/page"
    expect_line page '^\| CAS \| 1,000 \| 1,000 \|  \| 3,000 \|  \| 1,249 \|'
    [[ $(grep -xE 'before|stale|after' docs/performance.md) == $'before\nafter' ]] ||
        fail "the wrong lines were replaced"

    expect_status 0 scripts/figures --saved shm
    cmp docs/performance.md "$scratch/page" || fail "the same results gave another page"
    expect_status 1 scripts/figures --saved msg
    expect_line err 'no results of msg'
}

msg_suite_runs() {
    expect_status 0 bench msg --json
    expect_rows 'length == 9 and all(.unit == "ns" and (.peer | startswith("UCX")))'
}

mlx5_suite_runs() {
    expect_status 0 bench mlx5 --json
    expect_rows 'all(.unit == "instructions") and (map(select(.target)) | length) == 18 and
        (map(.peer | sub(" [0-9.]+$"; "")) | unique) ==
        ["UCT dc_mlx5", "UCT rc_mlx5", "ibv_post_send", "libmlx5", "xxHash"]'
}

alloc_suite_runs() {
    expect_status 0 bench alloc --json
    jq -se 'length == 9 and all(.ours > 0) and all(.met or (.case | endswith("ordered") | not))' \
        "$scratch/out" >/dev/null || fail "a row is missing or over its limit"
}

scale_suite_runs() {
    expect_status 0 bench scale --json
    jq -se 'map(.where) == ["shm", "simulator, RC", "simulator, DC"] and all(.nodes == 8) and
        .[1].compute_qps > .[2].compute_qps' "$scratch/out" >/dev/null || fail "wrong rows"
}

views_suite_runs() {
    expect_status 0 bench views --json --against "$build"
    jq -se 'length == 6 and all(.value > 0)' "$scratch/out" >/dev/null || fail "wrong rows"
}

profile_names_functions() {
    mkdir linked
    ln -s "$build/bin" "$build/bench" linked
    build=linked expect_status 0 bench mlx5 --profile 'CAS, QP, RC'
    expect_line out '^CAS, QP, RC +[0-9]'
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
    expect_status 2 bench shm --ucx "$scratch"
    expect_line err 'is no prefix of UCX'
    expect_status 2 bench ycsb --case CAS
    expect_status 2 bench views --against "$scratch"
    expect_line err 'is no build with bench-scale'
}

"$1"
