# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

# Follows the page's first block, once, on an installed tree. Each block then works in a copy.
begin() {
    local commands
    installed
    unset CMAKE_PREFIX_PATH PKG_CONFIG_PATH LD_LIBRARY_PATH RDMX_DEVICE
    commands=$(block=$scratch/blocks/set_up edited_block prefix=/usr 'prefix=$scratch/prefix')
    eval "$(grep -E '^(prefix=|export )' <<<"$commands")"
    if [[ ! -d $scratch/rdmx-examples ]]; then
        (cd "$scratch" && expect_status 0 env scratch="$scratch" bash -ec "$commands")
        [[ ! -s $scratch/err ]] || fail "the compiler complains"
    fi
    cp -a "$scratch/rdmx-examples" .
    cd rdmx-examples/tutorial || exit
}

# run_small: the block, with memory nodes that start sooner.
run_small() {
    run_console 'rdmx launch' 'rdmx launch --size 1M'
}

# expect_exactly PATTERN: those of the block's lines were printed as they are, numbers and all.
expect_exactly() {
    diff <(grep -E "$1" "$block") <(grep -E "$1" "$scratch/out") >&2 || fail "the page is wrong"
}

correct() {
    sed -i -e "/index_peek(/{r $scratch/blocks/correction" -e 'd}' 4_race.c
}

set_up() {
    begin
    expect_status 0 ldd 1_read
    expect_line out "librdmx.so.* => $scratch/prefix/"
}

first_read() {
    begin
    RDMX_DEVICE=shm run_small
    expect_exactly '^key'
}

lock() {
    begin
    RDMX_DEVICE=shm run_small
    expect_exactly '^key'
}

fibers() {
    begin
    export RDMX_DEVICE=shm
    run_small
    expect_exactly doorbells
    sed -i 's/define FIBERS 16/define FIBERS 1/' fill.h
    expect_status 0 make 3_fibers
    run_small
    expect_line out ' 2048 doorbells'
}

passes() {
    begin
    run_small
    expect_exactly audits
}

# Exactly as it is written, since the seed must fail for the reader too.
explained() {
    begin
    run_console
}

correction() {
    begin
    correct
    expect_status 0 make
    expect_status 0 rdmx sim --strict 2 -- rdmx launch --size 1M --compute-nodes 2 -- ./4_race
    expect_line err 'a READ was torn'
}

corrected() {
    begin
    correct
    run_small
    expect_exactly audits
}

# To within a twentieth, so that a small change in the library or the model leaves the page alone.
predicted() {
    begin
    run_small
    paste <(grep million "$block") <(grep million "$scratch/out") |
        awk '$1 < 0.95 * $6 || $1 > 1.05 * $6 { exit 1 }' || fail "the page has other figures"
}

failure() {
    begin
    RDMX_DEVICE=shm run_small
    expect_exactly '^(key|took)'
}

# memcached picks a free port, and writes it to a file once it listens.
cluster() {
    begin
    export MEMCACHED_PORT_FILENAME=$PWD/port
    edited_block 'serve --quiet' 'serve --quiet --size 1M' \
        '-p 11311' '-p -1' :11311 ':$(sed -n "s/^TCP INET: //p" port)' \
        'sleep 1' 'timeout 60 sh -c "until [ -s port ]; do sleep 0.1; done"' >"$scratch/edited"
    echo '$ wait' >>"$scratch/edited"
    block=$scratch/edited run_console
    expect_text out "$(grep -v '^\$' "$block")"
}
