#!/usr/bin/env bash
# Usage: seeds.sh SIMULATOR PROGRAM RACE BACKEND
# The wrong form passes without --strict, and with it gives a wrong value for 9 seeds of 10 or more.
# The corrected form passes for all.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

sim=$1 program=("$2" "$3") caught=()
export RDMX_DEVICE=mlx5_0 RDMX_BACKEND=$4

expect_status 0 "$sim" -- "${program[@]}" wrong
for seed in {1..10}; do
    expect_status 0 "$sim" --strict "$seed" -- "${program[@]}" corrected
    if ! "$sim" --strict "$seed" -- "${program[@]}" wrong >"$scratch/out" 2>"$scratch/err"; then
        expect_line out '^wrong value in round'
        caught+=("$seed")
        echo "seed $seed: $(cat "$scratch/out")"
    fi
done
((${#caught[@]} >= 9)) || fail "caught only for the seeds ${caught[*]}"
