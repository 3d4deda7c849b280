#!/usr/bin/env bash
# Usage: tests/network/run.sh BUILD [KERNEL [SECONDS]]
#
# Runs BUILD's test-network in two guests with Linux KERNEL (default 6.1). It goes through each kind
# of outage once, and again until SECONDS have passed. RDMX_TEST_SEED chooses the operations.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
. "$(dirname "$0")/../../scripts/lib/common.sh"

# in_guest BUILD SECONDS
in_guest() {
    export RDMX_DEVICE=rxe0 RDMX_MEMCACHED=$RDMX_VM_ADDR0:11211 RDMX_COMPUTE_NODES=3
    export RDMX_TIMEOUT=240
    if ((RDMX_VM_HOST == 0)); then
        memcached -u root -t 1 -l "$RDMX_VM_ADDR0" &
        "$1/bin/rdmx" serve --quiet --size 1M &
    fi
    "$1/tests/bin/test-network" "$2" || {
        dmesg | sed -n /rxe/p | tail >&2
        exit 1
    }
    ((RDMX_VM_HOST == 1)) || wait $!
}

case ${1-} in
-h | --help) print_help && exit ;;
--in-guest)
    in_guest "${@:2}"
    exit
    ;;
esac
[[ -x ${1-}/tests/bin/test-network ]] || usage_error "BUILD must have tests/bin/test-network"
[[ ${3-0} =~ ^(0|[1-9][0-9]{0,5})$ ]] || usage_error "SECONDS must be a number"
build=$(realpath "$1") seconds=${3-0}

# Inside the build, so that the guests see that even if it is under /tmp.
folder=$(mktemp -d "$build/network.XXXXXX")
remove_folder() { rm -rf "$folder"; }
at_exit remove_folder
cd "$folder"
"$root/scripts/rxe-vm" --hosts 2 --kernel "${2-6.1}" --cpus 1 --memory 512M \
    --timeout $((seconds + 600)) -- "$root/tests/network/run.sh" --in-guest "$build" "$seconds"
