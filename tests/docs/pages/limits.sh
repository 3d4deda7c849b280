# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

# Building with libFuzzer takes minutes, so this build's driver stands in for both programs.
long_fuzzing() {
    local fuzzer=$build/tests/bin/fuzz-control
    command -v clang++ >/dev/null || skip "clang is not installed"
    run_block 'cmake -B' "cmake -S $checkout -B" 'ninja -C' 'ninja -n -C' \
        build-fuzz/tests/bin/fuzz-control "$fuzzer" \
        'build-fuzz/tests/bin/libfuzzer-control -max_total_time=600' 'ls'
    [[ $(ls corpus) ]] || fail "the corpus is empty"
}
