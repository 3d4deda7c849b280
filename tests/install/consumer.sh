# shellcheck shell=bash
# Puts a user's project, with a C and a C++ program, in the test's folder.

# shellcheck source=tests/scripts/check.sh
. "$(dirname "${BASH_SOURCE[0]}")/../scripts/check.sh"

cp "$checkout"/tests/install/consumer/* "$checkout"/examples/{counter.c,check.h} .

# without_modules MODULE...: from here on, pkg-config finds all of this host's modules but those.
without_modules() {
    local folders folder module
    export PKG_CONFIG_LIBDIR=$scratch/modules
    mkdir -p "$PKG_CONFIG_LIBDIR"
    IFS=: read -ra folders < <(pkg-config --variable pc_path pkg-config)
    for folder in "${folders[@]}"; do
        [[ ! -d $folder ]] || find "$folder/" -name '*.pc' -exec ln -sft "$PKG_CONFIG_LIBDIR" {} +
    done
    for module; do
        rm -f "$PKG_CONFIG_LIBDIR/$module.pc"
    done
}

# check_programs FOLDER PREFIX: both programs, each linked with each library from under PREFIX.
check_programs() {
    local library
    for library in rdmx rdmx_static; do
        expect_status 0 rdmx launch --compute-nodes 2 --size 1M -- "$1/c-$library"
        expect_text out '2 nodes counted to 2000'
        expect_status 0 "$1/c++-$library"
        expect_text out 'node 3 on shm'
    done
    expect_status 0 ldd "$1"/c{,++}-rdmx
    (($(grep -c "librdmx.so.* => $2/" "$scratch/out") == 2)) || fail "not the library in $2"
    expect_status 0 ldd "$1"/c{,++}-rdmx_static
    ! grep -E 'librdmx|libibverbs' "$scratch/out" || fail "a static program needs too much"
}
