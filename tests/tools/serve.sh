#!/usr/bin/env bash
# Tests of rdmx serve. $2 is the job's program. The shell that rdmx launch starts lends its memcached.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

[[ ${RDMX_JOB-} == launch ]] || {
    rdmx launch --memory-nodes 0 -- "$0" "$@"
    exit
}
counter=$2

start_server() {
    rdmx serve --size 1M "$@" 2>"$scratch/server" &
    server=$!
}

ends_with_its_job() {
    start_server --on-chip 4K
    expect_status 0 "$counter"
    expect_status 0 wait "$server"
    expect_line server "offering 1 MiB and 4 KiB on-chip through $RDMX_DEVICE; waiting for the job"
    expect_line server "serving as memory node 0 of the job 'launch'"
}

# A counter that was not cleared would reach 2000.
keep_serves_each_job_cleared_memory() {
    local job
    start_server --keep --on-chip 0
    for job in 1 2 3; do
        await offered "$job"
        expect_status 0 "$counter"
        expect_text out '1 nodes counted to 1000'
    done
    kill "$server"
    expect_status 143 wait "$server"
    expect_line server ' and 0 B on-chip'
}

offered() {
    (($(grep -c offering "$scratch/server") >= $1))
}

failures_are_explained() {
    RDMX_TIMEOUT=1 expect_status 1 rdmx serve --size 1M
    expect_line err 'compute'
    expect_status 2 env -u RDMX_MEMCACHED rdmx serve --size 1M
    expect_line err 'RDMX_MEMCACHED'
    RDMX_MEMCACHED=$scratch/absent RDMX_TIMEOUT=1 expect_status 1 rdmx serve --keep --size 1M
    expect_line err "$scratch/absent"
    expect_status 2 rdmx serve --size 100
    expect_line err 'over 4 KiB'
}

# The node itself fits in the limit, and its job does not. A soft limit it raises.
too_few_descriptors_are_named() {
    local rank
    export RDMX_COMPUTE_NODES=12
    prlimit --nofile=20: rdmx serve --size 1M 2>"$scratch/server" &
    for rank in {1..11}; do
        RDMX_RANK=$rank "$counter" >/dev/null &
    done
    expect_status 0 "$counter"
    wait

    export RDMX_JOB=second
    for rank in {0..11}; do
        RDMX_RANK=$rank "$counter" &>/dev/null &
    done
    await blames_its_limit
}

blames_its_limit() {
    RDMX_TIMEOUT=1 expect_status 1 prlimit --nofile=20 rdmx serve --size 1M
    grep -q '^rdmx serve: this node cannot accept.*ulimit -n' "$scratch/err"
}

inherited_rank_is_ignored_or_named() {
    local shell pair=(rdmx launch --size 1M --compute-nodes 2 --)
    for shell in SLURM_STEP_ID=4294967290 'SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=1'; do
        # shellcheck disable=SC2086 # several words
        expect_status 0 "${pair[@]}" env -u RDMX_RANK SLURM_PROCID=0 $shell "$counter"
    done
    OMPI_COMM_WORLD_RANK=1 expect_status 0 "${pair[@]}" "$counter"
    expect_status 1 "${pair[@]}" env -u RDMX_RANK PMI_RANK=0 "$counter"
    expect_line err 'PMI_RANK=0, so unset'
}

death_is_seen_despite_a_child_and_blamed_once() {
    RDMX_FAILURE_TIMEOUT=never expect_status 137 \
        rdmx launch --size 1M --compute-nodes 2 --keep-going -- "$counter"
    expect_text out seen
    (($(wc -l <"$scratch/err") == 1)) || fail "another node got some of the blame"
}

launch_adds_a_memory_node() {
    # shellcheck disable=SC2016 # the node's own shell expands these
    expect_status 0 rdmx launch --memory-nodes 0 --size 1M --add memory@50ms -- sh -c '
        until grep -q added "$0"; do sleep 0.05; done
        pid=$(sed "s/.*process \([0-9]*\).*/\1/" "$0")
        until grep -qa serve "/proc/$pid/cmdline"; do sleep 0.05; done
        tr "\0" "\n" <"/proc/$pid/environ"' "$scratch/err"
    expect_line out '^RDMX_JOB=launch$'
    ! grep RDMX_RANK "$scratch/out" || fail "the added node was given a rank"
}

# replace ROLE ORDER FIRST SECOND [OPTION...]: the launcher does FIRST and then SECOND, and the words of
# ORDER appear in that order. A host that is too slow for the schedule gets a slower one.
replace() {
    local ms words
    for ms in 400 2000 10000; do
        RDMX_TIMEOUT=20 rdmx launch --size 1M "${@:5}" "$3@${ms}ms" "$4@$((2 * ms))ms" -- \
            "$counter" "$1" >"$scratch/out" 2>"$scratch/err" && echo succeeded >>"$scratch/out"
        words=$(grep -oE "${2// /|}" "$scratch/err" | xargs)
        [[ $words != "$2"* ]] || break
    done
}

each_node_says_what_it_holds() {
    local rank servers=()
    export RDMX_MEMORY_NODES=3 RDMX_REPLICAS=2
    for rank in 0 1 2; do
        RDMX_RANK=$rank rdmx serve --size 1M 2>"$rank" &
        servers+=($!)
    done
    expect_status 0 "$counter" leave
    expect_status 0 wait "${servers[@]}"
    expect_line work/0 'holding the primary copy of group 0$'
    expect_line work/1 'holding a backup copy of group 0$'
    expect_line work/2 'waiting as a spare$'
}

job_moves_to_an_added_memory_node() {
    replace memory 'joined added grown killed' --add=memory --kill=memory:0 --keep-going
    expect_text out 'node 1 serves and coordinates' succeeded
}

added_compute_node_takes_the_place_of_a_killed_one() {
    replace compute 'joined killed added' --kill=compute:1 --add=compute --compute-nodes 2
    sort -o "$scratch/out" "$scratch/out"
    expect_text out 'rank '{0,1}' counts 3' succeeded
}

# The founder finds its rank free although the added nodes came long before.
added_nodes_wait_for_a_slow_founder() {
    # shellcheck disable=SC2016 # the node's own shell expands these
    RDMX_LATE=1 expect_status 0 rdmx launch --size 1M --add compute@0,memory@0 -- sh -c '
        if [ -n "$RDMX_RANK" ]; then sleep 1; fi
        exec "$0" wait' "$counter"
    sort -o "$scratch/out" "$scratch/out"
    expect_text out 'added: rank 1' 'founder: rank 0'
}

a_kill_before_the_job_has_formed_is_told() {
    expect_status 0 timeout 20 rdmx launch --size 1M --kill compute:0@0 -- sleep 60
    expect_line err 'before the job had formed'
}

launch_adds_no_node_to_a_job_that_has_ended() {
    expect_status 0 timeout 20 rdmx launch --size 1M --add compute@1h -- "$counter"
    expect_line err 'the job ended before --add compute@1h'
}

launch_names_a_failed_memory_node() {
    expect_status 1 rdmx launch --size 1M --on-chip 1T -- sleep 300
    expect_line err '^rdmx serve: .*on-chip'
    expect_line err '^rdmx launch: memory node 0 .* exited with status 1'
}

launch_ends_memory_nodes_that_nobody_joined() {
    expect_status 0 rdmx launch --memory-nodes 2 --size 1M -- true
    [[ ! -s $scratch/err ]] || fail "a good job is not silent"
}

"$1"
