# shellcheck shell=bash
# What the scripts' tests share. Each test is a function, run by name in a folder of its own.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "FAILED: $*" >&2
    tail -v -n 60 "$scratch/out" "$scratch/err" >&2
    exit 1
}

# expect_status STATUS CMD...: leaves CMD's output in $scratch/out and $scratch/err.
expect_status() {
    local status=0
    "${@:2}" >"$scratch/out" 2>"$scratch/err" || status=$?
    ((status == $1)) || fail "exit status $status, not $1, from: ${*:2}"
}

# expect_line FILE REGEX: FILE is in $scratch.
expect_line() {
    grep -qE -- "$2" "$scratch/$1" || fail "no line of $1 matches: $2"
}

# expect_text out|err LINE...: those lines and no others.
expect_text() {
    printf '%s\n' "${@:2}" | diff - "$scratch/$1" >&2 || fail "$1 is not as expected"
}

# await CMD...: until it succeeds.
await() {
    local deadline=$((SECONDS + 240))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never came true: $*"
        sleep 0.1
    done
}

# fake NAME BODY: a stand-in for a program, found first on PATH.
fake() {
    mkdir -p "$scratch/fakes"
    printf '#!/bin/bash\n%s\n' "$2" >"$scratch/fakes/$1"
    chmod +x "$scratch/fakes/$1"
    [[ $PATH == "$scratch/fakes":* ]] || PATH=$scratch/fakes:$PATH
}

# copy_scripts: makes the current folder a project with our scripts and nothing else.
copy_scripts() {
    cp -r "$checkout/scripts" .
}

mkdir "$scratch/work"
cd "$scratch/work" || exit
