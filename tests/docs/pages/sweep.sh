# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

# Runs all the blocks in one boot, with the installed commands. Both guests run each block, and the
# stand-in for ssh runs a command only in the guest that has its host.
sweep_once() {
    mkdir -p "$scratch/home"
    cd "$scratch/home" || exit
    [[ ! -e swept ]] || return 0
    installed
    block=$scratch/blocks/memcached edited_block 10.0.0.1 '$RDMX_VM_ADDR0' >memcached.sh
    block=$scratch/blocks/script edited_block 10.0.0.1 '$RDMX_VM_ADDR0' 8G 16M \
        '{1,2,3}-{a,b,c}-{1,4,16}' '1-a-1 1-c-2' 10000000 40 50000000 80 >sweep.sh
    chmod +x sweep.sh
    cat >guest.sh <<EOF
guests=(mem cpu)
ssh() { [[ \$1 != "\${guests[RDMX_VM_HOST]}"* ]] || "\${@:2}"; }
. "$scratch/blocks/check" >"checked.\$RDMX_VM_HOST"
((RDMX_VM_HOST == 1)) || . ./memcached.sh
. "$scratch/blocks/start"
EOF
    # Stalls of a busy host must not use up a QP's attempts.
    PATH=$scratch/prefix/bin:$PATH RDMX_TIMEOUT=200 RDMX_ACK_TIMEOUT_US=1000000 expect_status 0 \
        "$checkout/scripts/rxe-vm" --hosts 2 --cpus 1 --memory 512M --timeout 250 -- \
        bash -eo pipefail guest.sh
    touch swept
}

check() {
    sweep_once
    expect_status 0 cat checked.{0,1}
    for host in mem0 mem1 cpu0 cpu1; do
        expect_line out "^\[\"$host\",\"rxe0\",[[{]"
    done
}

memcached() {
    sweep_once
}

script() {
    sweep_once
    expect_status 0 jq -r '.run.metrics | "\(.RDMA.Device) \(.JOB.MemoryNodes) \(.JOB.ComputeNodes)"' \
        first/*.json
    expect_text out 'rxe0 2 2'{,}
}

start() {
    sweep_once
    [[ -s first/1-c-2.html ]] || fail "there is no report"
}

table() {
    sweep_once
    for repeat in 2 3; do
        jq ".run.metrics.OVERALL[\"Throughput(ops/sec)\"] = ${repeat}000000" first/1-a-1.json \
            >first/$repeat-a-1.json
    done
    run_block
    expect_line out $'^a\t1\t2000000\t[0-9]+\t3000000$'
    expect_line out $'^c\t2(\t[0-9]+){3}$'
    rm first/1-a-1.json
    run_block
    expect_line out $'^a\t1\t2500000\t2000000\t3000000$'
}
