#!/usr/bin/env bash
# Usage: sweep.sh PROGRAM FIRST LAST [JOBS]
# Checks the stores' histories under each of those seeds, JOBS at a time. A seed also picks the kind
# of store, the back end, the transport and whether WRITEs land in order. A failure prints the
# command that replays it. At the end comes the number of seeds in which the program "saw" each thing.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

program=$1 first=$2 last=$3 jobs=${4-1}
kinds=(hash tree) backends=(mlx5 verbs) transports=(rc rc dc)

try() {
    local seed=$1 command=(rdmx sim --strict "$1" --on-chip 1M)
    ((seed % 5)) || command+=(--unordered)
    command+=(-- env RDMX_DEVICE=mlx5_0 "RDMX_BACKEND=${backends[seed / 2 % 2]}"
        "RDMX_TEST_SEED=$seed" "$program" "${transports[seed % 3]}" "*${kinds[seed % 2]}")
    if timeout 600 "${command[@]}" >"$seed" 2>&1; then
        awk '/^saw / && !seen[$0]++' "$seed" >>seen
        echo "$seed" >>passed
    else
        printf '%s\n' "$(head -n 40 "$seed")" "failed: ${command[*]@Q}"
    fi
    rm "$seed"
}

touch seen passed
for ((job = 0; job < jobs; job++)); do
    for ((seed = first + job; seed <= last; seed += jobs)); do
        try "$seed"
    done &
done
wait
sort seen | uniq -c
passed=$(wc -l <passed)
echo "$passed of $((last - first + 1)) seeds gave linearizable histories"
((passed == last - first + 1))
