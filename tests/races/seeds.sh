#!/usr/bin/env bash
# Usage: seeds.sh SIMULATOR PROGRAM RACE BACKEND
# The wrong form passes without --strict, gives a wrong value under every seed, and is explained by
# the right two lines. The corrected form passes, and has no likely culprit.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

sim=$1 program=("$2" "$3")
export RDMX_DEVICE=mlx5_0 RDMX_BACKEND=$4
declare -A verdicts=(
    [versions]='READ was torn by a WRITE.* versions.c:18 .* versions.c:17 '
    [fence]='READ was passed by a READ.* fence.c:(19 .* fence.c:20|20 .* fence.c:21) '
    [buffer]='WRITE read its source after .* buffer.c:7 .* buffer.c:10 '
    [release]='WRITE was lost inside an FAA.* release.c:21 .* release.c:17 ')

expect_status 0 "$sim" -- "${program[@]}" wrong
for seed in {1..5}; do
    expect_status 0 "$sim" --strict "$seed" -- "${program[@]}" corrected
    ! grep likely "$scratch/err" || fail "the corrected form is suspected"
    expect_status 1 "$sim" --strict "$seed" -- "${program[@]}" wrong
    expect_line out '^wrong value in round'
done
for seed in ${EXPLAINED_SEEDS:-1 2}; do
    expect_status 1 "$sim" --strict "$seed" --explain -- "${program[@]}" wrong
    sed -n '/fails because/,$ { s|/.*/||; p }' "$scratch/err" | tr '\n' ' ' >"$scratch/verdict"
    expect_line verdict "${verdicts[$3]}"
done
