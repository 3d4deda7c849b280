#!/usr/bin/env bash
# Usage: prints.sh LINE CMD...: passes if CMD succeeds, and prints LINE and no more.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

expect_status 0 "${@:2}"
expect_text out "$1"
