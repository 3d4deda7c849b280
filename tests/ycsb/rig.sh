# shellcheck shell=bash
# What the tests of whole runs share. Their arguments are a test's name and the loadable stores' folder.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

modules=$2
wrapper=()

# ycsb STATUS LETTER ARG...: runs that workload, checking its data.
ycsb() {
    expect_status "$1" "${wrapper[@]}" rdmx-ycsb -P "$checkout/bench/ycsb/workloads/workload$2" \
        -p dataintegrity=true "${@:3}"
}

# faulty STATUS LETTER FAULT ARG...
faulty() {
    ycsb "$1" "$2" --store "$modules/faulty-store.so" -p "fault=$3" -p insertorder=ordered \
        -p recordcount=20 -p operationcount=2000 -p requestdistribution=uniform "${@:4}"
}

# metric SECTION NAME: 0 if there is no such line.
metric() {
    awk -F', ' -v section="[$1]" -v name="$2" \
        '$1 == section && $2 == name { value = $3 } END { print value + 0 }' "$scratch/out"
}

expect() {
    awk "BEGIN { exit !($1) }" || fail "not true: $1"
}

# expect_clean OPERATIONS: that many were done, each succeeded, and each read was checked.
expect_clean() {
    local op sum=0
    for op in READ UPDATE INSERT SCAN DELETE; do
        sum=$((sum + $(metric "$op" Return=OK)))
    done
    expect "$sum - $(metric READ-MODIFY-WRITE Operations) == $1"
    expect "$(metric VERIFY Return=OK) == $(metric READ Operations) + $(metric SCAN Operations)"
    ! grep -E 'FAILED|Return=[^O]' "$scratch/out" || fail "some operations failed"
    ! grep warning "$scratch/err" || fail "there were warnings"
}

# expect_used MASKED-ATOMICS ON-CHIP-MEMORY
expect_used() {
    expect_line out "^\[RDMA\], MaskedAtomics, $1$"
    expect_line out "^\[RDMA\], OnChipMemory, $2$"
}

# expect_report FILTER: of report.json.
expect_report() {
    jq -e "$1" report.json >/dev/null || fail "not true: $1, of $(cat report.json)"
}
