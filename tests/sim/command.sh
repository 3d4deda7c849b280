#!/bin/sh
# usage: command.sh SIMULATOR FAULT_TESTS PROCESS_TESTS ORDER_TESTS CONTENTION_TEST
# The simulator as a command: its status, its messages, its files and what it leaves behind.
# shellcheck disable=SC2016 # the simulated shells expand their own variables
set -eu

sim=$1 faults=$2 processes=$3 order=$4 contention=$5
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/tmp"
export TMPDIR="$work/tmp"

fail() {
    cat "$work/out"
    echo "FAILED: $*" >&2
    exit 1
}

# expect STATUS PATTERN ARGUMENT...
expect() {
    status=$1 pattern=$2
    shift 2
    got=0
    "$sim" "$@" >"$work/out" 2>&1 || got=$?
    [ "$got" = "$status" ] || fail "status $got, not $status, from $*"
    [ -z "$pattern" ] || printed "$pattern"
}

printed() {
    grep -Eq -- "$1" "$work/out" || fail "nothing matches '$1'"
}

eventually() {
    for _ in $(seq 1500); do
        "$@" && return
        sleep 0.02
    done
    fail "never true: $*"
}

is_clean() { [ -z "$(ls -A "$TMPDIR")" ]; }

echo "the command's status is passed on"
expect 7 '' -- sh -c 'exit 7'
expect 143 '' -- sh -c 'kill $$'
expect 127 'cannot run no-such-program' -- no-such-program

echo "bad usage is explained"
expect 0 '^Usage: rdmx sim' --help
expect 2 'no command'
expect 2 'unknown option --fast' --fast true
expect 2 '--summary takes no value' --summary=x true
expect 2 'unknown option -x' --summary -xy true
expect 2 'power of two' --mtu 1500 true
expect 2 'takes a number' --strict -1 true
expect 2 'cannot write' --trace "$work/missing/trace" true
expect 2 'only in a command' --control 'counters self'
expect 2 'no such port' -- "$sim" --control 'port mlx5_0:2 down'
expect 2 'no living process' -- "$sim" --control 'kill 1 0'

echo "options shape the devices"
expect 0 'PORT_DOWN' --devices 2 --ports 2 --link roce --mtu 1024 -- \
    sh -c '"$0" --control "port mlx5_1:2 down" && ibv_devinfo -v -d mlx5_1' "$sim"
printed 'active_mtu:.*1024'
printed '::ffff:192\.0\.2\.4, RoCE v2'

echo "a violation shows its rule and its WQE"
expect 3 'violation: .* RC QP 0x[0-9a-f]+: an atomic.s address must be a multiple' \
    --trace "$work/trace" --summary --summary-json "$work/json" -- "$faults" 'a_misaligned*'
printed '^ +FAA index=1 ds=4 bytes=8 remote=0x[0-9a-f]+4 rkey='
printed '^ +000: 00000112 '
printed 'round_trips'
grep -q 'READ .* bytes=512 .* SUCCESS$' "$work/trace" || fail "the trace lacks the READ"
grep -q '"operations":1,.*"errors":2,"violations":1}$' "$work/json" || fail "$(cat "$work/json")"

echo "a violation fails a command that succeeded, unless it is allowed"
expect 0 'violation: ' --allow-violations -- "$faults" 'a_misaligned*'
expect 7 'violation: ' -- sh -c '"$0" "a_misaligned*"; exit 7' "$faults"
expect 0 'expected violation: ' -- "$faults" 'an_expected*'

echo "what a peer did is no violation, and hides none"
expect 0 'the peer has closed the region' -- "$faults" 'a_revoked*'
printed 'further remarks are not printed'
expect 0 'ran out of retries' -- "$processes" 'a_stopped_peer*'
expect 3 'violation: ' -- sh -c '"$0" "a_revoked*" && "$0" "a_misaligned*"' "$faults"

echo "a refusal names its cause"
expect 3 "ibv_alloc_dm: the device's memory is used up; --on-chip" -- "$faults" 'device_memory*'
printed 'ibv_alloc_dm: .* alignment is above'
expect 0 '^unlimited$' -- sh -c 'ulimit -l'
expect 0 'opened before a fork' -- "$processes" 'a_forked_child_cannot_use*'

echo "closed standard descriptors are closed for the command, and no file takes their output"
got=0
"$sim" --trace "$work/trace" -- sh -c '[ ! -e /proc/$$/fd/0 ] && [ ! -e /proc/$$/fd/1 ] &&
    [ ! -e /proc/$$/fd/2 ] && "$0" "a_misaligned*"' "$faults" <&- >&- 2>&- || got=$?
[ "$got" = 3 ] || fail "status $got with closed descriptors"
! grep violation "$work/trace" || fail "a report went into the trace"

echo "latency is added to every round trip"
expect 0 '' --latency 1000 --trace "$work/trace" -- "$order" read_passes_write
awk 'NR % 2 { if (NR > 1 && $1 - last < 0.000999) exit 1; last = $1 }' "$work/trace" ||
    fail "a round trip took less than the latency"

echo "a seed fixes the choices"
for seed in 1 2 3 4 5 6; do
    for _ in 1 2; do
        expect 0 'seen' --strict "$seed" -- env EXPECT_REORDERING=1 "$order" write_passes_read
        echo "$seed $(grep 'seen in' "$work/out")"
    done
done | uniq >"$work/rounds"
[ "$(wc -l <"$work/rounds")" = 6 ] || fail "one seed gave two results: $(cat "$work/rounds")"
[ "$(cut -d' ' -f2- "$work/rounds" | sort -u | wc -l)" -gt 1 ] || fail "all seeds gave one result"

echo "an orphan is adopted, which Yama requires, and served"
expect 0 'PORT_ACTIVE' -- sh -c '
    (sh -c "until grep -q \"^PPid:.$RDMX_SIM_PID\$\" /proc/\$\$/status; do sleep 0.01; done
            ibv_devinfo" &) | cat'

echo "the folder is private"
expect 0 '^700$' -- sh -c 'stat -c %a "$RDMX_SIM_DIR"'
is_clean || fail "a folder was left"

echo "an interrupt ends the command and programs that hold a device"
expect 130 'killed, because' -- env --default-signal=INT sh -c '
    ibv_asyncwatch >/dev/null &
    echo $! >"$0"
    until "$1" --control "counters $!" 2>/dev/null; do sleep 0.02; done
    kill -INT "$RDMX_SIM_PID"
    wait' "$work/pid" "$sim"
eventually sh -c '! grep -qs "^State:.[RS]" "/proc/$(cat "$0")/status"' "$work/pid"
is_clean || fail "an interrupt left a folder"

echo "SIGTERM ends a run whose atomics contend"
for options in '' '--strict 1' '--strict 1 --real-time'; do
    got=0
    # shellcheck disable=SC2086 # several words
    timeout -s KILL 60 "$sim" $options -- "$contention" >"$work/out" 2>&1 || got=$?
    [ "$got" = 143 ] || fail "status $got, not 143, with '$options'"
done

echo "even a process's first request has its call site, which is not in a library's header"
expect 143 'the FAA at [^ ]* add_many_times' --strict 1 -- "$contention"
! grep 'unknown place' "$work/out" || fail "a request lost its call site"

echo "a limit on the size of files is named"
for options in '' '--strict 1'; do
    # shellcheck disable=SC2086 # several words
    (ulimit -f 100 && expect 1 'memory of mlx5_0.*ulimit -f' $options -- true)
    eventually is_clean
done

echo "a strict run that never used the NIC says so"
expect 0 'no request reached the simulated NIC' --strict 1 -- true
expect 0 '' --strict 1 -- env EXPECT_REORDERING=1 "$order" write_passes_read
! grep 'no request reached' "$work/out" || fail "requests were overlooked"

echo "even SIGKILL leaves no files"
expect 137 '' -- sh -c 'kill -KILL "$RDMX_SIM_PID"'
eventually is_clean
