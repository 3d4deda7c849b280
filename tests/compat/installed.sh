#!/usr/bin/env bash
# Usage: installed.sh BUILD LIBDIR
#
# Builds a program in each dialect against the installed tree, with CMake and with pkg-config.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

libdir=$scratch/prefix/$2
unset RDMX_DEVICE
export PKG_CONFIG_PATH=$libdir/pkgconfig
expect_status 0 cmake --install "$1" --prefix "$scratch/prefix"
cp "$checkout"/tests/compat/consumer/* .
expect_status 0 cmake -B built -G Ninja "-DCMAKE_PREFIX_PATH=$scratch/prefix"
expect_status 0 cmake --build built

for dialect in sherman smart chime deft; do
    read -ra flags < <(pkg-config --cflags --libs "rdmx-$dialect")
    expect_status 0 c++ -std=c++11 -Wall -Wextra -Werror -I. -o "$dialect" main.cpp "${flags[@]}" \
        "-Wl,-rpath,$libdir"
    for program in "built/$dialect" "./$dialect"; do
        expect_status 0 rdmx sim -- "$program"
        expect_text out "$dialect on mlx5_0"
    done
done
