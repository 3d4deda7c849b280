#!/usr/bin/env bash
# Runs of rdmx-ycsb in which a node fills up, stops or dies.
# shellcheck source=tests/ycsb/rig.sh
. "$(dirname "$0")/rig.sh"

a_full_node_ends_the_run_cleanly() {
    ycsb 1 a --size 2M -p recordcount=10000 --compute-nodes 2
    expect "$(grep -c 'is full; raise --size' "$scratch/err") == 1"
    ycsb 1 d --size 3M -p operationcount=100000 --depth 4
    expect_line err 'is full'
    expect_line out '^\[JOB\], Outcome, failed$'
    expect "$(metric INSERT Return=ERROR) > 0 && $(metric VERIFY Return=OK) > 0"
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

# on_schedule STATUS RUN ARG...: runs workload A for RUN steps of time. In an ARG, "@2" is after two
# steps. A host that has not loaded before the first step gets longer ones. The job's timeout is 10
# steps, and $steps is how many it took.
on_schedule() {
    local ms status start argument arguments
    for ms in 300 1500 8000; do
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

"$1"
