#!/usr/bin/env bash
# Usage: page.sh BUILD PAGE [BLOCK...]
#
# For each named block of the manual's PAGE, calls the function of that name in pages/PAGE.sh. It
# runs in an empty folder, with the block's text in the file $block, and uses the helpers below.
set -euo pipefail
build=$(realpath "$1") page=$2
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

# edited_block [OLD NEW]...: prints the block with each OLD, which must be there, replaced.
edited_block() {
    local text
    text=$(<"$block")
    while (($#)); do
        [[ $text == *"$1"* ]] || fail "the block no longer has: $1"
        text=${text//"$1"/"$2"}
        shift 2
    done
    printf '%s\n' "$text"
}

# run_block [OLD NEW]...: every command must succeed. Replace any host by one of the test's own.
run_block() {
    edited_block "$@" >"$scratch/commands"
    expect_status 0 bash -eo pipefail "$scratch/commands"
}

# run_block_in_job [OLD NEW]...: where "$RDMX_MEMCACHED" is a private memcached.
run_block_in_job() {
    edited_block "$@" >"$scratch/commands"
    expect_status 0 rdmx launch --memory-nodes 0 -- \
        env -u RDMX_RANK bash -eo pipefail "$scratch/commands"
}

# compile_block DECLARATIONS [OLD NEW]...: the block is statements. Compiles them, and links them.
compile_block() {
    mkdir include
    ln -s "$checkout/include" include/rdmx
    {
        printf '#include <%s.h>\n' errno stdio stdlib string sys/epoll
        printf '#include <%s>\n' include/rdmx/*.h | sed 's|include/||'
        echo "#include \"$checkout/examples/check.h\""
        echo "void snippet(void) { $1"
        edited_block "${@:2}" | sed 's/^ *\.\.\.$//'
        echo '}'
    } >snippet.c
    expect_status 0 cc -shared -fPIC -Wall -Wextra -Werror -Wno-{,maybe-}uninitialized \
        -Wno-unused-{,but-set-}variable -Iinclude snippet.c -Wl,--no-undefined "-L$build/lib" -lrdmx
}

# expect_block out|err: the block's lines were printed, but for their numbers and what ... skips.
expect_block() {
    local line numbers='s/\b(0x)?[0-9a-f]*[0-9][0-9a-f]*\b/N/g; s/[[:space:]]+/ /g'
    sed -E "$numbers" "$scratch/$1" >"$scratch/printed"
    while read -r line; do
        grep -qF -- "$line" "$scratch/printed" || fail "$1 has no line like: $line"
    done < <(sed -E "/^\\$ /d; $numbers; s/\.\.\./\n/g" "$block" | grep '[^ ]')
}

# run_console [OLD NEW]...: runs the lines that start with "$ ", and expects the others as output.
run_console() {
    local commands
    commands=$(edited_block "$@" | sed -n 's/^\$ //p')
    bash -c "$commands" >"$scratch/out" 2>&1 || true
    expect_block out
}

# with_memcached COMMAND: starts that memcached on a free $port, until the block's test ends.
with_memcached() {
    MEMCACHED_PORT_FILENAME=$PWD/port bash -c "exec $1 -U 0 -p -1" &
    # shellcheck disable=SC2064 # now, while the number is known
    trap "kill $!" EXIT
    await test -s port
    # shellcheck disable=SC2034 # for the caller
    port=$(sed -n 's/^TCP INET: //p' port)
}

# like_checkout: has the sources and this build, as `build`, where a block expects them.
like_checkout() {
    ln -s "$checkout"/{bench,examples} .
    ln -s "$build" build
}

# scripts_that_stop: our scripts, each of which ends once it has accepted its arguments. For those
# that would install, build or run these tests again; tests/scripts tests the rest of them.
scripts_that_stop() {
    cp -r "$checkout"/{scripts,.ci} .
    echo 'need_packages() { exit 0; }' >>scripts/lib/common.sh
}

# installed: this build, where CMake, pkg-config and the loader find it.
installed() {
    local prefix=$scratch/prefix library
    [[ -d $prefix ]] || expect_status 0 cmake --install "$build" --prefix "$prefix"
    library=$(find "$prefix" -name librdmx.so -printf %h)
    export CMAKE_PREFIX_PATH=$prefix PKG_CONFIG_PATH=$library/pkgconfig LD_LIBRARY_PATH=$library
}

# stand_in NAME EXAMPLE: one of the examples, as ./NAME.
stand_in() {
    ln -s "$build/examples/$2" "$1"
}

# skip REASON...
skip() {
    echo "skipped $name: $*"
    touch "$scratch/skipped"
    exit 0
}

mkdir "$scratch/blocks"
touch "$scratch"/{out,err}
"$checkout/tests/docs/check.py" --extract "$page" "$scratch/blocks"
# shellcheck source=/dev/null
. "$checkout/tests/docs/pages/$page.sh"

names=("${@:3}")
((${#names[@]})) || mapfile -t names < <(ls "$scratch/blocks")
((${#names[@]})) || fail "$page.md has no named block"
for name in "${names[@]}"; do
    echo "$page.md: $name"
    block=$scratch/blocks/$name
    cd "$(mktemp -d -p "$scratch/work")"
    ("$name")
done
[[ ! -e $scratch/skipped ]] || exit 77
