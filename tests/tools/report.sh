#!/usr/bin/env bash
# Tests of rdmx itself, rdmx info and rdmx selftest.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

# expect_json FILTER: of the last output.
expect_json() {
    jq -e "$1" "$scratch/out" >/dev/null || fail "not true of the output: $1"
}

commands_have_help_and_refuse_bad_usage() {
    local command
    expect_status 0 rdmx --version
    expect_line out '^rdmx [0-9]+\.[0-9]+\.[0-9]+$'
    expect_status 2 rdmx
    expect_status 2 rdmx unknown
    for command in info selftest serve launch sim; do
        expect_status 0 rdmx --help
        expect_line out "^  $command "
        expect_status 0 rdmx "$command" --help
        expect_line out "^[Uu]sage: rdmx $command"
        expect_status 2 rdmx "$command" --unknown
    done
    expect_status 2 rdmx info operand
    expect_status 1 sh -c 'rdmx --help >/dev/full'
}

closed_output_fails_alone() {
    RDMX_DEVICE=shm expect_status 1 sh -c 'exec rdmx selftest >&-'
    expect_text err 'rdmx selftest: cannot write the output: Bad file descriptor'
    expect_status 1 sh -c 'exec rdmx serve --help >&-'
    expect_status 0 sh -c 'exec rdmx launch --memory-nodes 0 -- test ! -e /proc/self/fd/1 <&- >&-'
}

selftest_skips_what_the_device_lacks() {
    expect_status 0 rdmx sim --no-atomics -- rdmx selftest
    expect_line out 'skipped +CAS and FAA: the device has no atomics'
}

# Each time comes back within 5% or 1 ns, and the port's keys from the port.
calibration_finds_the_models_constants() {
    cat >given.ini <<END
tsc_mhz = 3100
doorbell_ns = 200
request_ns = 40
qp_request_ns = 90
qp_gather_ns = 50
nic_request_ns = 14
nic_gather_ns = 6
nic_atomic_ns = 35
crowding = 13
round_trip_ns = 2600
pcie_read_ns = 600
pcie_write_ns = 250
pcie_gbps = 60
host_read_ns = 0
host_write_ns = 80
host_cas_ns = 520
host_faa_ns = 250
chip_read_ns = 60
chip_write_ns = 0
chip_cas_ns = 180
chip_faa_ns = 75
END
    [[ $(uname -m) == x86_64 ]] || sed -i /tsc_mhz/d given.ini
    for backend in mlx5 verbs; do
        RDMX_BACKEND=$backend expect_status 0 rdmx sim --model given.ini --link roce --mtu 2048 -- \
            rdmx selftest --calibrate found.ini
        awk 'NR == FNR { found[$1] = $3; next }
            !($1 in found) || (found[$1] - $3) ^ 2 > ($3 > 20 ? $3 / 20 : 1) ^ 2 {
                print $0 ", but found " found[$1]; wrong = 1
            }
            END { exit wrong }' found.ini given.ini || fail "on $backend, those did not come back"
    done
    expect_line work/found.ini '^packet_bytes = 2048'
    expect_line work/found.ini '^header_bytes = 82'
    expect_line work/found.ini '^# .*model \(given.ini\), and not a NIC'
    expect_status 0 rdmx sim --model found.ini -- true
}

calibration_leaves_out_or_refuses() {
    expect_status 0 rdmx sim --model cx5 --no-atomics --on-chip 0 -- rdmx selftest --calibrate
    expect_line out '^host_read_ns = '
    expect_line out '^# host_cas_ns was not measured'
    ! grep -E '^(chip_|.*(atomic|cas|faa)_ns)' "$scratch/out" | grep -v '^#' ||
        fail "the device cannot have shown those"

    echo old >kept.ini
    RDMX_DEVICE=shm expect_status 1 rdmx selftest --calibrate kept.ini
    expect_line err 'shm, which has no NIC'
    expect_status 1 rdmx sim -- rdmx selftest --calibrate kept.ini
    expect_line err 'without --model'
    expect_status 1 rdmx sim --strict 1 -- rdmx selftest --calibrate=kept.ini
    expect_line err 'without --model'
    expect_status 1 rdmx sim --model cx5 --at '30ms fatal mlx5_0' -- \
        rdmx selftest --calibrate kept.ini
    expect_line err 'cannot time '
    [[ $(ls) == kept.ini && $(<kept.ini) == old ]] || fail "a failure left its mark"
    expect_status 2 rdmx selftest --calibrate one two
}

missing_simulator_is_explained() {
    mkdir bin
    cp "$(command -v rdmx)" bin
    expect_status 1 bin/rdmx sim -- true
    expect_line err 'cannot run the simulator, .*/libexec/rdmx/rdmx-sim'
}

simulated_memlock_is_named_for_the_region_that_passes_it() {
    expect_status 1 rdmx sim --memlock 64M -- rdmx launch --size 63M -- sleep 300
    expect_line err 'locked-memory limit.* 64 MiB.*ulimit -l'
}

rdma_cm_finds_every_simulated_port() {
    RDMX_CM=1 RDMX_DEVICE=mlx5_1:2 expect_status 0 rdmx sim --devices 2 --ports 2 -- rdmx info
    expect_line out 'by rdma_cm, at 192\.0\.2\.4'
}

info_shows_the_choice() {
    expect_status 0 rdmx info --json
    expect_json '.choice.device == env.RDMX_DEVICE and .choice.reason != "" and
        .choice.backend == (env.RDMX_BACKEND // .choice.backend)'
    case $RDMX_DEVICE in
    shm) expect_json '.capabilities.masked_atomics == "native" and .problems.huge_pages == null' ;;
    rxe0) expect_json '.capabilities.masked_atomics == "emulated" and .capabilities.dc == "absent"
        and .ports[0].link == "RoCE" and .software.simulator == false' ;;
    *) expect_json '.capabilities.dc == "native" and .ports[0].device == "mlx5_0" and
        .software.simulator and (.software.libmlx5 | test("libmlx5.so.1."))' ;;
    esac
    expect_status 0 rdmx info
    expect_line out "^  device +$RDMX_DEVICE\$"
    expect_line out '^  memory +[0-9.]+ [MGT]iB$'
}

unknown_device_fails_with_its_name() {
    RDMX_DEVICE='no"such' expect_status 1 rdmx info --json
    expect_json '.choice == {} and (.problems.device | contains("no\"such"))'
    RDMX_DEVICE=absent0 expect_status 1 rdmx selftest
    expect_line out '^  device .*absent0'
    expect_line err 'nothing was tested'
}

info_names_a_missing_memcached() {
    expect_status 0 rdmx info --json
    expect_json '.problems.memcached == null and (.host.memcached | endswith("/memcached"))'
    expect_status 0 env PATH=/absent "$(command -v rdmx)" info --json
    expect_json '.host.memcached == null and (.problems.memcached | test("apt-get install"))'
}

# These run as root in the guest, which is ours to change.
info_names_the_cures_for_limits() {
    [[ ${RDMX_VM_HOST-} ]] || exit 77
    expect_status 0 rdmx info --json
    expect_json '.problems | has("locked_memory") == false and (.huge_pages | test("nr_hugepages"))'

    expect_status 0 prlimit --memlock=1048576 setpriv --bounding-set -ipc_lock rdmx info --json
    expect_json '.host.locked_memory_limit_bytes == 1048576 and
        (.problems.locked_memory | test("only 1 MiB.*ulimit -l"))'

    expect_status 0 unshare --mount sh -c 'mount -t tmpfs none /proc/$$ &&
        mount -t tmpfs none /sys/fs/cgroup && mkdir -p /sys/fs/cgroup/pod/job &&
        echo 268435456 >/sys/fs/cgroup/pod/memory.max && echo max >/sys/fs/cgroup/pod/job/memory.max &&
        echo 0::/pod/job >/proc/$$/cgroup && exec rdmx info --json'
    expect_json '.problems.cgroup | test("256 MiB.*docker run --memory")'
}

selftest_passes() {
    expect_status 0 rdmx selftest
    expect_line out '^  kernel +[0-9]'
    if [[ $RDMX_DEVICE == rxe0 ]]; then
        expect_line out '^  ok +masked CAS and FAA: emulated$'
        expect_line out '^  skipped +DC: read and write: the device has no DC$'
        expect_line out '^[1-9][0-9] passed, 0 failed, [1-9] skipped on rxe0$'
    else
        expect_line out '^[1-9][0-9] passed, 0 failed, 0 skipped on shm$'
    fi
}

selftest_runs_both_back_ends_and_names_the_simulator() {
    expect_status 0 env -u RDMX_DEVICE -u RDMX_BACKEND rdmx sim -- rdmx selftest
    expect_line out '^back end mlx5:$'
    expect_line out '^back end verbs:$'
    expect_line out '^  firmware +[0-9]'
    expect_line out ' 0 failed, 0 skipped on mlx5_0, which is the simulator and not a NIC$'
}

# selftest_notices_wrong_results LIBRARY: which makes reads fall one byte short.
selftest_notices_wrong_results() {
    RDMX_DEVICE=shm LD_PRELOAD=$1 expect_status 1 rdmx selftest
    expect_line out '^  FAILED +read and write: byte [0-9]+ of the local memory is 0x.., and should'
    expect_line out '^  ok +CAS and FAA$'
}

"$@"
