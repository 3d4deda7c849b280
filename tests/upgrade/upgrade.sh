#!/usr/bin/env bash
# Usage: upgrade.sh TEST BUILD LIBDIR
#
# What a user of 1.0.0 has must work with BUILD. That release comes from Git's history, and is built
# once, under BUILD.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd -P)
# shellcheck source=tests/scripts/check.sh
. "$here/../scripts/check.sh"

readonly commit=9e1c4bc5da0e236d986d3c145ec4d43cd3a910b7
readonly old=$2/tests/upgrade/1.0.0 new=$scratch/new libdir=$3
readonly workloads=$old/share/rdmx/workloads examples=(primitives counter locks bank queue rpc)
unset "${!RDMX_@}"

skip() {
    echo "$*"
    exit 77
}

install_old() {
    [[ ! -e $old/installed ]] || return 0
    git -C "$checkout" cat-file -e "$commit^{commit}" || skip "This clone's history lacks 1.0.0"
    printf '3.20\n%s\n' "$(cmake --version | grep -oE '[0-9.]+' | head -1)" | sort -CV ||
        skip "Building 1.0.0 needs CMake 3.20"
    pkg-config --exists numa || skip "Building 1.0.0 needs libnuma's headers"
    rm -rf "$old"
    mkdir -p "$old/source"
    git -C "$checkout" archive "$commit" | tar -x -C "$old/source"
    expect_status 0 cmake -S "$old/source" -B built -G Ninja -DCMAKE_BUILD_TYPE=None \
        "-DCMAKE_INSTALL_PREFIX=$old" "-DCMAKE_INSTALL_LIBDIR=$libdir"
    expect_status 0 cmake --build built --target install
    rm -r built
    touch "$old/installed"
}

# compile PREFIX MODULES COMPILER ARG...: as 1.0.0's manual does.
compile() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$1/$libdir/pkgconfig pkg-config --cflags --libs "$2")
    expect_status 0 "${@:3}" -Wall -Wextra -Werror "${flags[@]}"
}

# compile_all PREFIX: the programs of 1.0.0, against that release.
compile_all() {
    local name consumer=$old/source/tests/compat/consumer
    for name in "${examples[@]}"; do
        compile "$1" 'rdmx >= 1.0' cc -O2 -o "$name" "$old/source/examples/$name.c"
    done
    compile "$1" 'rdmx libibverbs' cc -O2 -o adopt "$old/source/examples/adopt.c"
    compile "$1" rdmx cc -O2 -shared -fPIC -o store.so "$old/source/examples/store.c"
    compile "$1" rdmx-sherman c++ -std=c++11 "-I$consumer" -o sherman "$consumer/main.cpp"
}

# prints LINE CMD...
prints() {
    expect_status 0 "${@:2}"
    expect_text out "$1"
}

# run_examples [WRAPPER...]
run_examples() {
    local launch=("$@" rdmx launch --size 1M --compute-nodes)
    prints 'tag 42: lock taken, read "hello"' "$@" ./primitives
    prints '4 nodes counted to 4000' "${launch[@]}" 4 --memory-nodes 2 -- ./counter
    prints '300 transfers, 0 wrong sums' "${launch[@]}" 3 -- ./locks
    prints '180 transfers, 0 discrepancies' "${launch[@]}" 3 --memory-nodes 2 -- ./bank
    prints '300 items from 3 producers, 0 out of order' "${launch[@]}" 4 -- ./queue
    prints '3 clients took 600 tickets' "${launch[@]}" 4 -- ./rpc
    expect_status 0 "$@" rdmx-ycsb --store ./store.so -P "$workloads/workloada" \
        -p dataintegrity=true --compute-nodes 2 --depth 8
    expect_line out '^\[VERIFY\], Return=OK, [1-9]'
}

run_all() {
    export LD_LIBRARY_PATH=$new/$libdir
    expect_status 0 ldd primitives store.so sherman
    (($(grep -c "librdmx.* => $new/" "$scratch/out") == 4)) || fail "not this release's libraries"

    RDMX_DEVICE=shm run_examples
    run_examples rdmx sim --
    prints 'sherman on mlx5_0' rdmx sim -- ./sherman
    prints $'0x1ffff became 0x10000\nreceive 7 has 6 bytes: "hello"' rdmx sim -- ./adopt
}

old_binaries() {
    compile_all "$old"
    compile "$old" 'rdmx-sherman cmocka' c++ -std=c++11 -o suite \
        "$old"/source/tests/compat/{sherman,shared,fixture}.cpp
    run_all
    expect_status 0 rdmx sim -- ./suite
    RDMX_DEVICE=shm expect_status 0 "$old/bin/rdmx" selftest
    RDMX_DEVICE=shm expect_status 0 "$old/bin/rdmx-ycsb" -P "$workloads/workloade" --store btree \
        -p dataintegrity=true --compute-nodes 2 --depth 4
}

rebuilt_with_pkg_config() {
    compile_all "$new"
    run_all
}

rebuilt_with_cmake() {
    expect_status 0 cmake -S "$here/project" -B . -G Ninja "-DOLD=$old/source" \
        "-DCMAKE_PREFIX_PATH=$new"
    expect_status 0 cmake --build .
    run_all
}

# It keeps what it was promised, and is refused what it cannot do.
an_old_store() {
    local ycsb=(rdmx-ycsb --store ./array.so -P "$workloads/workloada" -p recordcount=50
        -p insertorder=ordered -p dataintegrity=true --depth 8)
    export RDMX_DEVICE=shm
    compile "$old" rdmx cc -O2 -shared -fPIC -o array.so "$here/array_store.c"
    expect_status 0 "${ycsb[@]}"
    expect_line out '^\[READ\], WaitsPerOp, 1(\.0+)?$'
    expect_line out '^\[VERIFY\], Return=OK, [1-9]'

    echo INSERT ada@example.org | tee load | sed s/INSERT/READ/ >run
    expect_status 0 "${ycsb[@]}" --load-trace load --run-trace run -p trace.keys=string
    expect_line out '^\[JOB\], Keys, hashed$'
    expect_status 0 "${ycsb[@]}" --repeat 2 --dry-run
    expect_text out 'load+run repeat='{1,2}

    expect_status 2 "${ycsb[@]}" -p keys=string
    expect_line err 'the store "old" takes only numbers'
    expect_status 2 "${ycsb[@]}" -p deleteproportion=1
    expect_line err 'the store "old" has no erase'
    expect_status 2 "${ycsb[@]}" -p resizeonupdate=true -p fieldlengthdistribution=uniform
    expect_line err 'the store "old" cannot change a record.s length'
}

# both CMD...: with each release first on PATH. Its output goes to the files before and after.
both() {
    PATH=$old/bin:$PATH "$@" >before
    "$@" >after
    [[ -s before ]] || fail "no output from: $*"
}

# same CMD...
same() {
    both "$@"
    diff before after | head >&2 || fail "the releases differ in: $*"
}

# no_less CMD...: each line from 1.0.0 comes from this release too.
no_less() {
    both "$@"
    ! grep -vxFf after before >&2 || fail "this release lacks those lines from: $*"
}

operations() {
    expect_status 0 rdmx-ycsb --store btree --dry-run "$@"
    cat "$scratch/out" "$scratch/err"
}

# shape FILE: the place and type of each value in its JSON.
shape() {
    jq -r 'paths as $path | "\($path | map(strings) | join("/")) \(getpath($path) | type)"' "$1"
}

# The result lines and the JSON report, without the figures that vary.
reports() {
    RDMX_DEVICE=shm expect_status 0 rdmx-ycsb -p dataintegrity=true --json report.json "$@"
    sed -E '/Operations|Return=|^\[JOB\]/!s/, [0-9.]+$//' "$scratch/out"
    shape report.json
    jq -c '.properties | to_entries[]' report.json
}

# choice SETTINGS
choice() {
    RDMX_SETTINGS=$1 expect_status 0 "$new/bin/rdmx" sim -- rdmx info --json
    jq -c '.choice | del(.reason) | to_entries[]' "$scratch/out"
    jq -c paths "$scratch/out" | grep -v '^\["problems",'
}

files_and_reports() {
    local workload property recorded=$old/source/tests/formats
    local traces=(--load-trace "$recorded/load.trace" --run-trace "$recorded/run.trace")

    for workload in "$workloads"/*; do
        same operations -P "$workload" -load
        same operations -P "$workload" --compute-nodes 2 -threads 2
    done
    for property in requestdistribution={uniform,latest,hotspot,sequential,exponential} \
        zipfian.{theta=0.5,theta=1.2,scrambled=false} insertorder=ordered zeropadding=25 seed=7 \
        scanlengthdistribution=zipfian insertcount=500 btree.{nodebytes=512,cachebytes=0}; do
        same operations -P "$workloads/workloade" -p "$property"
    done
    same operations "${traces[@]}"
    seq -f 'READ %g' 3 | tee slice0 >slice1
    same operations --run-trace slice -p recordcount=9 -threads 2

    no_less reports -P "$workloads/workloadf"
    no_less reports -P "$workloads/workloada" --store btree "${traces[@]}"
    printf '\xef\xbb\xbf! A comment\r\nRecordCount : 1\\\r\n  2\r\n\\u006cabel a\\=b \r\n' >java
    no_less reports -P "$workloads/workloadc" -P java -p hash.buckets=9 -p hash.lockbits=16

    # The documented file, and one in which the closest section shows in the choice.
    sed -n '/^...ini/,/^...$/{//!p}' "$old/source/docs/devices.md" >documented.ini
    expect_line work/documented.ini '^read_depth = 8$'
    no_less choice documented.ini
    printf '[%s]\nmtu_bytes = %s\n' 0x02c9:4119 0x400 0x02c9 '512 ; a vendor' default 256 >mtu.ini
    no_less choice mtu.ini
    expect_line work/after '"mtu_bytes","value":1024'
}

mkdir -p "${old%/*}"
{
    flock 9
    install_old
} 9>"$old.lock"
expect_status 0 cmake --install "$2" --prefix "$new"
PATH=$new/bin:$PATH
"$1"
