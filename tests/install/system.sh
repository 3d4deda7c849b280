#!/usr/bin/env bash
# What scripts/other-systems runs, as root, in a bare system that is thrown away afterwards. It
# installs into that system, and moves the checkout.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"
[[ $checkout == /checkout && ! -e /checkout/build ]] || fail "this is for scripts/other-systems to run"

build=$checkout/build

step() {
    echo "$*" >&2
    expect_status 0 "$@"
}

# workload_a [WRAPPER...]
workload_a() {
    step "$@" rdmx-ycsb -P workloada -p recordcount=200 -p operationcount=500
    expect_line out '^\[READ\], Return=OK, [1-9]'
}

CFLAGS=-Werror CXXFLAGS=-Werror step "$checkout/scripts/run"
expect_line out '^\[READ\], Return=OK, [1-9]'
[[ ! -s $build/left-out.txt ]] || fail "parts were left out"

step apt-get install -y --no-install-recommends git
read -r _ version < <("$build/bin/rdmx" --version)
(
    export PATH=$build/bin:$PATH
    for test in with_cmake with_pkg_config programs; do
        step "$checkout/tests/install/install.sh" $test "$build" lib
    done
    step "$checkout/tests/compat/installed.sh" "$build" lib
    step "$checkout/tests/install/packages.sh" source_archive "$build" "$version"
)

step cpack --config "$build/CPackConfig.cmake"
step apt-get install -y --no-install-recommends ./rdmx_*.deb
step cmake --install "$build"
mv "$checkout" /moved

workload_a env PATH=/usr/bin
[[ -s /usr/share/man/man1/rdmx.1.gz ]] || fail "the .deb has no man page"
step apt-get remove -y rdmx

step rdmx selftest
step rdmx sim -- rdmx selftest
expect_line out '^back end mlx5:'
expect_line out '^back end verbs:'
workload_a env RDMX_DEVICE=tcp
workload_a rdmx sim --strict 1 --
workload_a rdmx sim --model cx5 --

cp -r /usr/local/share/rdmx/examples .
step make -C examples/tutorial
step rdmx launch -- examples/tutorial/1_read
expect_text out 'key 42 has the count 7'
