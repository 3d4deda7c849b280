#!/usr/bin/env bash
# Tests of how rdmx launch starts and ends processes. Its jobs here never join.
# shellcheck disable=SC2016 # the nodes' own shells expand these
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

export TMPDIR=$scratch/tmp
mkdir "$TMPDIR"
# Every process of a job inherits this lock, wherever it moves in the tree of processes.
launch=(bash -c 'exec 9>"$0" && flock -s 9 && exec "$@"' "$scratch/lock"
    rdmx launch --memory-nodes 0)

job_processes() {
    ! flock -n "$scratch/lock" true
}

nothing_is_left() {
    ! job_processes && [[ -z $(ls -A "$TMPDIR") ]]
}

expect_nothing_left() {
    nothing_is_left || fail "a process or a file is left: $(ls -A "$TMPDIR")"
}

# start_job: in a process group, $job, of two nodes that each leave a daemon behind.
start_job() {
    set -m
    env --default-signal "${launch[@]}" --compute-nodes 2 -- sh -c \
        "${1-setsid sleep 300 &}"' echo $PPID >"up.$RDMX_RANK"; exec sleep 300' \
        >"$scratch/out" 2>"$scratch/err" &
    job=$!
    set +m
    await test -s up.0 -a -s up.1
    job_processes || fail "the job's processes cannot be seen"
}

expect_job_status() {
    local status=0
    wait "$job" || status=$?
    ((status == $1)) || fail "exit status $status, not $1"
}

nodes_get_their_variables_and_one_gets_input() {
    RDMX_RANK=7 RDMX_MEMCACHED=/elsewhere expect_status 0 "${launch[@]}" --compute-nodes 3 -- \
        sh -c 'test -S "$RDMX_MEMCACHED" &&
               echo "$RDMX_RANK of $RDMX_COMPUTE_NODES, $RDMX_MEMORY_NODES:$(cat)"' <<<input
    sort -o "$scratch/out" "$scratch/out"
    expect_text out '0 of 3, 3:input' '1 of 3, 3:' '2 of 3, 3:'
    [[ ! -s $scratch/err ]] || fail "a good job is not silent"
    expect_nothing_left
}

replicas_come_from_the_option_or_the_variable() {
    local tell=(--compute-nodes 3 -- sh -c '[ "$RDMX_RANK" != 0 ] || echo "$RDMX_REPLICAS"')
    RDMX_REPLICAS=2 expect_status 0 "${launch[@]}" --replicas 3 "${tell[@]}"
    expect_text out 3
    RDMX_REPLICAS=2 expect_status 0 "${launch[@]}" "${tell[@]}"
    expect_text out 2
    RDMX_REPLICAS=4 expect_status 2 "${launch[@]}" "${tell[@]}"
    expect_line err 'RDMX_REPLICAS takes a number from 1 to 3'
}

memcached_is_private() {
    expect_status 0 "${launch[@]}" -- sh -c '
        stat -c "%a %u" "${RDMX_MEMCACHED%/*}" "$RDMX_MEMCACHED"
        read -r pid _ <"/proc/$PPID/task/$PPID/children"
        grep -qx memcached "/proc/$pid/comm" || exit
        stat -c %u "/proc/$pid"
        readlink "/proc/$pid"/fd/* | sed -n "s/^socket:\[\(.*\)\]/\1/p" >sockets
        test -s sockets && ! grep -swFf sockets /proc/net/tcp /proc/net/tcp6 /proc/net/udp6 \
            /proc/net/udp | grep .'
    expect_text out "700 $(id -u)" "600 $(id -u)" "$(id -u)"
}

first_failure_ends_the_job() {
    expect_status 42 "${launch[@]}" --compute-nodes 3 -- \
        sh -c '[ "$RDMX_RANK" != 1 ] || exit 42; exec sleep 300'
    expect_line err '^rdmx launch: compute node 1 \(process [0-9]+\) exited with status 42'
    expect_nothing_left
    expect_status 137 "${launch[@]}" -- sh -c 'kill -KILL $$'
    expect_line err 'compute node 0 .* was killed by signal 9'
}

node_that_ignores_sigterm_is_killed() {
    expect_status 3 "${launch[@]}" --compute-nodes 2 -- sh -c '
        if [ "$RDMX_RANK" = 0 ]; then trap "" TERM; : >deaf; sleep 300; fi
        until [ -e deaf ]; do sleep 0.1; done; exit 3'
    expect_nothing_left
}

# A busy host may take longer than the launcher waits, so this tries until it has been seen.
orphan_gets_sigterm_first() {
    echo 'trap ": >heard; exit" TERM; : >"ready.$RDMX_RANK"; while :; do sleep 0.05; done' >daemon
    echo 'trap "sleep 0.3; exit" TERM; sh daemon & wait' >lingerer
    await orphan_hears
}

orphan_hears() {
    rm -f up.* ready.*
    start_job 'setsid sh lingerer &'
    await test -e ready.0 -a -e ready.1
    kill -TERM "$job"
    expect_job_status 143
    [[ -e heard ]]
}

interrupt_leaves_nothing() {
    start_job
    kill -INT -- "-$job"
    expect_job_status 130
    [[ ! -s $scratch/err ]] || fail "a node got the blame"
    expect_nothing_left
}

sigkill_leaves_nothing() {
    local target
    for target in '' -; do
        rm -f up.*
        start_job
        kill -KILL -- "$target$job"
        expect_job_status 137
        await nothing_is_left
    done
}

sigkill_of_the_supervisor_leaves_nothing() {
    start_job
    kill -KILL "$(<up.0)"
    expect_job_status 137
    expect_line err 'the supervisor was killed'
    expect_nothing_left
}

inherited_child_is_not_the_jobs() {
    launch=(bash -c 'sleep 300 & echo $! >bystander; exec "$@"' - "${launch[@]}")
    sigkill_of_the_supervisor_leaves_nothing
    kill "$(<bystander)" || fail "the launcher ended a process that it had not started"
    rm up.*
    start_job
    kill -TERM "$job"
    expect_job_status 143
    expect_nothing_left
    kill "$(<bystander)"
}

keep_going_lets_the_others_finish() {
    expect_status 42 "${launch[@]}" --keep-going --compute-nodes 2 -- sh -c '
        [ "$RDMX_RANK" = 0 ] || exit 42
        until grep -q "goes on" "$0"; do sleep 0.05; done; echo finished; exit 7' "$scratch/err"
    expect_text out finished
    expect_line err 'compute node 1 .* exited with status 42; the job goes on'
    expect_nothing_left
}

# Node 0 ends once the child of node 1, which is only a wrapper, has let go of its lock.
killed_node_is_no_failure() {
    expect_status 0 "${launch[@]}" --compute-nodes 2 --kill compute:1@300ms -- sh -c '
        if [ "$RDMX_RANK" = 1 ]; then flock held sleep 300; exit 1; fi
        until grep -q killed "$0"; do sleep 0.05; done; flock -w 30 held true' "$scratch/err"
    expect_line err '^rdmx launch: killed compute node 1 \(process [0-9]+\) at 0.300 s$'
    expect_nothing_left
}

added_node_has_no_rank_and_can_be_killed() {
    RDMX_RANK=5 PMI_RANK=6 expect_status 0 "${launch[@]}" --add compute@0.1 -- \
        sh -c 'echo "${RDMX_RANK-none} ${PMI_RANK-none} of $RDMX_COMPUTE_NODES in $RDMX_JOB"'
    sort -o "$scratch/out" "$scratch/out"
    expect_text out '0 6 of 1 in launch' 'none none of 1 in launch'
    expect_status 0 "${launch[@]}" --kill compute:1@200ms --add compute@100ms --kill compute:0@0 -- \
        sleep 300
    sed -i 's/ (process.*//' "$scratch/err"
    expect_text err 'rdmx launch: '{'killed compute node 0',{added,killed}' compute node 1'}
    expect_nothing_left
}

event_that_comes_too_late_is_told() {
    expect_status 0 "${launch[@]}" --kill compute:0@1h -- true
    expect_line err 'the job ended before --kill compute:0@1h'
}

etcd_replaces_memcached() {
    local run
    fake memcached 'exit 64'
    for run in 1 2; do
        RDMX_ETCD=127.0.0.1:1 RDMX_MEMCACHED=/elsewhere expect_status 0 "${launch[@]}" -- sh -c '
            test -z "$RDMX_MEMCACHED" -a -n "$RDMX_ETCD" && echo "$RDMX_JOB" >"job.$0"' "$run"
    done
    [[ $(<job.1) != "$(<job.2)" ]] || fail "two launches share a job"
    expect_nothing_left
}

long_tmpdir_still_works() {
    local long
    long=$TMPDIR/$(printf '%0120d' 0)
    mkdir "$long"
    TMPDIR=$long expect_status 0 "${launch[@]}" -- sh -c 'test -S "$RDMX_MEMCACHED"'
}

failure_to_start_is_explained() {
    expect_status 127 "${launch[@]}" -- ./absent
    expect_line err 'cannot run ./absent: No such file'
    ln -s /bin/true here
    expect_status 127 "${launch[@]}" -- here
    expect_line err 'cannot run here: .*; try ./here$'
    expect_status 1 env PATH=/absent "$(command -v rdmx)" launch --memory-nodes 0 -- /bin/true
    expect_line err 'cannot run memcached: .*apt-get install memcached'
    TMPDIR=$TMPDIR/absent expect_status 1 "${launch[@]}" -- true
    expect_line err 'cannot make a folder in .*set TMPDIR'
    fake memcached 'exit 64'
    expect_status 1 "${launch[@]}" -- true
    expect_line err 'memcached exited with status 64 before it was ready'
    expect_nothing_left
}

small_limits_suffice_or_are_named() {
    expect_status 0 prlimit --stack=131072 "${launch[@]}" -- true
    fake memcached 'exit 71'
    expect_status 1 prlimit --nofile=256 "${launch[@]}" -- true
    expect_line err 'memcached needs 258 open files, and the hard limit is 256; raise ulimit -n'
}

bad_usage_is_refused() {
    local arguments
    for arguments in '' '--compute-nodes 0 true' '--memory-nodes -1 true' '--memory-nodes 4097 true' \
        '--compute-nodes 2x true' '--size 0 true' '--size 1.5G true' '--size 8Q true' \
        '--size 17179869184T true' '--on-chip K true' '--size' '--nodes 2 true' \
        '--size 4K true' '--kill compute:1@1 true' '--kill memory@1 true' '--kill disk:0@1 true' \
        '--kill memory:0 true' '--add memory:1@1 true' '--add memory@soon true' \
        '--add memory@2 --kill memory:1@1 true' '--replicas 0 true' '--replicas 2 true' \
        '--memory-nodes 4 --replicas 4 true'; do
        # shellcheck disable=SC2086 # several words
        expect_status 2 rdmx launch $arguments
        expect_line err '^rdmx launch: .*\(see --help\)$'
    done
    expect_status 0 "${launch[@]}" --size 1GiB --on-chip 64k true
    expect_nothing_left
}

"$1"
