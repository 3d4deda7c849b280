#!/usr/bin/env bash
# Usage: install.sh TEST BUILD LIBDIR
#
# Each test installs BUILD, moves the installed tree, and uses it from outside the checkout.
set -euo pipefail
# shellcheck source=tests/install/consumer.sh
. "$(dirname "$0")/consumer.sh"

build=$2 prefix=$scratch/moved
libdir=$prefix/$3
expect_status 0 cmake --install "$build" --prefix "$scratch/installed"
mv "$scratch/installed" "$prefix"
PATH=$prefix/bin:$PATH

with_cmake() {
    expect_status 0 cmake -B built -G Ninja "-DCMAKE_PREFIX_PATH=$prefix"
    expect_status 0 cmake --build built
    check_programs built "$prefix"
    ! grep -rF -e "$checkout" -e "$build" "$libdir/cmake" || fail "the package names the build"
}

with_pkg_config() {
    local shared static header strict=(-Wall -Wextra -Wpedantic -Werror)
    export PKG_CONFIG_PATH=$libdir/pkgconfig
    read -ra shared < <(pkg-config --cflags --libs rdmx)
    read -ra static < <(pkg-config --cflags --libs --static rdmx | sed 's/-lrdmx/-l:librdmx.a/')

    expect_status 0 cc -o c-rdmx counter.c "${shared[@]}" "-Wl,-rpath,$libdir"
    expect_status 0 c++ -o c++-rdmx hello.cpp "${shared[@]}" "-Wl,-rpath,$libdir"
    expect_status 0 cc -o c-rdmx_static counter.c "${static[@]}"
    expect_status 0 c++ -o c++-rdmx_static hello.cpp "${static[@]}"
    check_programs . "$prefix"

    # Every public header is there, and stands alone in both languages.
    for header in "$checkout"/include/*.h; do
        echo "#include <rdmx/${header##*/}>" >alone.h
        expect_status 0 cc -std=c11 -fsyntax-only "${strict[@]}" "${shared[0]}" -x c alone.h
        expect_status 0 c++ -std=c++11 -fsyntax-only "${strict[@]}" "${shared[0]}" -x c++ alone.h
    done
}

programs() {
    local program
    [[ -x $prefix/share/rdmx/examples/over_tcp.sh ]] || fail "an example's script cannot be run"
    [[ -s $prefix/share/doc/rdmx/bench/model/published.csv ]] || fail "the manual lacks its data"
    for program in "$build"/bin/*; do
        expect_status 0 "$prefix/bin/${program##*/}" --help
        expect_status 0 ldd "$prefix/bin/${program##*/}"
        expect_line out "librdmx.so.* => $prefix/"
    done
    RDMX_DEVICE=mlx5_0 expect_status 0 rdmx sim -- rdmx info
    expect_line out '^  simulator +true$'
    RDMX_DEVICE=mlx5_0 expect_status 0 rdmx sim --model cx6 -- rdmx selftest
    expect_line err 'are modelled \(cx6\)'
}

"$1"
