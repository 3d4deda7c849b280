# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

bench() {
    [[ -x $build/bench/bench-time ]] || skip "the benchmarks are not built"
    mkdir scripts ucx linked
    ln -s "$(pkg-config --variable=libdir ucx)" ucx/lib
    ln -s "$build"/{bin,bench} linked
    fake bench "exec '$checkout/scripts/bench' \"\$@\" --quick --build linked"
    mv "$scratch/fakes/bench" scripts
    run_block /opt/ucx 'ucx --case CAS'
    expect_line out 'read 64 B'
    expect_line out CAS
}
