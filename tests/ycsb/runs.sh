#!/usr/bin/env bash
# Usage: runs.sh TEST MODULES
# Whole runs of rdmx-ycsb. MODULES is the folder of the loadable stores.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

modules=$2
wrapper=()

# B and C only mix A's operations otherwise, and in a guest each job takes seconds to start.
other_mixes=(b c)
[[ ${RDMX_DEVICE-} != rxe* ]] || other_mixes=()

# ycsb STATUS LETTER ARG...: runs that workload, checking its data.
ycsb() {
    expect_status "$1" "${wrapper[@]}" rdmx-ycsb -P "$checkout/bench/ycsb/workloads/workload$2" \
        -p dataintegrity=true "${@:3}"
}

# metric SECTION NAME: 0 if there is no such line.
metric() {
    awk -F', ' -v section="[$1]" -v name="$2" \
        '$1 == section && $2 == name { value = $3 } END { print value + 0 }' "$scratch/out"
}

expect() {
    awk "BEGIN { exit !($1) }" || fail "not true: $1"
}

# expect_clean OPERATIONS: that many were done, each succeeded, and each read was checked.
expect_clean() {
    local op sum=0
    for op in READ UPDATE INSERT SCAN DELETE; do
        sum=$((sum + $(metric "$op" Return=OK)))
    done
    expect "$sum - $(metric READ-MODIFY-WRITE Operations) == $1"
    expect "$(metric VERIFY Return=OK) == $(metric READ Operations) + $(metric SCAN Operations)"
    ! grep -E 'FAILED|Return=[^O]' "$scratch/out" || fail "some operations failed"
    ! grep warning "$scratch/err" || fail "there were warnings"
}

core_workloads_pass_on_four_nodes() {
    local letter
    for letter in a "${other_mixes[@]}" d f; do
        ycsb 0 "$letter" --memory-nodes 2 --compute-nodes 2 -threads 2 --depth 4
        expect_clean 1000
        expect_line out "^\[RDMA\], Device, $RDMX_DEVICE$"
        expect_line out '^\[READ\], 99thPercentileLatency\(us\), [0-9.]+$'
        expect "$(grep -c RunTime "$scratch/out") == 1"
    done
    expect "$(metric READ-MODIFY-WRITE Operations) == $(metric UPDATE Operations)"
}

core_workloads_pass_over_dc() {
    export RDMX_TRANSPORT=dc
    core_workloads_pass_on_four_nodes
    expect_line out '^\[RDMA\], Transport, dc$'
}

# tree_workloads OPERATIONS LONG ARG...: the letters in LONG with long records, the others with short.
tree_workloads() {
    local letter size
    for letter in a "${other_mixes[@]}" d e f; do
        size=()
        [[ $letter == [$2] ]] || size=(-p fieldcount=1 -p fieldlength=8)
        ycsb 0 "$letter" --store btree --memory-nodes 2 --compute-nodes 2 --depth 4 \
            -p "recordcount=$1" -p "operationcount=$1" "${size[@]}" "${@:3}"
        expect_clean "$1"
        [[ $letter != e ]] || expect "$(metric SCAN RecordsPerOp) > 20"
    done
}

the_tree_passes_the_core_workloads() {
    if [[ $RDMX_DEVICE == shm ]]; then
        tree_workloads 2000 ace -threads 2
        tree_workloads 2000 bdf -threads 2
    else
        tree_workloads 100 ace
    fi
}

the_tree_passes_on_strict_verbs() {
    wrapper=(env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=verbs rdmx sim --strict 5 --)
    tree_workloads 200 ace
}

the_tree_passes_on_strict_mlx5() {
    wrapper=(env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=mlx5 rdmx sim --strict 6 --)
    tree_workloads 200 ace
}

# Here a write may be passed by the next, and its own cache lines land in any order.
both_stores_pass_out_of_order() {
    local -A transports=([d]=rc [f]=dc)
    local store letter
    for store in hash btree; do
        ycsb 0 a --store "$store" --compute-nodes 2 -threads 2 --depth 4 -p recordcount=5 \
            -p operationcount=1000
        expect_clean 1000
    done
    for letter in d f; do
        RDMX_TRANSPORT=${transports[$letter]} ycsb 0 "$letter" --memory-nodes 2 --compute-nodes 2 --depth 4 -p recordcount=200 \
            -p operationcount=400
        expect_clean 400
    done
    tree_workloads 100 ade
    expect_line out '^\[RDMA\], WriteOrder, emulated$'
}

the_tree_takes_any_shape() {
    local tree=(--store btree --memory-nodes 3)
    ycsb 0 e "${tree[@]}" -p fieldcount=1 -p fieldlength=8 --depth 1024 -p maxscanlength=1000
    expect_clean 1000
    ycsb 0 e "${tree[@]}" -p fieldcount=4 -p fieldlength=8 -p fieldlengthdistribution=uniform \
        -p insertorder=ordered -p recordcount=100000 -threads 2
    expect_clean 1000
    ycsb 0 f "${tree[@]}" -p fieldlengthdistribution=zipfian -p btree.cachebytes=0 --depth 3
    expect_clean 1000
    # One leaf's records, which do not fit on its node.
    ycsb 0 a "${tree[@]}" -p fieldcount=4 -p fieldlength=262144 -p recordcount=24 \
        -p operationcount=40 --size 16M
    expect_clean 40
    ycsb 1 a --store btree --size 1M -p fieldcount=1 -p fieldlength=8 -p recordcount=100000
    expect_line err 'is full; raise --size'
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

# Processes, threads and fibers fight over five records, and over locks that share words.
hot_records_stay_right() {
    ycsb 0 a --compute-nodes 2 -threads 2 --depth 8 -p recordcount=5 -p operationcount=4000 \
        -p hash.lockbits=16
    expect_clean 4000
    [[ $RDMX_DEVICE != rxe* ]] || expect_used emulated emulated
}

# Here cache lines arrive in any order, and a record is reused while it is being read.
hot_records_survive_a_strict_nic() {
    local seed
    for seed in 1 2 3; do
        expect_status 0 env RDMX_DEVICE=mlx5_0 rdmx sim --strict "$seed" -- rdmx-ycsb \
            -P "$checkout/bench/ycsb/workloads/workloada" -p dataintegrity=true \
            -p recordcount=3 -p operationcount=2000 -p writeallfields=true -threads 3 --depth 2
        expect_clean 2000
    done
}

# The run is paced, so that it outlasts several exchanges between the nodes.
nodes_read_each_others_inserts() {
    ycsb 0 d --compute-nodes 2 -threads 2 --depth 4 -p recordcount=10 -p operationcount=6000 \
        -p insertproportion=0.5 -target 20000
    expect_clean 6000
}

round_trips_are_counted() {
    ycsb 0 a -p fieldcount=1 -p fieldlength=8 -p hash.buckets=2000
    expect_clean 1000
    expect "$(metric READ WaitsPerOp) - 1 < 0.05 && $(metric UPDATE WaitsPerOp) - 2 < 0.05"
    expect "($(metric RDMA RoundTripsPerOp) * 1000 - $(metric READ WaitsPerOp) * $(metric READ Operations) - $(
        metric UPDATE WaitsPerOp) * $(metric UPDATE Operations)) ^ 2 < 2"
    expect "$(metric RDMA RoundTripsPerOp) > 1.4"
    ycsb 0 c --depth 10 -p requestdistribution=uniform
    expect "$(metric RDMA RoundTripsPerOp) < 2.05 && $(metric RDMA DoorbellsPerOp) < 0.3"
    expect "$(metric RDMA BytesPerOp) > 1000"
}

records_of_any_shape_pass() {
    ycsb 0 f -p fieldcount=1 -p fieldlength=8 --depth 1024 -p operationcount=5000
    expect_clean 5000
    ycsb 0 f -p fieldlengthdistribution=zipfian -p readallfields=false --depth 3
    expect_clean 1000
    ycsb 0 f -p fieldlengthdistribution=uniform -p writeallfields=true -p insertorder=ordered
    expect_clean 1000
    ycsb 0 a -p fieldcount=4 -p fieldlength=262144 -p recordcount=20 -p operationcount=20
    expect_clean 20
    ycsb 0 a -threads 3 --memory-nodes 3 -p recordcount=1 -p operationcount=2
    expect_clean 2
}

empty_records_pass() {
    local store
    for store in hash btree "$modules/example-store.so"; do
        ycsb 0 f --store "$store" -p fieldcount=0 -p readallfields=false -p insertproportion=0.1
        expect_clean 1000
        expect_line out '^\[JOB\], RecordBytes, 0$'
    done
    ycsb 0 e --store btree -p fieldlength=0
    expect_clean 1000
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

# expect_used MASKED-ATOMICS ON-CHIP-MEMORY
expect_used() {
    expect_line out "^\[RDMA\], MaskedAtomics, $1$"
    expect_line out "^\[RDMA\], OnChipMemory, $2$"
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

a_timed_run_needs_no_room_for_its_count() {
    local timed=(-p operationcount=2147483647 -p maxexecutiontime=0.3)
    ycsb 0 d "${timed[@]}" -p fieldcount=1 -p fieldlength=8 -p requestdistribution=zipfian
    ycsb 0 d "${timed[@]}" -target 1000 --size 8M
    expect "$(metric READ Return=OK) > 0"
}

# 40 MB are written in all.
updates_need_no_more_memory() {
    ycsb 0 a --size 4M -p operationcount=80000 --depth 8
    expect_clean 80000
}

a_full_node_ends_the_run_cleanly() {
    ycsb 1 a --size 2M -p recordcount=10000 --compute-nodes 2
    expect "$(grep -c 'is full; raise --size' "$scratch/err") == 1"
    ycsb 1 d --size 3M -p operationcount=100000 --depth 4
    expect_line err 'is full'
    expect_line out '^\[JOB\], Outcome, failed$'
    expect "$(metric INSERT Return=ERROR) > 0 && $(metric VERIFY Return=OK) > 0"
}

time_and_rate_limit_a_run() {
    ycsb 0 c -p operationcount=0 -p maxexecutiontime=1.5 -target 500 -threads 2 --depth 2 -s -l paced
    expect "$(metric READ Operations) > 0 && $(metric READ Operations) <= 754"
    expect_line err '^paced run: [0-9.]+ s, [0-9]+ operations, now [0-9]+ a second$'
    ycsb 0 c -p operationcount=101 -target 500 -p measurement.interval=intended
    expect "$(metric OVERALL 'RunTime(ms)') >= 200"
    ycsb 0 c -p maxexecutiontime=0.2 -target 1 -threads 2 -p measurement.interval=both
    expect "$(metric OVERALL 'RunTime(ms)') >= 200"
    expect "$(grep -c 'warning: measurement.interval=both' "$scratch/err") == 1"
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

threads_are_pinned() {
    local cpu
    cpu=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
    ycsb 0 c -threads 2 --cpus "$cpu"
    ycsb 1 c -threads 2 --cpus "$cpu,1023"
    expect_line err 'cannot pin a thread to CPU 1023'
}

no_report_overwrites_an_input() {
    local arguments
    echo 'INSERT 1' | tee trace slice0 >slice1
    echo 'fieldcount=2' >settings
    ln -s trace alias
    for arguments in '--run-trace trace --json trace' '--run-trace trace -load --html alias' \
        '--load-trace slice -load -p exportfile=./slice1' '-P settings --json settings'; do
        # shellcheck disable=SC2086 # several words
        ycsb 2 c $arguments
        expect_line err 'would overwrite the input'
    done
    [[ -s trace && -s slice1 && -s settings ]] || fail "an input was emptied"
}

bad_input_is_told_once_and_starts_nothing() {
    printf 'fieldcont=3\n' >typo
    ycsb 0 c -P typo --compute-nodes 2
    expect "$(grep -c 'warning: typo:1: unknown property "fieldcont"' "$scratch/err") == 1"
    ycsb 2 e
    expect_line err 'needs an ordered store'
    ycsb 2 c --html missing/report.html
    expect_line err 'cannot write "missing/report.html": No such file'
    ycsb 2 c -p recordcount=1000000000000
    expect_line err 'MiB and this host has'
    ycsb 2 c --size lots
    expect_status 0 rdmx-ycsb --help
    expect_line out '^  --depth D'
    expect_status 1 sh -c 'exec rdmx-ycsb --help >&-'
}

nodes_must_agree_on_the_workload() {
    # shellcheck disable=SC2016 # each node's shell expands it
    expect_status 1 rdmx launch --compute-nodes 2 --size 8M -- \
        sh -c 'exec rdmx-ycsb -p recordcount=10 -p operationcount=10 -p fieldlength=1$RDMX_RANK'
    expect_line err 'compute node 1: its properties differ'
    echo INSERT 1 >trace0
    echo INSERT 2 >trace1
    # shellcheck disable=SC2016
    expect_status 1 rdmx launch --compute-nodes 2 --size 8M -- \
        sh -c 'exec rdmx-ycsb -load --load-trace trace$RDMX_RANK'
    expect_line err 'compute node 1: its load trace differs'
}

# Node 1 is killed, often with the lock, in a shell that hides this from the launcher.
a_dead_node_ends_the_run() {
    cat >node <<'END'
#!/bin/bash
rdmx-ycsb -p recordcount=1 -p readproportion=0 -p maxexecutiontime=200 -s 2>"err$RDMX_RANK" &
if ((RDMX_RANK == 1)); then
    until grep -qs 'run: ' err0 || ((SECONDS > 100)); do sleep 0.1; done
    kill -KILL $!
    exit 0
fi
wait $!
END
    expect_status 1 rdmx launch --compute-nodes 2 --size 8M -- bash node
    expect_line work/err0 'compute node 1.* died'
}

# Its memory stays in reach, so the run goes on, and then nobody gathers the results.
# expect_report FILTER: of report.json.
expect_report() {
    jq -e "$1" report.json >/dev/null || fail "not true: $1, of $(cat report.json)"
}

# lose_node INDEX: kills that child of the launcher in a run. The last two are the compute nodes.
lose_node() {
    local job supervisor nodes status=0
    rm -f "$scratch/err"
    rdmx-ycsb -p recordcount=10 -p maxexecutiontime=200 -target 100 -s --compute-nodes 2 \
        --keep-going --json report.json --html report.html >"$scratch/out" 2>"$scratch/err" &
    job=$!
    await grep -qs 'run: ' "$scratch/err"
    read -r supervisor <"/proc/$job/task/$job/children" || true
    read -ra nodes <"/proc/$supervisor/task/$supervisor/children" || true
    kill -KILL "${nodes[$1]}"
    wait "$job" || status=$?
    expect "$status == 137"
    expect_line out '^\[JOB\], Outcome, failed$'
    expect "$(grep -c RunTime "$scratch/out") == 1"
    expect_report '.load.metrics.INSERT.Operations == 10 and .run.metrics.READ.Operations > 0'
}

a_survivor_reports_a_loss() {
    lose_node -2
    expect_report '.run.metrics.JOB.OnlyComputeNode == 1 and .load.metrics.JOB.OnlyComputeNode == null
        and (.failure | test("^compute node 0, .* has died; .* compute node 1 alone$"))'
    lose_node -3
    expect_report '.failure | test("^memory node 0, .* has died")'
    expect_line work/report.html 'This run failed:</b> memory node 0'
    expect_line work/report.html "<g class='event'>.*>memory node 0 died<"
}

experiments_reach_the_launcher() {
    ycsb 0 c -p maxexecutiontime=1 -target 100 --add compute@0 --add compute@1ms --add memory@1h \
        --kill memory:1@2h --json report.json
    expect "$(grep -c 'the added compute node ends' "$scratch/err") == 2"
    expect_line err 'the job ended before --kill memory:1@2h'
    expect_report '.failure == null and .properties.add == "compute@0,compute@1ms,memory@1h"'
    RDMX_MEMCACHED=$PWD/none ycsb 2 c --kill memory:0@1
    expect_line err 'act on a job that is launched here'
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

# The first job is left waiting for a successor to its killed node.
a_job_that_is_ending_is_waited_out() {
    cat >node <<'END'
#!/bin/bash
set -e
rdmx serve --keep --quiet --size 4M &
rdmx-ycsb -p recordcount=10 -p maxexecutiontime=200 -target 10 -s 2>log &
until grep -qs 'run: ' log || ((SECONDS > 100)); do sleep 0.1; done
env -u RDMX_RANK rdmx-ycsb -p recordcount=10 -p operationcount=5 2>busy && exit 1
kill -KILL $!
wait $! || true
rdmx-ycsb -p recordcount=10 -p operationcount=7 -p readproportion=1 -p updateproportion=0
END
    expect_status 0 rdmx launch --memory-nodes 0 -- bash node
    expect_line work/busy 'already has its 1 compute nodes'
    expect_line err "is an earlier run's"
    expect "$(metric READ Return=OK) == 7"
}

a_missing_last_slice_is_noticed() {
    local slice traces=(--load-trace load --run-trace run)
    for slice in 0 1 2; do
        echo "INSERT $slice" >"load$slice"
        echo "READ $slice" >"run$slice"
    done
    ycsb 0 c "${traces[@]}"
    expect_clean 3
    expect "$(metric JOB TraceSlices) == 3"
    mv run2 aside
    ycsb 0 c "${traces[@]}" --compute-nodes 2
    expect "$(grep -c 'warning: .* is run2 missing' "$scratch/err") == 1"
    mv aside run2
    rm load2
    ycsb 1 c "${traces[@]}"
    expect_line err 'missed 1 keys, .* copy load2'
}

inserts_need_nothing_loaded() {
    local store
    for store in hash btree; do
        ycsb 0 c --store "$store" -p recordcount=0 -p readproportion=0 -p insertproportion=1 \
            -p requestdistribution=latest --compute-nodes 2 --html report.html
        expect_clean 1000
    done
    ycsb 2 d -p recordcount=0
}

a_stopped_coordinator_ends_the_run() {
    cat >node <<'END'
#!/bin/bash
RDMX_TIMEOUT=4 timeout 100 rdmx-ycsb -p recordcount=10 -p maxexecutiontime=3 -s 2>log &
until grep -qs 'run: ' log || ((SECONDS > 100)); do sleep 0.1; done
read -r _ coordinator _ <"/proc/$PPID/task/$PPID/children"
kill -STOP "$coordinator"
wait $!
END
    expect_status 1 rdmx launch --size 8M -- bash node
    expect_line work/log 'memory node 0 .* is silent'
}

traces_are_replayed() {
    ycsb 0 d --dry-run -load
    expect_line out '^INSERT usertable user6284781860667377211$'
    sed 's/usertable user//' "$scratch/out" | split -l 400 -d -a 1 - load_randint_workloadd
    ycsb 0 d --dry-run
    sed 's/usertable user//' "$scratch/out" >txn
    printf 'DELETE 6284781860667377211\nREAD 6284781860667377211\n' >>txn
    ycsb 0 a --load-trace load_randint_workloadd --run-trace txn
    expect "$(metric INSERT Return=OK) == $(grep -c INSERT txn) && $(metric JOB Records) == 1000"
    expect "$(metric DELETE Return=OK) == 1 && $(metric READ Return=NOT_FOUND) == 1"
    printf 'INSERT %s@example.org\n' {1..99} >emails
    sed 's/INSERT/READ/' emails >reads
    ycsb 0 a --load-trace emails --run-trace reads -p trace.keys=string --compute-nodes 2 -threads 2
    expect_clean 99
    expect_line out '^\[JOB\], Keys, string$'
    # As bytes, the ten keys from 90 on come before 9@, and nothing follows that.
    echo 'SCAN 9 50' >scan
    ycsb 0 a --load-trace emails --run-trace scan -p keys=string --store btree
    expect "$(metric SCAN RecordsPerOp) == 11 && $(metric VERIFY Return=OK) == 1"
    ycsb 0 a --load-trace emails --run-trace scan -p keys=string --dry-run --store btree -load
    expect_line out '^INSERT usertable 99@example.org$'
}

no_slice_is_dropped() {
    local slice load=(--dry-run -load --load-trace 'a[1]')
    for slice in {00..11}; do
        echo "INSERT $((10#$slice))" >"a[1]$slice"
    done
    touch 'a[1]12.log' 'a[1]03.gz'
    ycsb 0 a "${load[@]}"
    expect_text out 'INSERT usertable user'{0..11}
    echo INSERT 12 | gzip >'a[1]12.gz'
    ycsb 2 a "${load[@]}"
    expect_line err '12.gz is compressed with gzip'
    : >'a[1]11'
    ycsb 2 a "${load[@]}"
    expect_line err '11 holds no operations'
    cp 'a[1]07' 'a[1]7'
    ycsb 2 a "${load[@]}"
    expect_line err 'are both slice 7'
    for slice in 2 0; do
        rm "a[1]0$slice"
        ycsb 2 a "${load[@]}"
        expect_line err "slice $slice of the trace, .* is missing"
    done
}

a_trace_that_only_misses_fails() {
    printf 'READ %s\n' 1 2 3 >reads
    ycsb 1 a --run-trace reads
    expect_line err 'found none of its keys; give the --load-trace'
    { echo INSERT 1 && cat reads; } >most
    expect_status 1 rdmx-ycsb --run-trace most
    expect_line err 'nothing was loaded'
    head -n 3 most >half
    expect_status 0 rdmx-ycsb --run-trace half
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

the_example_store_passes() {
    local letter
    for letter in a d; do
        ycsb 0 "$letter" --store "$modules/example-store.so" --compute-nodes 2 --depth 4
        expect_clean 1000
        expect_line out '^\[JOB\], Store, example$'
    done
}

# faulty STATUS LETTER FAULT ARG...
faulty() {
    ycsb "$1" "$2" --store "$modules/faulty-store.so" -p "fault=$3" -p insertorder=ordered \
        -p recordcount=20 -p operationcount=2000 -p requestdistribution=uniform "${@:4}"
}

# caught LETTER FAULT MESSAGE ARG...
caught() {
    faulty 1 "$1" "$2" "${@:4}"
    expect_line err "^rdmx-ycsb: user[0-9]+: .*$3"
    expect "$(metric VERIFY Return=UNEXPECTED_STATE) > 0 && $(metric VERIFY Return=OK) > 0"
}

wrong_values_are_caught() {
    faulty 0 a none --depth 8
    expect_clean 2000
    caught c flipped 'field9 holds bytes that were never written'
    caught c foreign 'field0 holds bytes that were never written'
    caught c uncopied 'never written'
    caught c uncopied 'never written' -p readallfields=false
    caught a torn 'never written' --depth 8
    caught a dropped 'is stale' --depth 8
    caught a dropped 'is stale' -p fieldlength=8
    caught a lagging 'is stale' -p fieldcount=1
    faulty 1 c lost
    expect_line err 'user7: not found'
    expect "$(metric READ Return=NOT_FOUND) == $(metric READ-FAILED Operations)"
    printf 'INSERT %s\n' {0..19} 3 >load
    printf 'READ %s\n' 99 7 >reads
    faulty 0 c none --load-trace load --run-trace reads
    faulty 1 c lost --load-trace load --run-trace reads
    expect_line err '7: not found'
    faulty 1 c lost --run-trace reads
    expect "$(metric READ Return=NOT_FOUND) == 1 && $(metric READ Return=UNEXPECTED_STATE) == 1"
}

wrong_scans_are_caught() {
    faulty 0 e none --depth 8 -p fieldlengthdistribution=uniform
    expect_clean 2000
    expect "$(metric SCAN RecordsPerOp) > 10"
    # No CPU checks a record of 1 MB in 2 us, so this shows where a scan's checks are counted.
    faulty 0 e none -p fieldlength=100000 -p operationcount=10 -p insertproportion=0
    expect "$(metric VERIFY 'MinLatency(us)') > 2"
    caught e flipped 'never written'
    caught e repeated 'out of order'
    caught e skipped 'left it out'
    caught e short 'left it out'
    caught e overlong 'went on to it'
    caught e truncated '999 bytes, not 1000'
    caught e skipped 'left it out' -p keys=string -p zeropadding=4
    caught e repeated 'out of order' -p keys=string -p zeropadding=4
}

wrong_deletes_and_lengths_are_caught() {
    local deletes=(-p deleteproportion=0.05 -p updateproportion=0 -p operationcount=300)
    local resizes=(-p resizeonupdate=true -p fieldlengthdistribution=uniform)
    faulty 0 c none "${deletes[@]}" --depth 4
    caught c undeleted 'found, although it had been deleted' "${deletes[@]}"
    faulty 1 c greedy "${deletes[@]}"
    expect_line err 'user19: not found'
    faulty 1 e greedy "${deletes[@]}" -p insertproportion=0
    expect_line err 'user19: a scan left it out'
    faulty 1 c none -p deleteproportion=1
    expect_line err 'has deleted all its records; raise recordcount'
    expect "$(metric DELETE Return=OK) == 20"
    faulty 0 a none "${resizes[@]}" --depth 4
    expect_clean 2000
    caught a shortened 'never written' "${resizes[@]}"
}

strings_deletes_and_lengths_pass() {
    local mix=(-p insertproportion=0.1 -p deleteproportion=0.1 -p updateproportion=0.3
        -p resizeonupdate=true -p fieldlengthdistribution=uniform -p minfieldlength=0 -p fieldcount=2
        -p fieldlength=20 -p operationcount=4000 --compute-nodes 2 -threads 2 --depth 4)
    ycsb 0 a "${mix[@]}" -p keys=string
    expect "$(metric DELETE Return=OK) > 200 && $(metric READ Return=OK) > 1000"
    expect "$(metric VERIFY Return=OK) == $(metric READ Return=OK) + $(metric DELETE Return=OK)"
    for keys in string number; do
        ycsb 0 e "${mix[@]}" --store btree -p "keys=$keys"
        expect "$(metric SCAN RecordsPerOp) > 20 && $(metric DELETE Return=OK) > 200"
    done
    ycsb 0 c -p readproportion=0 -p deleteproportion=1 -threads 3
    expect "$(metric DELETE Return=OK) == 1000"
}

a_store_built_for_1_0_runs() {
    local old=(--store "$modules/old-store.so" -p recordcount=50 -p insertorder=ordered --depth 8)
    ycsb 0 a "${old[@]}"
    expect_clean 1000
    expect "$(metric READ WaitsPerOp) == 1"
    echo INSERT ada@example.org | tee load | sed s/INSERT/READ/ >run
    ycsb 0 a "${old[@]}" --load-trace load --run-trace run -p trace.keys=string
    expect_line out '^\[JOB\], Keys, hashed$'
    ycsb 0 a "${old[@]}" --repeat 2 --dry-run
    expect_text out 'load+run repeat='{1,2}
    ycsb 2 a "${old[@]}" -p keys=string
    expect_line err 'the store "old" takes only numbers'
    ycsb 2 a "${old[@]}" -p deleteproportion=1
    expect_line err 'the store "old" has no erase'
    ycsb 2 a "${old[@]}" -p resizeonupdate=true -p fieldlengthdistribution=uniform
    expect_line err 'the store "old" cannot change a record.s length'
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

a_sweep_loads_once_and_reports_all() {
    local odd='=<b>"x.so'
    cp "$modules/example-store.so" "$odd"
    echo 'readproportion=1 ' >'=reads'
    expect_status 0 rdmx-ycsb -p recordcount=200 -p operationcount=300 -p dataintegrity=true \
        --sweep threadcount=1,3 --sweep "store=btree,./$odd" --sweep file==reads --repeat 2 -p typo=1 \
        --csv a.csv --html a.html --json a.json
    expect "$(grep -c 'loaded 200 records' "$scratch/err") == 2 && $(grep -c warning "$scratch/err") == 1"
    expect_line out '^3 +btree +=reads +2( +[0-9.]+){5}$'
    jq -e '.failure == null and [.runs[:4][] | .run.metrics.JOB.ThreadsPerNode] == [1, 3, 1, 3] and
        [.runs[:4][].properties.seed] == ["1", "1", "2", "2"] and .runs[7].point.threadcount == "3" and
        all(.runs[].run.metrics; .TOTAL.Operations == 300 and .VERIFY.Operations > 270)' a.json
    expect "$(awk '$1 == 3 && $2 == "btree" { print $5 }' "$scratch/out") - $(
        jq '[.runs[1, 3].run.metrics.OVERALL["Throughput(ops/sec)"]] | add / 2 - 1' a.json) < 2"
    expect_line work/a.csv '^threadcount,store,file,repeat,label,phase,failure,OVERALL.RunTime'
    expect_line work/a.csv '^3,"./=<b>""x.so",'"'"'=reads,2,,run,,[0-9]'
    expect "$(wc -l <a.csv) == 9 && $(grep -c '<circle' a.html) == 12 && $(grep -c '<polyline' a.html) == 6"
    ! grep -E '<b>"|<script|src=|href=|nan|inf' a.html || fail "the page is not plain"
}

# A later run's board lies in memory that the store has freed.
every_run_of_a_sweep_does_its_operations() {
    ycsb 0 a -p recordcount=300 -p operationcount=400 -p fieldcount=1 -p fieldlength=40 \
        --compute-nodes 2 -threads 2 -p resizeonupdate=true -p fieldlengthdistribution=uniform \
        --repeat 8 --json a.json
    jq -e '[.runs[].run.metrics.TOTAL.Operations] == [range(8) | 400]' a.json
}

a_modelled_sweep_says_so() {
    wrapper=(env RDMX_DEVICE=mlx5_0 rdmx sim --model cx5 --)
    ycsb 0 c -p recordcount=50 -p maxexecutiontime=0.0002 --warmup 0.0001 --sweep depth=1,4 --html a.html --csv -
    expect_line out ',TIME.Clock,TIME.Model,'
    expect_line err '^rdmx-ycsb: run 2 of 2, depth=4: [0-9]+ operations a second \(modelled: cx5\)$'
    expect "$(grep -c '<h2>.*(modelled: cx5)' a.html) == 4"
    expect_line work/a.html 'on <b>mlx5_0 of the simulator'
}

# Each copy stands for a host. With one node of a role, the second host of that role sits out.
a_sweep_spans_hosts() {
    wrapper=(rdmx launch --memory-nodes 0 --compute-nodes 4 --)
    ycsb 0 a --sweep computenodes=1,2 --sweep memorynodes=2,1 --sweep depth=1,2 --json report.json
    expect_report '[.runs[].run.metrics.JOB | .ComputeNodes * 100 + .MemoryNodes * 10 + .Depth] ==
        [121, 122, 111, 112, 221, 222, 211, 212]'
    expect "$(grep -c Medians "$scratch/out") == 1"
    # shellcheck disable=SC2016 # each node's shell expands it
    expect_status 1 rdmx launch --memory-nodes 0 --compute-nodes 2 -- sh -c 'exec rdmx-ycsb -p recordcount=1 \
        -p operationcount=1 --compute-nodes 1 --memory-nodes 1 --repeat 1$RDMX_RANK'
    expect_line err 'compute node 1: its sweep differs'
}

a_sweep_keeps_what_it_has_when_a_run_fails() {
    local sweep=(--sweep 'memorysize=8M,512K,9M' --json report.json --html report.html)
    ycsb 1 c "${sweep[@]}"
    expect_report '(.failure | test("^run 2 of 3, memorysize=512K: .*is full")) and (.runs | length) == 2'
    expect_line work/report.html 'This sweep failed'
    expect_line out '^512K +0$'
    ycsb 1 c "${sweep[@]}" --keep-going
    expect_report '[.runs[].failure == null] == [true, false, true]'
    RDMX_DEVICE=none ycsb 1 c "${sweep[@]}"
    expect_report '.runs | length == 1 and (.[0].failure | test("ended with status"))'
}

replicated_workloads_pass() {
    local job=(--memory-nodes 4 --replicas 2 --compute-nodes 2 --depth 4
        -p recordcount=200 -p operationcount=400)
    ycsb 0 f "${job[@]}"
    expect_clean 400
    expect "$(metric REPLICAS Group0Copies) == 2 && $(metric REPLICAS Group1Copies) == 2"
    ycsb 0 e "${job[@]}" --store btree --replicas 3
    expect_clean 400
    expect "$(metric JOB Replicas) == 3 && $(metric REPLICAS Group0Copies) == 3"
    ! grep -E 'EVENTS|Group1' "$scratch/out" || fail "those lines are of another job"
}

replicas_are_checked_sized_and_swept() {
    local count
    for count in 0 4; do
        ycsb 2 c --memory-nodes 4 --replicas "$count"
        expect_line err 'replicas.* from 1 to 3'
    done
    RDMX_REPLICAS=2 ycsb 2 c
    expect_line err 'RDMX_REPLICAS.* each copy needs a memory node, and the job has 1'
    # One group has all 30 MB.
    RDMX_REPLICAS=2 ycsb 0 c --memory-nodes 3 -p recordcount=30000
    expect "$(metric JOB Replicas) == 2"
    ycsb 1 a --memory-nodes 2 --replicas 2 --store "$modules/example-store.so"
    expect_line err '^rdmx-ycsb: there is no group 0'

    # Each copy stands for a host, and the variable is not for the sweep's own meetings.
    wrapper=(rdmx launch --memory-nodes 0 --compute-nodes 4 --replicas 2 --)
    ycsb 0 a --compute-nodes 1 --memory-nodes 3 --sweep replicas=1,3 --json report.json
    expect_report '[.runs[].run.metrics | .JOB.Replicas, .REPLICAS.Group0Copies] == [1, null, 3, 3]'
}

changes_in_doubt_are_settled() {
    local fault job=(--memory-nodes 2 --replicas 2)
    for fault in made unmade; do
        faulty 0 f "$fault" "${job[@]}" --json report.json
        expect_clean 2000
        expect_report '.load.metrics.REPLICAS.Settled == 1 and .run.metrics.REPLICAS.Settled > 20'
        faulty 0 c "$fault" "${job[@]}" -p readproportion=0 -p deleteproportion=1 -p operationcount=20
        expect "$(metric DELETE Return=OK) == 20 && $(metric VERIFY Return=OK) == 20"
        expect "$(metric REPLICAS Settled) == 1"
    done
    faulty 1 c unsettled "${job[@]}" -p operationtimeout=0.5
    expect_line err 'the change is in doubt'
    faulty 1 c made
    expect_line err 'the change is in doubt'
}

# on_schedule STATUS RUN ARG...: runs workload A for RUN steps of time. In an ARG, "@2" is after two
# steps. A host that has not loaded before the first step gets longer ones. The job's timeout is 10
# steps, and $steps is how many it took.
on_schedule() {
    local ms status start argument arguments lengths=(300 1500 8000)
    [[ $RDMX_DEVICE != rxe* ]] || lengths=(4000 12000)
    for ms in "${lengths[@]}"; do
        status=0 arguments=()
        for argument in "${@:3}"; do
            [[ $argument != *@? ]] || argument=${argument%?}$((${argument: -1} * ms))ms
            arguments+=("$argument")
        done
        start=$(date +%s%3N)
        RDMX_TIMEOUT=$((ms / 100)) rdmx-ycsb -P "$checkout/bench/ycsb/workloads/workloada" \
            -p dataintegrity=true -p operationcount=0 -p "maxexecutiontime=$(($2 * ms))e-3" \
            --json report.json --html report.html "${arguments[@]}" >"$scratch/out" \
            2>"$scratch/err" || status=$?
        steps=$((($(date +%s%3N) - start) / ms))
        [[ $(grep -m 1 -oE 'loaded|killed' "$scratch/err") != loaded ]] || break
    done
    ((status == $1)) || fail "exit status $status, not $1"
}

a_run_outlives_a_primary() {
    local event
    on_schedule 0 4 --memory-nodes 3 --replicas 2 --kill memory:0@1 --add memory@2
    expect_clean "$(metric TOTAL Operations)"
    expect "$(metric REPLICAS Group0Copies) == 2"
    for event in '0 died' '1 took over' '2 began a repair' '2 ended a repair' '3 joined'; do
        expect_line out "^\[EVENTS\], memory node $event \(ms\), -?[0-9.]+$"
        expect_line work/report.html "<g class='event'>.*>memory node $event<"
    done
    expect_report '.run | .timeline.operations[-3] > 0 and (.metrics.EVENTS |
        .["memory node 0 died (ms)"] <= .["memory node 1 took over (ms)"])'
}

# Only the added node's copy is left in the end, and the compute nodes share their news through it.
a_run_outlives_every_founder() {
    on_schedule 0 6 --store btree --memory-nodes 2 --replicas 2 --compute-nodes 2 --depth 4 \
        -p insertproportion=0.1 -target 2000 --kill memory:1@1 --add memory@1 --kill memory:0@5
    expect_clean "$(metric TOTAL Operations)"
    expect "$(metric REPLICAS Group0Copies) == 1"
    expect_line out '^\[EVENTS\], memory node 2 took over'
}

# The run ends a few milliseconds after the kill, when the repair has only begun.
the_report_waits_for_a_repair() {
    cat >node <<'END'
#!/bin/bash
read -r _ _ backup _ <"/proc/$PPID/task/$PPID/children"
rdmx-ycsb -p recordcount=10 -p operationcount=3 -target 20 2> >(
    read -r loaded && echo "$loaded" >&2 && kill -KILL "$backup" && cat >&2)
END
    expect_status 137 rdmx launch --memory-nodes 3 --replicas 2 --size 256M --keep-going -- bash node
    expect "$(metric REPLICAS Group0Copies) == 2 && $(metric EVENTS 'memory node 2 ended a repair (ms)') > 0"
}

losing_every_copy_ends_the_run() {
    local nodes
    for nodes in 2 4; do
        on_schedule 1 200 --memory-nodes "$nodes" --replicas 2 -target 1000 \
            --kill memory:0@1 --kill "memory:$((nodes / 2))@2"
        expect_report '.failure | test("^group 0 has no copy left: memory node [12], .* has died")'
        expect "$(metric REPLICAS Group0Copies) == 0 && $steps < 12"
    done
    expect "$(metric REPLICAS Group1Copies) == 2"
}

a_wait_for_nothing_times_out() {
    local depth
    for depth in 1 4; do
        faulty 1 c unsignalled -p operationtimeout=0.5 --depth "$depth"
        expect_line err 'no request completed in 0.5 s'
    done
}

"$1"
