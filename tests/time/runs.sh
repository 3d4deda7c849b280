#!/usr/bin/env bash
# Usage: runs.sh TEST [RUNS]
# Whole runs of rdmx sim in virtual time. The build's bin, bench and tests/bin are on PATH.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

runs=${2:-2}
export RDMX_DEVICE=mlx5_0

# replays SEED CMD...: its trace is the same on every run, and another with the next seed.
replays() {
    expect_status 0 rdmx sim --strict "$1" --trace first -- "${@:2}"
    [[ -s first ]] || fail "no request was traced"
    ! grep 'likely\|not replay' "$scratch/err" || fail "a correct program is suspected"
    for ((run = 1; run < runs; run++)); do
        expect_status 0 rdmx sim --strict "$1" --trace again -- "${@:2}"
        cmp first again || fail "run $run differs"
    done
    expect_status 0 rdmx sim --strict $(($1 + 1)) --trace again -- "${@:2}"
    ! cmp -s first again || fail "two seeds gave one run"
    echo "$runs runs of $(wc -l <first) requests were alike"
}

both_stores_replay() {
    for store in hash btree; do
        replays 3 rdmx-ycsb -P "$checkout/bench/ycsb/workloads/workloada" --store "$store" \
            --memory-nodes 2 --compute-nodes 4 -threads 4 -p dataintegrity=true -p recordcount=50 \
            -p operationcount=400 -p fieldcount=2
    done
}

pingpong_replays() {
    replays 11 "$checkout/tests/sim/pair.sh" ibv_rc_pingpong -c -n 200
}

chance_follows_the_seed() {
    rdmx sim --strict 1 -- test-time-oddities print n >first 2>"$scratch/err"
    ! grep 'no PID namespace' "$scratch/err" || exit 77
    rdmx sim --strict 1 -- test-time-oddities print y | cmp - first ||
        fail "the way of its output changed the run"
    rdmx sim --strict 2 -- test-time-oddities print n >second
    for field in 1 3 7 9; do
        [[ $(cut -d' ' -f$field first) != "$(cut -d' ' -f$field second)" ]] ||
            fail "two seeds agree in field $field of $(cat first)"
    done
}

gdb_changes_nothing() {
    local race=("$(command -v races)" versions corrected)
    expect_status 0 rdmx sim --strict 5 --trace first -- "${race[@]}"
    expect_status 0 rdmx sim --strict 5 --trace again -- gdb -batch -ex 'tbreak run' -ex run \
        -ex 'shell sleep 0.2' -ex continue --args "${race[@]}"
    expect_line out '^Temporary breakpoint [0-9.]+, run'
    cmp first again || fail "the run differs under gdb"

    expect_status 0 rdmx sim --strict 5 -- gdb -batch -ex run --args test-time-oddities crash
    expect_line out 'signal SIGSEGV.* main'
    [[ $(uname -m) != x86_64 ]] || expect_line out '^240[0-9]{10} cycles'
    expect_status 0 rdmx sim --strict 3 -- gdb -batch -ex run --args races versions wrong
    expect_line err 'likely culprits'
}

explain_finds_a_version_check() {
    local job=(rdmx launch --size 16M -- test-time-store) source=$checkout/tests/time/store.c
    expect_status 0 rdmx sim --strict 1 -- "${job[@]}" corrected
    expect_line err 'a READ was torn'
    ! grep likely "$scratch/err" || fail "the corrected form is suspected"
    expect_status 1 rdmx sim --strict 1 --explain -- "${job[@]}" wrong
    expect_line err 'likely culprits'
    expect_line err 'fails because .* a READ was torn by a WRITE'
    expect_line err "^    at .*store.c:$(sed -n /rdmx_worker_read/= "$source") get"
    expect_line err "^    at .*store.c:$(sed -n /rdmx_worker_write/= "$source") put"
    expect_line err '^    old: bytes [0-9]'
}

explain_needs_a_fresh_start() {
    expect_status 1 rdmx sim --strict 3 --explain -- sh -c 'mkdir made && races versions wrong'
    expect_line err 'a second run was not like the first'
    echo wrong >form
    expect_status 123 rdmx sim --strict 3 --explain -- xargs races versions <form
    expect_line err 'fails because'
}

a_failure_prints_its_replay() {
    expect_status 1 rdmx sim --strict 9 -- races fence wrong
    cp "$scratch/out" first
    expect_status 1 env -u RDMX_DEVICE bash -c "$(tail -n 1 "$scratch/err")"
    cmp first "$scratch/out" || fail "the printed command gave another run"
    expect_status 1 env -i "PATH=$PATH" rdmx sim --strict 9 -- sh -c 'RDMX_DEVICE=mlx5_0 races fence wrong'
    expect_line err '^    rdmx sim --strict 9 -- sh'
}

faults_come_on_time() {
    # shellcheck disable=SC2016 # the simulated shell expands it
    expect_status 137 rdmx sim --strict 1 --at '90s port mlx5_0:1 down' --at '1000s..2000s kill any 0' \
        -- sh -c 'exec ibv_asyncwatch'
    expect_line err 'at 90.000000000 s: port mlx5_0:1 down$'
    expect_line err 'at 1[0-9]{3}\.[0-9]+ s: kill any 0$'
    expect_line out 'PORT_ERR'
    expect_status 2 rdmx sim --at '5 kill any 0' -- true
    expect_line err 'a time is a number and ns, us, ms or s'
    expect_status 2 rdmx sim --at '5s explode' -- true
    expect_line err 'the requests are'
    expect_status 2 rdmx sim --at '5s port mlx5_7:1 down' -- true
    expect_status 0 rdmx sim --at '500s fatal mlx5_0' -- true
    expect_line err 'ended before 1 of the requests'
}

what_cannot_be_scheduled_is_told() {
    expect_status 0 rdmx sim --strict 1 -- test-time-static sleep
    expect_line err 'linked statically.* goes on in real time'
    expect_status 2 rdmx sim --model cx5 -- test-time-static sleep
    expect_line err 'nothing can be predicted'
    expect_status 0 rdmx sim --strict 1 -- test-time-oddities count
    expect_line err 'without a call, at oddities.c:[0-9]+ main.* goes on in real time'
    expect_status 1 rdmx sim --strict 1 --explain -- test-time-oddities deadlock
    expect_line err 'thread [0-9]+: for a lock'
}

a_thread_sanitizer_gets_real_time() {
    cc -fsanitize=thread -pthread "$checkout/tests/time/oddities.c" -o sanitized || exit 77
    expect_status 0 rdmx sim --strict 1 -- ./sanitized print n
    expect_line err 'ThreadSanitizer .* goes on in real time'
}

a_spin_that_counts_in_memory_is_told() {
    [[ $(uname -m) == x86_64 ]] || exit 77 # elsewhere the count passes through a register
    expect_status 0 rdmx sim --strict 1 -- test-time-oddities tally
    expect_line err 'changes a variable as it spins.* may not replay'
    expect_status 0 rdmx sim --strict 1 -- test-time-oddities hand-over spin
    ! grep 'may not replay' "$scratch/err" || fail "a plain spin is suspected"
}

a_server_outside_is_waited_for() {
    local port
    MEMCACHED_PORT_FILENAME=$PWD/port memcached -u "$(id -un)" -t1 -U0 -l 127.0.0.1 -p -1 &
    # shellcheck disable=SC2064 # now, while the number is known
    trap "kill $!; rm -rf '$scratch'" EXIT
    await test -s port
    port=$(sed -n 's/^TCP INET: //p' port)
    # shellcheck disable=SC2016 # the simulated shell expands it
    expect_status 0 rdmx sim --strict 1 -- bash -c \
        'exec 3<>"/dev/tcp/127.0.0.1/$0"; echo version >&3; read -rt 60 line <&3; echo "$line"' "$port"
    expect_line out '^VERSION'
    expect_line err "port $port, which is outside the job, so this run may not replay"
}

the_model_is_near_the_published_figures() {
    "$checkout/bench/model/accuracy" "$(dirname "$(command -v rdmx)")/../libexec/rdmx/rdmx-sim" \
        "$(command -v bench-model)" 150
}

# rate MEMORY CLIENTS PATTERN: thousands of locks a second.
rate() {
    rdmx sim --model cx5 -- bench-model none lock "$1" one 8 "$2" 1 "$3" 1000 2>"$scratch/err" |
        tee "$scratch/out" |
        awk '{ printf "%d", $1 * 1000 }'
}

spinning_collapses_and_can_be_cured() {
    local few many cured on_chip
    few=$(rate host 2 spin) cured=$(rate host 64 back-off) on_chip=$(rate chip 64 spin)
    many=$(rate host 64 spin)
    echo "2 clients: $few; 64: $many; with back-off: $cured; on chip: $on_chip"
    ((many * 4 < few && cured > many * 3 && on_chip > many * 2)) || fail "no collapse, or no cure"
    expect_line err 'are modelled \(cx5\)'
    expect_line err 'Bottleneck .*the word at 0 in host region'
}

a_full_qp_is_named_unless_something_else_fills_it() {
    local load=(rdmx sim --model cx5 -- bench-model warm)
    expect_status 0 "${load[@]}" read host many 8 1 8 window
    expect_line err 'Bottleneck +round trips'
    expect_status 0 "${load[@]}" read host many 8 1 32 window
    expect_line err 'Bottleneck .*the limit on READs and atomics'
    expect_line err 'it allows 16 .*use more QPs'
    expect_status 0 "${load[@]}" cas host one 8 1 32 window
    expect_line err 'Bottleneck .*the word at 0'
}

handing_over_through_memory_takes_little() {
    for way in yield clock spin; do
        expect_status 0 rdmx sim --model cx5 -- test-time-oddities hand-over "$way"
        (($(<"$scratch/out") < 600)) || fail "300 round trips by $way took too long"
    done
}

perftest_shows_the_models_latency() {
    local pair=$checkout/tests/sim/pair.sh
    printf '\xef\xbb\xbf# slow\r\n  round_trip_ns = 10000 ; more\r\n' >slow.ini
    expect_status 0 rdmx sim --model cx5 -- "$pair" ib_read_lat -F -n 200
    expect_line out '^ 2 +200 +2\.[23][0-9] '
    expect_status 0 rdmx sim --model slow.ini -- "$pair" ib_write_lat -F -n 200
    expect_line out '^ 2 +200 +5\.[0-9]+ '
}

a_bad_profile_is_refused() {
    local -A causes=(['round_trip = 5']='1: there is no key' ['link_gbps = 0']='from 0.001 to'
        [$'\ndoorbell_ns = 1,5']='2: doorbell_ns takes a plain number' ['# nothing']='sets no key' [words]='expected key = value'
        [$'crowding=1\ncrowding=2']='already set on line 1')
    for text in "${!causes[@]}"; do
        echo "$text" >bad.ini
        expect_status 2 rdmx sim --model bad.ini -- true
        expect_line err "${causes[$text]}"
    done
    expect_status 2 rdmx sim --model cx7 -- true
    expect_line err 'takes cx5, cx6 or a profile'
}

measured_cpu_time_counts() {
    local load=(bench-model warm read host many 8 1 1 window)
    expect_status 0 rdmx sim --model cx5 -- "${load[@]}"
    cp "$scratch/out" free
    expect_status 0 rdmx sim --model cx5 --cpu measured -- "${load[@]}"
    awk -v free="$(<free)" '{ exit !($1 > 0 && $1 < free) }' "$scratch/out" ||
        fail "the program's own code took no time"
}

"$1"
