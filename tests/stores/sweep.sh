#!/usr/bin/env bash
# Usage: sweep.sh CROWDS-PROGRAM FIRST LAST
# Checks the stores' histories under each of those seeds, which also picks the kind of store, the
# back end, the transport and whether WRITEs land in order. A failure prints the command that
# replays it.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

kinds=(hash tree) backends=(mlx5 verbs) transports=(rc rc dc) failed=()
for ((seed = $2; seed <= $3; seed++)); do
    command=(rdmx sim --strict "$seed")
    ((seed % 5)) || command+=(--unordered)
    command+=(-- env RDMX_DEVICE=mlx5_0 "RDMX_BACKEND=${backends[seed / 2 % 2]}"
        "RDMX_TEST_SEED=$seed" "$1" "${transports[seed % 3]}" "*${kinds[seed % 2]}")
    timeout 600 "${command[@]}" >"$scratch/out" 2>&1 && continue
    head -n 20 "$scratch/out"
    echo "failed: ${command[*]@Q}"
    failed+=("$seed")
done
echo "$(($3 - $2 + 1 - ${#failed[@]})) of $(($3 - $2 + 1)) seeds gave linearizable histories"
((${#failed[@]} == 0))
