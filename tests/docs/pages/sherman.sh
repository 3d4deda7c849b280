# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

link_the_dialect() {
    [[ -e $build/lib/librdmx-compat.so ]] || skip "the layer is not built"
    installed
    cp "$checkout"/tests/compat/consumer/{main.cpp,Debug.h} .
    printf '%s\n' 'cmake_minimum_required(VERSION 3.10)' 'project(tree CXX)' "$(<"$block")" \
        'include_directories(.)' 'add_executable(tree main.cpp)' >CMakeLists.txt
    expect_status 0 cmake -B built -G Ninja
    expect_status 0 cmake --build built
    expect_status 0 rdmx sim -- built/tree
    expect_text out 'sherman on mlx5_0'
}

preset_the_counters() {
    local name
    with_memcached "memcached -u $(id -un) -l 127.0.0.1"
    run_block 11211 "$port"
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    for name in serverNum clientNum; do
        await first_to_count "$name"
    done
}

# The block's sets have no reply, so they may still be on their way.
first_to_count() {
    local reply
    printf 'incr %s 1\r\n' "$1" >&3
    read -rt 60 reply <&3
    [[ $reply == $'1\r' ]]
}

all_nodes_in_one_simulation() {
    stand_in benchmark primitives
    run_block
    expect_text out 'tag 42: lock taken, read "hello"'{,}
}
