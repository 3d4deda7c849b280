#!/usr/bin/env bash
# What rdmx-ycsb counts and reports.
# shellcheck source=tests/ycsb/rig.sh
. "$(dirname "$0")/rig.sh"

round_trips_are_counted() {
    ycsb 0 a -p fieldcount=1 -p fieldlength=8 -p hash.buckets=2000 # as 1.0.0 took it
    expect_clean 1000
    expect "$(metric READ WaitsPerOp) - 1 < 0.05 && $(metric UPDATE WaitsPerOp) - 2 < 0.05"
    expect "($(metric RDMA RoundTripsPerOp) * 1000 - $(metric READ WaitsPerOp) * $(metric READ Operations) - $(
        metric UPDATE WaitsPerOp) * $(metric UPDATE Operations)) ^ 2 < 2"
    expect "$(metric RDMA RoundTripsPerOp) > 1.4"
    ycsb 0 c --depth 10 -p requestdistribution=uniform
    expect "$(metric RDMA RoundTripsPerOp) < 2.05 && $(metric RDMA DoorbellsPerOp) < 0.3"
    expect "$(metric RDMA BytesPerOp) > 1000"
}

# These are counts, not times.
the_suite_keeps_its_round_trips() {
    expect_status 0 "$checkout/bench/ycsb/suite" "$modules/../.." stores --quick
    jq -se 'length == 12 and all(.ours > 0.99 and .theirs > 0.99) and
        (map(select(.peer == "limit")) | length == 8 and all(.ours <= .theirs))' \
        "$scratch/out" >/dev/null || fail "a row is missing or over its limit"
}

# Spinning would make the count differ from run to run, and loading would make it much larger.
instructions_are_counted_without_spinning() {
    local first
    expect_status 0 "$checkout/bench/ycsb/count" "$modules/../.." hash c 300
    first=$(<"$scratch/out")
    expect_status 0 "$checkout/bench/ycsb/count" "$modules/../.." hash c 300 -p recordcount=600
    jq -e --argjson first "$first" '. > 500 and (. / $first - 1 | fabs) < 0.05' "$scratch/out" \
        >/dev/null || fail "the counts are $first and $(<"$scratch/out")"
    expect_status 0 "$checkout/bench/ycsb/count" "$modules/../.." hash c 300 --replicas 2
    jq -e --argjson first "$first" '. / $first | . > 1.01 and . < 1.15' "$scratch/out" >/dev/null ||
        fail "a read takes $first instructions, and $(<"$scratch/out") with two copies"
}

# In virtual time, where a paced run's counts are exact.
a_warm_up_is_not_measured() {
    export RDMX_DEVICE=mlx5_0
    wrapper=(rdmx sim --model cx5 --)
    ycsb 0 c -p recordcount=20 -p operationcount=300 --warmup 0.001 --depth 8 -p fieldlength=8
    expect_clean 300
    expect "$(metric RDMA RoundTripsPerOp) < 2.1"
    ycsb 0 c -p recordcount=20 -p maxexecutiontime=0.002 --warmup 0.003 -target 100000 --json report.json
    expect "$(metric READ Operations) >= 199 && $(metric READ Operations) <= 201"
    expect_report '.run | (.runtime_ns / 2e6 - 1 | fabs) < 0.02 and (.timeline.operations | add) < 202'
    echo 'INSERT 1' >trace
    ycsb 1 c --run-trace trace -p recordcount=1 --warmup 1
    expect_line err 'the warm-up used up'
    # Key 7 is read only in the warm-up.
    faulty 1 c flipped -p requestdistribution=sequential -p operationcount=5 --warmup 0.0095 -target 1000
    expect "$(metric VERIFY Return=OK) == 5"
    expect_line err 'gave 1 wrong results'
}

the_report_counts_what_was_loaded() {
    ycsb 0 c -p fieldlengthdistribution=uniform
    expect "$(metric JOB RecordBytes) > 495 && $(metric JOB RecordBytes) < 515"
    ycsb 0 c -load -p recordcount=1000000000000 -p maxexecutiontime=0.1 -target 100
    expect "$(metric JOB Records) == $(metric INSERT Return=OK)"
    printf 'INSERT %s\n' 1 2 1 >twice
    ycsb 0 c -load --load-trace twice
    expect "$(metric JOB Records) == 2 && $(metric INSERT Return=OK) == 3"
}

the_report_says_what_was_used() {
    local small=(-p recordcount=10 -p operationcount=10)
    export RDMX_DEVICE=mlx5_0
    wrapper=(rdmx sim --)
    RDMX_NATIVE_ONLY=1 ycsb 0 a "${small[@]}"
    expect_used native native
    expect_line out '^\[RDMA\], Simulated, true$'
    ycsb 0 a "${small[@]}" --store btree -p btree.lockbits=64 -p btree.lockmemory=host
    expect_used unused unused
    ycsb 0 a "${small[@]}" --store "$modules/example-store.so"
    expect_used unknown unknown

    wrapper=(rdmx sim -- rdmx launch --size 8M --on-chip 0 --)
    ycsb 0 a "${small[@]}"
    expect_used native absent
    RDMX_NATIVE_ONLY=1 ycsb 1 a "${small[@]}"
    expect_line err 'memory node 0 does not offer .* -p hash.lockmemory=host'
    RDMX_NATIVE_ONLY=1 ycsb 0 a "${small[@]}" -p hash.lockmemory=host

    wrapper=(rdmx sim --on-chip 0 --)
    ycsb 0 a "${small[@]}"
    expect_used native emulated

    # shellcheck disable=SC2016 # each node's shell expands it
    wrapper=(rdmx sim --devices 2 -- rdmx launch --size 8M --compute-nodes 2 -- bash -c
        '((RDMX_RANK == 0)) || export RDMX_DEVICE=mlx5_1 RDMX_BACKEND=verbs; exec "$@"' -)
    ycsb 0 a "${small[@]}"
    expect_used native native
    expect_line out '^\[RDMA\], Device, mlx5_0\+mlx5_1$'
}

# expect_labels TEXT: on standard error, and on each heading and headline figure of the page.
expect_labels() {
    grep -E 'loaded [0-9]+ records| a second' "$scratch/err" >told
    expect_line work/told '^rdmx-ycsb: loaded '
    expect_line work/told '^run: '
    ! grep -vF " ($1)" told || fail "those lines lack the label"
    grep -E "<h2>|class='rate'| operations in " report.html >headings
    expect "$(grep -cF "<small>($1)</small>" headings) == 8 && $(wc -l <headings) == 8"
}

virtual_times_are_labelled() {
    local slow=(-p recordcount=10 -p operationcount=12 -target 1 -s --size 8M
        --json report.json --html report.html)
    local profile=$'<b>"a, b\n\xe9.ini'
    cp "$checkout/sim/timing/cx5.ini" "$profile"
    wrapper=(rdmx sim --model "$profile" --)
    RDMX_DEVICE=mlx5_0 ycsb 0 a "${slow[@]}"
    expect_line out '^\[TIME\], Clock, modelled$'
    ! grep Note "$scratch/out" || fail "the model covers this device"
    expect_line out '^\[TIME\], Model, <b>"a\? b\?'
    ! LC_ALL=C grep -vE '^\[[A-Z]+\], [^,]+, [^,]+$' "$scratch/out" || fail "those lines are broken"
    jq -e '.clock == "modelled" and .model == "<b>\"a, b\n\u00e9.ini" and
        .load.metrics.TIME.Clock == "modelled"' report.json
    expect_line work/report.html '<small>\(modelled: &#60;b&#62;&#34;a, b$'
    ! grep -F '<b>"' report.html || fail "the path became markup"

    export RDMX_DEVICE=shm
    wrapper=(rdmx sim --model cx6 --)
    ycsb 0 a "${slow[@]}"
    expect_line out '^\[TIME\], Model, cx6$'
    expect_line out '^\[TIME\], Note, the model does not cover shm'
    expect_line work/report.html '^<p><b>Note:</b> the model does not cover shm'
    expect_labels 'modelled: cx6'

    wrapper=(rdmx sim --strict 1 --)
    ycsb 0 a "${slow[@]}"
    expect_line out '^\[TIME\], Clock, virtual$'
    jq -e '.clock == "virtual" and (has("model") | not)' report.json
    expect_labels 'virtual time says nothing of speed'

    wrapper=(rdmx sim --strict 1 --real-time --)
    ycsb 0 a "${slow[@]}" -target 1000
    ! grep -E 'TIME|modelled|virtual|"clock"' "$scratch/out" report.* || fail "real time is labelled"
}

a_terminal_gets_a_progress_line() {
    local run='rdmx-ycsb -p recordcount=10 -p operationcount=100 -target 100'
    expect_status 0 script -qec "$run" /dev/null </dev/null
    expect_line out $'run: .* [0-9]+ operations \\([0-9]+%\\), now [0-9]+ a second\033\\[K\r'
}

reports_agree_with_the_lines() {
    ycsb 0 f --compute-nodes 2 --json report.json --html report.html -l '<script>"'
    jq -e --argjson reads "$(metric READ Operations)" '
        .failure == null and .properties.label == "<script>\"" and
        .run.metrics.READ.Operations == $reads and ([.run.latency_ns.READ[][1]] | add) == $reads and
        (.run.timeline.operations | add) == 1000 and .load.metrics.INSERT["Return=OK"] == 1000' \
        report.json >/dev/null || fail "the JSON is wrong: $(cat report.json)"
    expect "$(grep -c '<polyline' report.html) == 8"
    ! grep -E '<script|src=|href=|url\(|nan' report.html || fail "the page is not plain"
    ycsb 0 c -load --json - -p exportfile=lines
    jq -e '.load.metrics.INSERT.Operations == 1000 and .run == null' "$scratch/out" >/dev/null
    expect_line work/lines '^\[INSERT\], Operations, 1000$'
    ycsb 1 c -p exportfile=/dev/full
    expect_line err 'cannot write /dev/full: No space'
    expect "$(metric READ Operations) == 1000"
}

no_older_report_outlives_a_failure() {
    local reports=(--json report.json --html report.html -p exportfile=lines)
    ycsb 0 c "${reports[@]}"
    ycsb 1 c "${reports[@]}" --size 512K
    expect_report '(.failure | test("is full")) and .run == null and .load.metrics.JOB.Records < 1000'
    expect_line work/report.html 'This run failed'
    expect_line work/lines 'Outcome, failed'
    ! grep -E 'Throughput.ops|operations a second</p>' lines report.html || fail "a rate is given"
    ycsb 1 c "${reports[@]}" --size 4104
    expect_report '(.failure | test("is full")) and .load == null'
    RDMX_DEVICE=none ycsb 1 c "${reports[@]}"
    [[ ! -s report.json && ! -s report.html && ! -s lines ]] || fail "an older report is left"
}

"$1"
