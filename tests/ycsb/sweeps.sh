#!/usr/bin/env bash
# Sweeps of rdmx-ycsb.
# shellcheck source=tests/ycsb/rig.sh
. "$(dirname "$0")/rig.sh"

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
    expect_status 0 rdmx-ycsb --sweep file=workloada,workloadb --dry-run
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

"$1"
