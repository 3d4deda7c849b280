#!/usr/bin/env bash
# Usage: rxe-vm.sh TEST. Tests of scripts/rxe-vm; a boot is slow, so each one checks several things.
# shellcheck disable=SC2016 # commands in single quotes are for the guest's shell
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/check.sh"

vm=$checkout/scripts/rxe-vm

command_runs_as_if_here() {
    local awkward=('' 'two  words' "it's" '"$HOME" `x` \ & *' $'line\nend\n' --user)
    mkdir "a b,c'd"
    echo neighbour >beside
    cd "a b,c'd"
    RDMX_JOB="x'y z" OTHER=hidden expect_status 42 "$vm" --cpus 1 -- sh -c '
        printf "[%s]\n" "$@" "$RDMX_JOB" "${OTHER-unset}" "${PATH%:/usr/sbin:/sbin}" \
            "$PWD" "$(nproc)"
        cat ../beside /sys/class/net/lo/carrier
        echo kept >written
        touch ../beside 2>/dev/null && echo "wrote outside the folder"
        touch "/tmp/$0" "/dev/shm/$0"
        sleep 1000 &
        echo complaint >/dev/stderr
        exit 42' "${scratch##*/}.private" "${awkward[@]}"

    expect_text out "$(printf '[%s]\n' "${awkward[@]}" "x'y z" unset "$PATH" "$PWD" 1)" neighbour 1
    [[ $(tail -n 1 "$scratch/err") == complaint ]] || fail "standard error did not come through"
    [[ $(<written) == kept ]] || fail "the file written in the guest is lost"
    [[ ! -e /tmp/${scratch##*/}.private ]] || fail "the guest's /tmp is not its own"
}

user_has_no_privilege() {
    expect_status 0 "$vm" --user -- sh -ec '
        test "$(id -u)" != 0
        grep CapEff /proc/self/status
        cat /proc/sys/kernel/yama/ptrace_scope
        sleep 1000 &
        (: </proc/$!/mem) 2>/dev/null || echo "cannot attach"
        touch written
        ibv_devinfo -d rxe0 >/dev/null'
    expect_text out $'CapEff:\t0000000000000000' 1 "cannot attach"
    [[ -O written ]] || fail "the file written in the guest is not ours"
}

two_hosts_exchange_rdma() {
    expect_status 7 "$vm" --hosts 2 --cpus 1 --memory 512M -- sh -ec '
        tc qdisc add dev eth0 root netem delay 1ms
        if [ "$RDMX_VM_HOST" = 0 ]; then
            ib_atomic_lat -d rxe0 -x 1 -n 20 -F >server.log
            exit
        fi
        until ib_atomic_lat -d rxe0 -x 1 -n 20 -F "$RDMX_VM_ADDR0"; do sleep 0.2; done
        test -e server.log
        exit 7'
    expect_line out '^ *8 +20 '
}

overrunning_command_is_stopped() {
    expect_status 124 "$vm" --timeout 1 -- sleep 1000
    expect_line err 'sleep did not end in 1 s'
}

output_streams_and_interrupt_leaves_nothing() {
    local pid status=0
    mkdir tmp
    set -m # without job control, a background job would ignore SIGINT
    TMPDIR=$PWD/tmp "$vm" -- sh -c 'echo early; sleep 1000' >"$scratch/out" 2>"$scratch/err" &
    pid=$!
    # shellcheck disable=SC2064 # pid is local, so gone by the time of the trap
    trap "kill $pid 2>/dev/null || true; rm -rf ${scratch@Q}" EXIT
    await grep -qs early "$scratch/out"
    kill -INT "$pid"
    wait "$pid" || status=$?
    ((status == 130)) || fail "exit status $status, not 130"
    ! kill -0 -- "-$pid" 2>/dev/null || fail "processes are left"
    rmdir tmp || fail "files are left"
}

failure_to_start_is_reported() {
    fake qemu-system-x86_64 'echo "no such accelerator" >&2; exit 1'
    expect_status 125 "$vm" -- true
    expect_line err 'no such accelerator'
    expect_line err 'guest 0 could not start'
}

a_boot_that_hangs_is_tried_again() {
    cp -r "$checkout/scripts" .
    sed -i 's/boot_seconds=(40 /boot_seconds=(1 /' scripts/rxe-vm
    fake qemu-system-x86_64 "mkdir $scratch/hung 2>/dev/null && exec sleep 300
        exec $(command -v qemu-system-x86_64) \"\$@\""
    expect_status 0 scripts/rxe-vm --cpus 1 --memory 512M -- echo ran
    expect_text out ran
    expect_line err 'guest 0 did not start in 1 s; trying again'
}

bad_usage_is_refused() {
    expect_status 2 "$vm" --hosts 3 -- true
    expect_line err "takes 1 or 2, not '3'"
    expect_status 2 "$vm" --kernel
    expect_status 2 "$vm" --memory 8M -- true
    expect_status 2 "$vm" --fast -- true
    expect_status 2 "$vm" --
    expect_line err 'no command'
    expect_status 0 "$vm" --help
    expect_line out '^Usage: scripts/rxe-vm'
}

"$1"
