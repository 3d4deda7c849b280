#!/usr/bin/env bash
# Usage: exports.sh LIBRARY MAP HEADER...
#
# LIBRARY exports what the HEADERs declare and nothing else, and MAP names each export in full.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"
# shellcheck source=scripts/lib/declared.sh
. "$checkout/scripts/lib/declared.sh"

expect_status 0 nm --dynamic --defined-only --demangle "$1"
sed -nE 's/^[0-9a-f]+ [^A] //p' "$scratch/out" >exports
[[ -s exports ]] || fail "nothing is exported"
! grep -vE '@@RDMX_[0-9]+\.[0-9]+$' exports || fail "those exports have no version"

declared_symbols "${@:3}" | sort >declared
sed -E 's/[(@].*//; s/.*:://' exports | sort | diff declared - ||
    fail "declared but not exported (<), or exported but not declared (>); see $2"

sed -nE 's/^ +"?([a-zA-Z][^"]*)"?;$/\1/p' "$2" | sort >listed
sed 's/@@.*//' exports | sort | diff listed - ||
    fail "listed but not exported (<), or exported but not listed (>) in $2"
