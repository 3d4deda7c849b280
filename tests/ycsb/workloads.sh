#!/usr/bin/env bash
# Workloads of every mix and shape, on the stores that come with rdmx-ycsb.
# shellcheck source=tests/ycsb/rig.sh
. "$(dirname "$0")/rig.sh"

core_workloads_pass_on_four_nodes() {
    local letter letters=(a b c d f)
    # B and C only mix A's operations otherwise, and in a guest each job takes seconds to start.
    [[ $RDMX_DEVICE != rxe* ]] || letters=(a d f)
    for letter in "${letters[@]}"; do
        ycsb 0 "$letter" --memory-nodes 2 --compute-nodes 2 -threads 2 --depth 4
        expect_clean 1000
        expect_line out "^\[RDMA\], Device, $RDMX_DEVICE$"
        expect_line out '^\[READ\], 99thPercentileLatency\(us\), [0-9.]+$'
        expect "$(grep -c RunTime "$scratch/out") == 1"
    done
    expect "$(metric READ-MODIFY-WRITE Operations) == $(metric UPDATE Operations)"
}

core_workloads_pass_over_dc() {
    export RDMX_TRANSPORT=dc
    core_workloads_pass_on_four_nodes
    expect_line out '^\[RDMA\], Transport, dc$'
}

# tree_workloads OPERATIONS LETTERS ARG...: capitals have long records, and the others short.
tree_workloads() {
    local letter size
    for letter in $2; do
        size=()
        [[ $letter != "${letter,}" ]] || size=(-p fieldcount=1 -p fieldlength=8)
        ycsb 0 "${letter,}" --store btree --memory-nodes 2 --compute-nodes 2 --depth 4 \
            -p "recordcount=$1" -p "operationcount=$1" "${size[@]}" "${@:3}"
        expect_clean "$1"
        [[ $letter != [eE] ]] || expect "$(metric SCAN RecordsPerOp) > 20"
    done
}

the_tree_passes_the_core_workloads() {
    if [[ $RDMX_DEVICE == shm ]]; then
        tree_workloads 2000 'A b C d E f' -threads 2
        tree_workloads 2000 'a B c D e F' -threads 2
    else
        tree_workloads 100 'A d E f'
    fi
}

the_tree_passes_on_strict_verbs() {
    wrapper=(env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=verbs rdmx sim --strict 5 --)
    tree_workloads 200 'A b C d E f'
}

the_tree_passes_on_strict_mlx5() {
    wrapper=(env RDMX_DEVICE=mlx5_0 RDMX_BACKEND=mlx5 rdmx sim --strict 6 --)
    tree_workloads 200 'A b C d E f'
}

# Here a write may be passed by the next, and its own cache lines land in any order.
both_stores_pass_out_of_order() {
    local -A transports=([d]=rc [f]=dc)
    local store letter
    for store in hash btree; do
        ycsb 0 a --store "$store" --compute-nodes 2 -threads 2 --depth 4 -p recordcount=5 \
            -p operationcount=1000
        expect_clean 1000
    done
    for letter in d f; do
        RDMX_TRANSPORT=${transports[$letter]} ycsb 0 "$letter" --memory-nodes 2 --compute-nodes 2 \
            --depth 4 -p recordcount=200 -p operationcount=400
        expect_clean 400
    done
    tree_workloads 100 'A D E f'
    expect_line out '^\[RDMA\], WriteOrder, emulated$'
}

the_tree_takes_any_shape() {
    local tree=(--store btree --memory-nodes 3)
    ycsb 0 e "${tree[@]}" -p fieldcount=1 -p fieldlength=8 --depth 1024 -p maxscanlength=1000
    expect_clean 1000
    ycsb 0 e "${tree[@]}" -p fieldcount=4 -p fieldlength=8 -p fieldlengthdistribution=uniform \
        -p insertorder=ordered -p recordcount=100000 -threads 2
    expect_clean 1000
    ycsb 0 f "${tree[@]}" -p fieldlengthdistribution=zipfian -p btree.cachebytes=0 --depth 3
    expect_clean 1000
    # One leaf's records, which do not fit on its node.
    ycsb 0 a "${tree[@]}" -p fieldcount=4 -p fieldlength=262144 -p recordcount=24 \
        -p operationcount=40 --size 16M
    expect_clean 40
    ycsb 1 a --store btree --size 1M -p fieldcount=1 -p fieldlength=8 -p recordcount=100000
    expect_line err 'is full; raise --size'
}

# Processes, threads and fibers fight over five records, and over locks that share words.
hot_records_stay_right() {
    ycsb 0 a --compute-nodes 2 -threads 2 --depth 8 -p recordcount=5 -p operationcount=4000 \
        -p hash.lockbits=16
    expect_clean 4000
    [[ $RDMX_DEVICE != rxe* ]] || expect_used emulated emulated
}

# Here cache lines arrive in any order, and a record is reused while it is being read.
hot_records_survive_a_strict_nic() {
    local seed
    for seed in 1 2 3; do
        expect_status 0 env RDMX_DEVICE=mlx5_0 rdmx sim --strict "$seed" -- rdmx-ycsb \
            -P "$checkout/bench/ycsb/workloads/workloada" -p dataintegrity=true \
            -p recordcount=3 -p operationcount=2000 -p writeallfields=true -threads 3 --depth 2
        expect_clean 2000
    done
}

# The run is paced, so that it outlasts several exchanges between the nodes.
nodes_read_each_others_inserts() {
    ycsb 0 d --compute-nodes 2 -threads 2 --depth 4 -p recordcount=10 -p operationcount=6000 \
        -p insertproportion=0.5 -target 20000
    expect_clean 6000
}

records_of_any_shape_pass() {
    ycsb 0 f -p fieldcount=1 -p fieldlength=8 --depth 1024 -p operationcount=5000
    expect_clean 5000
    ycsb 0 f -p fieldlengthdistribution=zipfian -p readallfields=false --depth 3
    expect_clean 1000
    ycsb 0 f -p fieldlengthdistribution=uniform -p writeallfields=true -p insertorder=ordered
    expect_clean 1000
    ycsb 0 a -p fieldcount=4 -p fieldlength=262144 -p recordcount=20 -p operationcount=20
    expect_clean 20
    ycsb 0 a -threads 3 --memory-nodes 3 -p recordcount=1 -p operationcount=2
    expect_clean 2
}

empty_records_pass() {
    local store
    for store in hash btree "$modules/example-store.so"; do
        ycsb 0 f --store "$store" -p fieldcount=0 -p readallfields=false -p insertproportion=0.1
        expect_clean 1000
        expect_line out '^\[JOB\], RecordBytes, 0$'
    done
    ycsb 0 e --store btree -p fieldlength=0
    expect_clean 1000
}

inserts_need_nothing_loaded() {
    local store
    for store in hash btree; do
        ycsb 0 c --store "$store" -p recordcount=0 -p readproportion=0 -p insertproportion=1 \
            -p requestdistribution=latest --compute-nodes 2 --html report.html
        expect_clean 1000
    done
    ycsb 2 d -p recordcount=0
}

strings_deletes_and_lengths_pass() {
    local mix=(-p insertproportion=0.1 -p deleteproportion=0.1 -p updateproportion=0.3
        -p resizeonupdate=true -p fieldlengthdistribution=uniform -p minfieldlength=0 -p fieldcount=2
        -p fieldlength=20 -p operationcount=4000 --compute-nodes 2 -threads 2 --depth 4)
    ycsb 0 a "${mix[@]}" -p keys=string
    expect "$(metric DELETE Return=OK) > 200 && $(metric READ Return=OK) > 1000"
    expect "$(metric VERIFY Return=OK) == $(metric READ Return=OK) + $(metric DELETE Return=OK)"
    for keys in string number; do
        ycsb 0 e "${mix[@]}" --store btree -p "keys=$keys"
        expect "$(metric SCAN RecordsPerOp) > 20 && $(metric DELETE Return=OK) > 200"
    done
    ycsb 0 c -p readproportion=0 -p deleteproportion=1 -threads 3
    expect "$(metric DELETE Return=OK) == 1000"
}

# 40 MB are written in all.
updates_need_no_more_memory() {
    ycsb 0 a --size 4M -p operationcount=80000 --depth 8
    expect_clean 80000
}

the_example_store_passes() {
    local letter
    for letter in a d; do
        ycsb 0 "$letter" --store "$modules/example-store.so" --compute-nodes 2 --depth 4
        expect_clean 1000
        expect_line out '^\[JOB\], Store, example$'
    done
}

replicated_workloads_pass() {
    local job=(--memory-nodes 4 --replicas 2 --compute-nodes 2 --depth 4
        -p recordcount=200 -p operationcount=400)
    ycsb 0 f "${job[@]}"
    expect_clean 400
    expect "$(metric REPLICAS Group0Copies) == 2 && $(metric REPLICAS Group1Copies) == 2"
    ycsb 0 e "${job[@]}" --store btree --replicas 3
    expect_clean 400
    expect "$(metric JOB Replicas) == 3 && $(metric REPLICAS Group0Copies) == 3"
    ! grep -E 'EVENTS|Group1' "$scratch/out" || fail "those lines are of another job"
}

"$1"
