#!/usr/bin/env bash
# Usage: spin.sh holds | needs | long
#
#   holds  every state of views.pml, within each of some bounds, keeps the promises
#   needs  without any one rule, some state does not
#   long   as holds, within wider bounds
set -euo pipefail

command -v spin >/dev/null || { echo "spin is not installed" && exit 77; }
model=$(realpath "$(dirname "$0")/views.pml")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# How many there may be of each of these. The last is whether a compute node is fenced.
readonly names=(NODES FOUNDERS PROPOSALS FORGETS PLACEHOLDERS KILLS LATES WRITES FENCES)
declare -rA bounds=(
    [takeovers]='3 3 2 0 0 2 0 2 0'
    [newcomer]='3 2 2 0 0 1 1 1 0'
    [fences]='3 2 2 0 0 1 0 0 1'
    [one-flush]='3 3 1 1 1 1 0 1 0'
    [two-flushes]='2 2 1 2 3 0 0 1 0'
    [more-views]='3 2 3 0 0 1 0 1 1'
    [newcomer-and-flush]='3 2 2 1 1 1 0 1 0'
    [late-and-flushes]='2 2 2 2 2 1 1 1 0'
)

# search BOUNDS CC-FLAG [RULE]: leaves the verifier's report in the file report.
search() {
    local values defines=(${3:+"-DWITHOUT=$3"}) i
    read -ra values <<<"${bounds[$1]}"
    for i in "${!names[@]}"; do
        defines+=("-D${names[i]}=${values[i]}")
    done
    spin "${defines[@]}" -a "$model"
    gcc "$2" -w -DSAFETY -DNOREDUCE -DCOLLAPSE -o pan pan.c
    ./pan -n -w22 >report
}

holds() {
    for name; do
        search "$name" -O1
        if ! grep -q 'errors: 0$' report || grep -qE 'not completed|too small' report; then
            cat report
            exit 1
        fi
        echo "$name: no fault in $(awk '/states, stored/ { print $1 }' report) states"
    done
}

# needs BOUNDS RULE...
needs() {
    for rule in "${@:2}"; do
        search "$1" -O0 "$rule"
        grep -q 'assertion violated' report || { echo "$1: nothing needs $rule" && exit 1; }
        echo "$1: a fault without $rule"
    done
}

case ${1-} in
holds) holds takeovers newcomer fences one-flush two-flushes ;;
long) holds more-views newcomer-and-flush late-and-flushes ;;
needs)
    needs takeovers REFUSAL EXTENSION
    needs newcomer SINCE
    needs fences TWO_BATCHES KEPT_TO
    needs one-flush CONFIRMING VOIDING YIELDING LEASE AFRESH ERA
    needs two-flushes NONCE
    ;;
*) sed -n '2,6s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
