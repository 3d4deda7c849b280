#!/usr/bin/env bash
# Usage: parts.sh TEST
#
# What the scripts say when they configure rdmx on a host that lacks some libraries.
set -euo pipefail
# shellcheck source=tests/install/consumer.sh
. "$(dirname "$0")/consumer.sh"

configure() {
    bash -ec '. "$1/scripts/lib/common.sh"; configure built "${@:2}"' build "$checkout" "$@"
}

all_that_is_required_is_named() {
    without_modules libxxhash inih json-c librdmacm
    expect_status 1 configure -DRDMX_COMPAT=OFF -DRDMX_REQUIRE=commands
    expect_line err 'needs libxxhash>=0.8, inih, json-c>=0.14\.'
    expect_line err 'apt-get install libxxhash-dev libinih-dev libjson-c-dev$'
    expect_line err 'dnf install xxhash-devel inih-devel json-c-devel$'
    expect_status 1 configure -DRDMX_REQUIRE=simulator
    expect_line err 'needs .*json-c'
    expect_status 1 configure -DRDMX_REQUIRE=comands
    expect_line err "names 'comands'"
}

optional_parts_drop_out() {
    mkdir -p own/lib/pkgconfig old/rdma
    cp "$(pkg-config --variable pcfiledir libxxhash)/libxxhash.pc" own/lib/pkgconfig
    touch old/rdma/mlx5_user_ioctl_cmds.h
    without_modules libxxhash librdmacm libcurl

    CMAKE_PREFIX_PATH=$PWD/own CPATH=$PWD/old CXX=false expect_status 0 configure
    expect_line err 'librdmacm not found \(Debian: librdmacm-dev, Fedora and RHEL: rdma-core-devel\)$'
    sed -i 's/: [^:]* not found.*//' "$scratch/err"
    expect_text err 'build: no '{'rdma_cm or iWARP','jobs that meet in etcd','simulator (rdmx sim)'} \
        'build: no Rdma.h for the Sherman family'
}

"$1"
