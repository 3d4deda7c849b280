#!/usr/bin/env bash
# Usage: reference.sh TEST BUILD. Tests of --help, the man pages and the API reference.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

build=$2

# Outside CI a stale reference is only reported, so that work on a header need not renew it.
is_current() {
    local status=0
    "$checkout/scripts/reference" --check --build "$build" || status=$?
    [[ $status == 3 && -z ${CI-} ]] && exit 77
    return "$status"
}

has_every_export() {
    local name names
    expect_status 0 python3 "$checkout/scripts/lib/api_pages.py" . "$checkout"/include/*.h
    names=$(nm -D --defined-only "$build/lib/librdmx.so" | grep -o ' T rdmx_[a-z0-9_]*')
    for name in ${names// T /}; do
        grep -qF "[\`$name()\`]" README.md || fail "the index lacks $name"
    done
}

commands_have_help_and_a_version() {
    local page command version
    version=$(rdmx --version)
    expect_status 0 python3 "$checkout/scripts/lib/man_pages.py" . "$build"/bin/*
    for page in *.1; do
        command=("${page%.1}")
        [[ -x $build/bin/${command[0]} ]] || command=(rdmx "${command[0]#rdmx-}")
        expect_status 0 "${command[@]}" --help
        expect_line out "^Usage: ${command[*]}( |$)"
        expect_status 0 "${command[@]}" --version
        expect_line out "^rdmx(-[a-z]+)? ${version#rdmx }$"
    done
}

# Each option that a parser takes is in the help, and so in the man page.
help_has_every_option() {
    local source option command
    for source in "$checkout"/tools/*.c "$checkout/sim/options.c"; do
        command=$(basename "${source/sim\/options/sim}" .c)
        while read -r option; do
            expect_status 0 rdmx "$command" --help
            expect_line out "--$option( |$)"
        done < <(grep -oP '\{"\K[a-z-]+(?=", \w+_argument)' "$source")
    done
}

man_pages_are_installed_and_render() {
    local page
    expect_status 0 cmake --install "$build/docs" --prefix "$PWD"
    for page in rdmx{,-info,-selftest,-serve,-launch,-sim,-ycsb}; do
        expect_status 0 groff -man -ww -Tascii -P-cbou "share/man/man1/$page.1"
        [[ ! -s $scratch/err ]] || fail "groff has warnings for $page.1"
        expect_line out "^ +$page - [a-z]"
        expect_line out '--help'
    done
}

scripts_have_help() {
    local script
    while read -r script; do
        expect_status 0 "$checkout/$script" --help
        expect_line out "^Usage: ($script|scripts/bench)( |$)"
    done < <(cd "$checkout" && find .ci bench scripts -type f -executable -not -path 'scripts/lib/*')
}

"$1"
