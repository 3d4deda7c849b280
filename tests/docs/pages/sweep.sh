# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

modelled() {
    RDMX_DEVICE=mlx5_0 run_block 100000 100 0.002 0.00005 0.001 0.00002 1,2,4,8 1,2
    expect_line out '^btree +2 +3 '
    [[ $(wc -l <a.csv) == 13 && -s a.html ]] || fail "a report is missing"
}

# Runs the cluster's blocks in one boot, with the installed commands. Both guests run each block, and the
# stand-in for ssh runs a command only in the guest that has its host.
sweep_once() {
    mkdir -p "$scratch/home"
    cd "$scratch/home" || exit
    [[ ! -e swept ]] || return 0
    installed
    block=$scratch/blocks/memcached edited_block 10.0.0.1 '$RDMX_VM_ADDR0' >memcached.sh
    block=$scratch/blocks/start edited_block 10.0.0.1 '$RDMX_VM_ADDR0' 10000000 40 \
        'maxexecutiontime=10 --warmup 2' 'maxexecutiontime=0.1 --warmup 0.1' 1,4,16 1 \
        '--repeat 3' '--repeat 1' >start.sh
    cat >guest.sh <<EOF
guests=(mem cpu)
ssh() { [[ \$1 != "\${guests[RDMX_VM_HOST]}"* ]] || "\${@:2}"; }
. "$scratch/blocks/check" >"checked.\$RDMX_VM_HOST"
((RDMX_VM_HOST == 1)) || . ./memcached.sh
. ./start.sh
EOF
    # Stalls of a busy host must not use up a QP's attempts.
    PATH=$scratch/prefix/bin:$PATH RDMX_TIMEOUT=200 RDMX_ACK_TIMEOUT_US=1000000 expect_status 0 \
        "$checkout/scripts/rxe-vm" --hosts 2 --cpus 1 --memory 512M --timeout 250 -- \
        bash -eo pipefail guest.sh
    touch swept
}

check() {
    sweep_once
    [[ $(grep -l rxe0 checked.{0,1} | wc -l) == 2 ]] || fail "a guest names no device"
}

memcached() {
    sweep_once
}

start() {
    sweep_once
    expect_status 0 cut -d, -f1,2,5,6 a.csv
    expect_text out computenodes,threadcount,phase,failure {1,2},1,run,
    grep -q 'on <b>rxe0<' a.html || fail "the page does not name the device"
}
