# shellcheck shell=bash disable=SC2016,SC2154 # page.sh sets the variables, and a block expands its own

stages() {
    scripts_that_stop
    ln -s "$checkout/src" .
    run_block
}

add_a_test() {
    touch locks.c
    printf '%s\n' 'cmake_minimum_required(VERSION 3.20)' 'project(tiny C)' 'enable_testing()' \
        'find_package(PkgConfig)' 'find_package(Threads)' 'set(RDMX_TOOLS ON)' \
        "include($checkout/cmake/Testing.cmake)" "$(<"$block")" >CMakeLists.txt
    expect_status 0 cmake -B built -G Ninja
    expect_status 0 ctest --test-dir built -N
    for place in shm rxe sim-verbs sim-mlx5; do
        expect_line out " locks.$place$"
    done
}

guest() {
    run_block scripts/ "$checkout/scripts/" build/bin "$build/bin"
    expect_line out rxe0
}

two_hosts() {
    run_block scripts/rxe-vm "$checkout/scripts/rxe-vm --cpus 1 --memory 512M --timeout 200" \
        "-n 100" "-n 20"
    expect_line out '^ *8 +20 '
}
