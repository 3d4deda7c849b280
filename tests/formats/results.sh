#!/usr/bin/env bash
# Replays the recorded traces. Each of results.lines must be printed and be a metric in the JSON,
# which must also have each of results.keys. N stands for any number. Those lists only grow.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd -P)
# shellcheck source=tests/scripts/check.sh
. "$here/../scripts/check.sh"

# expect_all RECORDED FOUND
expect_all() {
    ! grep -vxFf "$2" "$here/$1" >&2 || fail "the report lacks those lines of $1"
}

expect_status 0 rdmx-ycsb -P "$checkout/bench/ycsb/workloads/workloada" --store btree --size 16M \
    -p dataintegrity=true --load-trace "$here/load.trace" --run-trace "$here/run.trace" \
    --json report.json
sed -E 'p; s/, [0-9]+(\.[0-9]+)?$/, N/' "$scratch/out" >text
expect_all results.lines text

jq -r '.run.metrics | to_entries[] | .key as $section | .value | to_entries[]
    | "[\($section)], \(.key), \(.value, (.value | numbers | "N"))"' report.json >metrics
expect_all results.lines metrics

jq -r 'paths as $path | getpath($path) as $value
    | "\($path | map(if type == "number" then "N" else . end) | join("/")) \($value | type)"' \
    report.json >keys
expect_all results.keys keys
