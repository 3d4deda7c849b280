#!/usr/bin/env bash
# Usage: spin.sh {views | replicas} {holds | needs | long}
#
#   holds  every state of the model, within each of some bounds, keeps the promises
#   needs  without any one rule, some state does not
#   long   as holds, within wider bounds
set -euo pipefail

command -v spin >/dev/null || { echo "spin is not installed" && exit 77; }
script=$(realpath "$0")
model=${script%/*}/${1-}.pml
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cc_flags=(-Og)
[[ ${2-} != long ]] || cc_flags=(-O1 -DCOLLAPSE)

# How many there may be of each of these. FENCES is whether a compute node is fenced. A replica
# group has SOLES writes by a sole writer, DROPS of copies, QUITS of writers that die or give up,
# CUTS of connections within an epoch, and SPOILS of its epoch by other processes.
declare -rA limited=(
    [views]='NODES FOUNDERS PROPOSALS FORGETS PLACEHOLDERS KILLS LATES WRITES FENCES'
    [replicas]='COPIES SPARES RELEASES SOLES DROPS QUITS CUTS SPOILS'
)
read -ra names <<<"${limited[${1:-views}]-}"
declare -rA bounds=(
    [takeovers]='3 3 2 0 0 2 0 2 0'
    [newcomer]='3 2 2 0 0 1 1 1 0'
    [fences]='3 2 2 0 0 1 0 0 1'
    [one-flush]='3 3 1 1 1 1 0 1 0'
    [two-flushes]='2 2 1 2 3 0 0 1 0'
    [more-views]='3 2 3 0 0 1 0 1 1'
    [newcomer-and-flush]='3 2 2 1 1 1 0 1 0'
    [late-and-flushes]='2 2 2 2 2 1 1 1 0'

    [three-releases]='2 0 3 0 1 1 1 0'
    [sole-writer]='2 0 1 2 1 1 1 0'
    [two-failovers]='3 0 2 0 2 0 1 0'
    [three-copies]='3 0 2 0 1 1 0 0'
    [repair]='1 1 2 0 0 1 0 0'
    [repair-and-sole-writer]='2 1 0 2 1 0 0 0'
    [repair-and-failover]='2 1 1 0 1 0 0 0'
    [more-writes]='2 0 3 1 1 1 1 0'
    [two-quits]='2 0 2 0 1 2 1 1'
    [three-copies-and-cut]='3 0 2 0 1 1 1 0'
    [failovers-and-quit]='3 0 2 0 2 1 0 0'
    [promoted-recruit]='1 1 1 1 1 0 0 0'
    [repair-and-releases]='2 1 2 0 1 0 0 0'
    [repair-and-quit]='2 1 1 0 1 1 0 0'
    [repair-and-failovers]='2 1 1 0 2 0 0 0'
)

# build_verifier BOUNDS
build_verifier() {
    local values defines=() i
    read -ra values <<<"${bounds[$1]}"
    for i in "${!names[@]}"; do
        defines+=("-D${names[i]}=${values[i]}")
    done
    spin "${defines[@]}" -a "$model"
    gcc "${cc_flags[@]}" -w -DSAFETY -DNOREDUCE -o pan pan.c
}

holds() {
    for name; do
        build_verifier "$name"
        WITHOUT=0 ./pan -n -w22 >report
        if ! grep -q 'errors: 0$' report || grep -qE 'not completed|too small' report; then
            cat report
            exit 1
        fi
        echo "$name: no fault in $(awk '/states, stored/ { print $1 }' report) states"
    done
}

# needs BOUNDS RULE...
needs() {
    build_verifier "$1"
    for rule in "${@:2}"; do
        WITHOUT=$(awk -v rule="$rule" '$1 == "#define" && $2 == rule { print $3 }' "$model") \
            ./pan -n -w22 >report
        grep -q 'assertion violated' report || { echo "$1: nothing needs $rule" && exit 1; }
        echo "$1: a fault without $rule"
    done
}

case "$*" in
'views holds') holds takeovers newcomer fences one-flush two-flushes ;;
'views long') holds more-views newcomer-and-flush late-and-flushes ;;
'views needs')
    needs takeovers REFUSAL EXTENSION
    needs newcomer SINCE
    needs fences TWO_BATCHES KEPT_TO
    needs one-flush CONFIRMING VOIDING YIELDING LEASE AFRESH ERA
    needs two-flushes NONCE
    ;;
'replicas holds')
    holds three-releases sole-writer two-failovers three-copies \
        repair repair-and-sole-writer repair-and-failover
    ;;
'replicas long')
    holds more-writes two-quits three-copies-and-cut failovers-and-quit promoted-recruit \
        repair-and-releases repair-and-quit repair-and-failovers
    ;;
'replicas needs')
    needs three-releases BACKUPS_FIRST INTENT_FIRST INTENT_KEPT WORD_NAMED MARKING CLOSING ASKING \
        COMPLETED NEXT_EPOCH EVER_POSTED SPOILING SETTLED BASE OWN_WORD SHUTTING ALL_SHUT \
        ALL_PATCHED OWN_INTENTS ONE_PIECE READ_LEASE LOCK_LEASE
    needs two-failovers PRIMARY_INTENTS EVERY_GRANT
    needs repair RECRUIT_TOO NOTE_INTENTS NOTE_CHANGES IN_THAT_ORDER
    ;;
*) sed -n '2,6s/^# \?//p' "$script" >&2 && exit 2 ;;
esac
