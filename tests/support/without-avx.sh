#!/usr/bin/env bash
# Usage: without-avx.sh PROGRAM [ARGUMENT...]
# Runs it on a plain x86-64 CPU. QEMU ends it at the first instruction that such a CPU lacks.
set -euo pipefail

if ! command -v qemu-x86_64 >/dev/null; then
    echo "skipped: install qemu-user"
    exit 77
fi
exec qemu-x86_64 -cpu qemu64 "$@"
