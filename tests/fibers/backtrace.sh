#!/usr/bin/env bash
# Usage: backtrace.sh STACKS-PROGRAM: gdb shows a fiber's frames, and no nonsense beyond them.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

# The tests run in the program's second child; memcached is the first.
expect_status 0 gdb -nx -batch -ex 'set detach-on-fork on' -ex 'tbreak new_memcached' -ex run \
    -ex finish -ex 'set follow-fork-mode child' -ex 'tbreak throw_past_a_guard' -ex continue \
    -ex backtrace -ex kill --args "$1" rc '*exceptions'
cd "$scratch"
grep '^#' out >frames
grep -q throw_and_catch frames || fail "the fiber's body is not among $(<frames)"
tail -n 1 frames | grep -qw begin || fail "the frames do not end where the stack does: $(<frames)"
! grep -q 'Backtrace stopped' out || fail "gdb took the stack for corrupt"
