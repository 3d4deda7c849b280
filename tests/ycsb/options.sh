#!/usr/bin/env bash
# The options and traces of rdmx-ycsb.
# shellcheck source=tests/ycsb/rig.sh
. "$(dirname "$0")/rig.sh"

bad_input_is_told_once_and_starts_nothing() {
    printf 'fieldcont=3\n' >typo
    ycsb 0 c -P typo --compute-nodes 2
    expect "$(grep -c 'warning: typo:1: unknown property "fieldcont"' "$scratch/err") == 1"
    ycsb 2 e
    expect_line err 'needs an ordered store'
    ycsb 2 c --html missing/report.html
    expect_line err 'cannot write "missing/report.html": No such file'
    ycsb 2 c -p recordcount=1000000000000 -load --run-trace unneeded
    expect_line err 'MiB and this host has'
    ycsb 2 c --size lots
    expect_status 0 rdmx-ycsb --help
    expect_line out '^  --depth D'
    expect_status 1 sh -c 'exec rdmx-ycsb --help >&-'
}

no_report_overwrites_an_input() {
    local arguments
    echo 'INSERT 1' | tee trace slice0 >slice1
    echo 'fieldcount=2' >settings
    printf 'BlockSize\t8\n0\t1\n1\t1\n' >hist.txt
    ln -s trace alias
    for arguments in '--run-trace trace --json trace' '--run-trace trace -load --html alias' \
        '--load-trace slice -load -p exportfile=./slice1' '-P settings --json settings' \
        '-p fieldlengthdistribution=histogram --csv hist.txt'; do
        # shellcheck disable=SC2086 # several words
        ycsb 2 c $arguments
        expect_line err 'would overwrite the input'
    done
    [[ -s trace && -s slice1 && -s settings ]] || fail "an input was emptied"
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

a_timed_run_needs_no_room_for_its_count() {
    local timed=(-p operationcount=2147483647 -p maxexecutiontime=0.3)
    ycsb 0 d "${timed[@]}" -p fieldcount=1 -p fieldlength=8 -p requestdistribution=zipfian
    ycsb 0 d "${timed[@]}" -target 1000 --size 8M
    expect "$(metric READ Return=OK) > 0"
}

threads_are_pinned() {
    local cpu
    cpu=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
    ycsb 0 c -threads 2 --cpus "$cpu"
    ycsb 1 c -threads 2 --cpus "$cpu,1023"
    expect_line err 'cannot pin a thread to CPU 1023'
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

"$1"
