#!/usr/bin/env bash
# Usage: verdicts.sh
#
# scripts/abi passes each kind of addition and fails each kind of break, on a tiny library.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/../scripts/check.sh"

copy_scripts
mkdir abi include compat lib
cat >original <<'END'
#define RDMX_LIMIT 8
struct rdmx_handle;
enum rdmx_flags {
    RDMX_FIRST = 1, RDMX_LAST = 2,
};
struct rdmx_opts {
    long size; int depth; int reserved[2]; int width; /* end of opts */
};
struct rdmx_item {
    long tag; /* end of item */
};
int rdmx_open(struct rdmx_opts *opts, struct rdmx_handle *handle, int count) BODY
int rdmx_post(struct rdmx_item *item) BODY
END

# build SED-SCRIPT [PRIVATE-FIELDS]
build() {
    sed "$1" original >edited
    sed 's/ BODY/;/' edited >include/tiny.h
    printf '#include "include/tiny.h"\nstruct rdmx_handle { %s };\n' "${2-int a;}" >tiny.c
    sed -n 's/ BODY/ { return 0; }/p' edited >>tiny.c
    expect_status 0 cc -g -shared -fPIC -o lib/librdmx.so tiny.c
}

passes() {
    build "$@"
    expect_status 0 scripts/abi .
}

# fails SED-SCRIPT REASON
fails() {
    build "$1"
    expect_status 1 scripts/abi .
    expect_line err "$2"
}

echo 'int other(void) { return 0; }' >other.c
expect_status 0 cc -g -shared -fPIC -o lib/librdmx-compat.so other.c
build ''
expect_status 0 scripts/abi --renew .

append='s|/\* end of opts|long more; &|'
passes '' 'long other[9];'
passes "$append"
passes 's/int reserved\[2\]/int used; int reserved/'
passes 's/RDMX_LAST = 2,/& RDMX_NEW = 4,/'
passes '1i #define RDMX_MORE 1\nint rdmx_more(void) BODY'

fails '/rdmx_post/d' 'Removed function'
fails 's/int count/long count/' 'parameter 3'
fails 's/int width;/int inserted; &/' 'offset changed'
fails "$append; s/int width/float width/" width
fails 's|/\* end of item|long more; &|' 'size changed from 64 to 128'
fails 's/RDMX_LAST = 2/RDMX_LAST = 4/' RDMX_LAST
fails 's/RDMX_LIMIT 8/RDMX_LIMIT 9/' RDMX_LIMIT

expect_status 0 cc -shared -fPIC -o lib/librdmx.so tiny.c
expect_status 1 scripts/abi .
expect_line err 'no debugging information'
