#!/usr/bin/env bash
# Usage: strict.sh PROGRAM FENCES
#
# Runs a dialect's tests on a simulator that reorders what hardware may. They must break none of
# the device's rules, and post just the fences that the dialect promises.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

unset RDMX_DEVICE
expect_status 0 rdmx sim --strict 3185 --summary-json "$scratch/counters" -- "$1"
cat "$scratch/counters"
expect_line counters "\"name\":\"test-compat.*\"fences\":$2,.*\"violations\":0}"
