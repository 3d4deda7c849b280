#!/usr/bin/env bash
# Usage: sweep.sh JOB FIRST LAST
# Runs the job under each of those seeds. A failure prints the command that replays it.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

failed=()
export RDMX_DEVICE=mlx5_0 RDMX_BACKEND=mlx5 RDMX_ACK_TIMEOUT_US=1000
for ((seed = $2; seed <= $3; seed++)); do
    rdmx sim --strict "$seed" -- rdmx launch --memory-nodes 0 -- "$1" >>"$scratch/out" \
        2>"$scratch/err" || { cat "$scratch/err" && failed+=("$seed"); }
done
sort "$scratch/out" | uniq -c
((${#failed[@]} == 0)) || fail "the seeds ${failed[*]}"
