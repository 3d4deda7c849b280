#!/usr/bin/env bash
# What rdmx-ycsb makes of a store that misbehaves, which is faulty_store.c.
# shellcheck source=tests/ycsb/rig.sh
. "$(dirname "$0")/rig.sh"

# caught LETTER FAULT MESSAGE ARG...
caught() {
    faulty 1 "$1" "$2" "${@:4}"
    expect_line err "^rdmx-ycsb: user[0-9]+: .*$3"
    expect "$(metric VERIFY Return=UNEXPECTED_STATE) > 0 && $(metric VERIFY Return=OK) > 0"
}

wrong_values_are_caught() {
    faulty 0 a none --depth 8
    expect_clean 2000
    caught c flipped 'field9 holds bytes that were never written'
    caught c foreign 'field0 holds bytes that were never written'
    caught c uncopied 'never written'
    caught c uncopied 'never written' -p readallfields=false
    caught a torn 'never written' --depth 8
    caught a dropped 'is stale' --depth 8
    caught a dropped 'is stale' -p fieldlength=8
    caught a lagging 'is stale' -p fieldcount=1
    faulty 1 c lost
    expect_line err 'user7: not found'
    expect "$(metric READ Return=NOT_FOUND) == $(metric READ-FAILED Operations)"
    printf 'INSERT %s\n' {0..19} 3 >load
    printf 'READ %s\n' 99 7 >reads
    faulty 0 c none --load-trace load --run-trace reads
    faulty 1 c lost --load-trace load --run-trace reads
    expect_line err '7: not found'
    faulty 1 c lost --run-trace reads
    expect "$(metric READ Return=NOT_FOUND) == 1 && $(metric READ Return=UNEXPECTED_STATE) == 1"
}

wrong_scans_are_caught() {
    faulty 0 e none --depth 8 -p fieldlengthdistribution=uniform
    expect_clean 2000
    expect "$(metric SCAN RecordsPerOp) > 10"
    # No CPU checks a record of 1 MB in 2 us, so this shows where a scan's checks are counted.
    faulty 0 e none -p fieldlength=100000 -p operationcount=10 -p insertproportion=0
    expect "$(metric VERIFY 'MinLatency(us)') > 2"
    caught e flipped 'never written'
    caught e repeated 'out of order'
    caught e skipped 'left it out'
    caught e short 'left it out'
    caught e overlong 'went on to it'
    caught e truncated '999 bytes, not 1000'
    caught e skipped 'left it out' -p keys=string -p zeropadding=4
    caught e repeated 'out of order' -p keys=string -p zeropadding=4
}

wrong_deletes_and_lengths_are_caught() {
    local deletes=(-p deleteproportion=0.05 -p updateproportion=0 -p operationcount=300)
    local resizes=(-p resizeonupdate=true -p fieldlengthdistribution=uniform)
    faulty 0 c none "${deletes[@]}" --depth 4
    caught c undeleted 'found, although it had been deleted' "${deletes[@]}"
    faulty 1 c greedy "${deletes[@]}"
    expect_line err 'user19: not found'
    faulty 1 e greedy "${deletes[@]}" -p insertproportion=0
    expect_line err 'user19: a scan left it out'
    faulty 1 c none -p deleteproportion=1
    expect_line err 'has deleted all its records; raise recordcount'
    expect "$(metric DELETE Return=OK) == 20"
    faulty 0 a none "${resizes[@]}" --depth 4
    expect_clean 2000
    caught a shortened 'never written' "${resizes[@]}"
}

changes_in_doubt_are_settled() {
    local fault job=(--memory-nodes 2 --replicas 2)
    for fault in made unmade; do
        faulty 0 f "$fault" "${job[@]}" --json report.json
        expect_clean 2000
        expect_report '.load.metrics.REPLICAS.Settled == 1 and .run.metrics.REPLICAS.Settled > 20'
        faulty 0 c "$fault" "${job[@]}" -p readproportion=0 -p deleteproportion=1 -p operationcount=20
        expect "$(metric DELETE Return=OK) == 20 && $(metric VERIFY Return=OK) == 20"
        expect "$(metric REPLICAS Settled) == 1"
    done
    faulty 1 c unsettled "${job[@]}" -p operationtimeout=0.5
    expect_line err 'the change is in doubt'
    faulty 1 c made
    expect_line err 'the change is in doubt'
}

a_wait_for_nothing_times_out() {
    local depth
    for depth in 1 4; do
        faulty 1 c unsignalled -p operationtimeout=0.5 --depth "$depth"
        expect_line err 'no request completed in 0.5 s'
    done
}

"$1"
