#!/usr/bin/env bash
# Usage: commands.sh TEST. Tests of scripts/run, test and lint, on a tiny project made for each.
set -euo pipefail
# shellcheck source=tests/scripts/check.sh
. "$(dirname "$0")/check.sh"

# tiny_project FOLDER CMAKE-LINE...: our scripts and build rules around one folder of sources.
tiny_project() {
    copy_scripts
    cp -r "$checkout"/{cmake,.clang-format,.clang-tidy} .
    sed -i '/^[a-z0-9]/ { /^cmake$/!d }' scripts/packages
    mkdir -p "$1" tests
    echo '^bad\.' >tests/slow
    printf '%s\n' "${@:2}" >"$1/CMakeLists.txt"
    cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.20)
project(tiny LANGUAGES C)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
include(cmake/Flags.cmake)
set(RDMX_TOOLS ON)
enable_testing()
include(cmake/Testing.cmake)
add_subdirectory($1)
END
}

# cmocka_program FILE BODY...: with a case, case_N, for each BODY.
cmocka_program() {
    local i cases=''
    {
        printf '#include <%s.h>\n' setjmp stdarg stddef stdint stdlib cmocka
        for ((i = 2; i <= $#; i++)); do
            echo "static void case_$((i - 1))(void **state) { (void)state; ${!i} }"
            cases+="cmocka_unit_test(case_$((i - 1))),"
        done
        echo "int main(void) { const struct CMUnitTest t[] = {$cases};"
        echo "return cmocka_run_group_tests(t, NULL, NULL); }"
    } >"$1"
}

run_lets_arguments_win() {
    tiny_project bench 'add_executable(rdmx-ycsb echo.c)'
    echo '#include <stdio.h>
          int main(int n, char **v) { while (--n) puts(*++v); return 3; }' >bench/echo.c

    expect_status 3 scripts/run -p 'a=b c'
    expect_text out -P "$PWD/bench/ycsb/workloads/workloada" -p recordcount=100000 \
        -p operationcount=1000000 -threads 2 --depth 8 -p 'a=b c'
    expect_status 3 scripts/run -P mine
    expect_text out -threads 2 --depth 8 -P mine

    echo broken >bench/echo.c
    expect_status 1 scripts/run
    expect_line err 'echo.c:1'
    [[ ! -s $scratch/out ]] || fail "a failed build wrote to standard output"
}

test_counts_every_outcome() {
    tiny_project tests 'rdmx_test_program(good good.c)' 'rdmx_test_program(bad bad.c)' \
        'rdmx_test(good ON shm rxe COMMAND good)' 'rdmx_test(bad ON host COMMAND bad)' \
        'rdmx_test(plain ON host COMMAND true)' 'rdmx_test(absent ON host COMMAND no-such-thing)' \
        'rdmx_test(unable ON host COMMAND sh -c "exit 77")'
    cmocka_program tests/good.c '' 'skip();' ''
    cmocka_program tests/bad.c 'fail();' '' '_Exit(1);'

    expect_status 1 scripts/test host
    expect_line out '^skipped \[host\] good.shm: case_2$'
    expect_line out '^failed \[host\] bad.host: case_1$'
    expect_line out '^failed \[host\] absent.host$'
    [[ $(tail -n 1 "$scratch/out") == '4 passed, 2 failed, 2 skipped' ]] || fail "wrong totals"

    expect_status 1 scripts/test
    expect_line out '^failed \[quick\] absent.host$'
    expect_line out '^3 passed, 1 failed, 2 skipped$'
    expect_status 1 scripts/test -R bad
    expect_line out '^failed \[host\] bad.host: case_1$'

    expect_status 0 scripts/test -R good host
    expect_line out '^2 passed, 0 failed, 1 skipped$'
    expect_status 1 scripts/test -R unable host
    expect_line out 'no test ran'

    fake qemu-system-x86_64 'exit 1'
    expect_status 1 scripts/test rxe
    expect_line out '^failed \[rxe\] \(the stage did not finish\)'

    cmocka_program tests/good.c 'int unused;'
    expect_status 1 scripts/test -R plain host
    expect_line out 'the build failed'
    expect_status 2 scripts/test hots
}

test_ends_its_stages_when_interrupted() {
    local pid status=0
    tiny_project tests \
        "rdmx_test(slow ON host COMMAND flock $PWD/held -c \"touch $PWD/up && sleep 60\")"
    set -m # without job control, a background job would ignore SIGINT
    bash scripts/test host >"$scratch/out" 2>"$scratch/err" &
    pid=$!
    await test -e up
    kill -INT "$pid" "$pid"
    wait "$pid" || status=$?
    ((status == 130)) || fail "exit status $status, not 130"
    flock -w 30 held true || fail "the test is still running"
}

test_runs_the_sanitizers() {
    tiny_project tests 'rdmx_test_program(leak leak.c)' 'rdmx_test_program(race race.c)' \
        'rdmx_test_program(other other.c)' 'rdmx_test(other ON host COMMAND other)' \
        'rdmx_test(leak ON shm sim-mlx5 COMMAND leak LABELS sanitize)' \
        'rdmx_test(race ON shm rxe COMMAND race LABELS sanitize)'
    cmocka_program tests/leak.c 'for (int i = 0; i < 9; i++) *(volatile char *)malloc(9) = 0;'
    echo 'never compiled' >tests/other.c
    echo '#include <pthread.h>
          #include <stdatomic.h>
          static volatile long shared;
          static atomic_int written;
          static void *writer(void *arg) {
              shared = 1; atomic_store_explicit(&written, 1, memory_order_relaxed); return arg;
          }
          int main(void) {
              pthread_t t;
              pthread_create(&t, 0, writer, 0);
              while (!atomic_load_explicit(&written, memory_order_relaxed)) sched_yield();
              shared = 2;
              return pthread_join(t, 0);
          }' >tests/race.c

    expect_status 1 scripts/test asan tsan
    expect_line out '^failed \[asan\] leak.shm$'
    expect_line out '^failed \[tsan\] race.shm$'
    expect_line out '^3 passed, 2 failed, 0 skipped$'
}

lint_fails_on_each_kind_of_finding() {
    command -v clang-tidy clang-format shellcheck | wc -l | grep -qx 3 || exit 77
    tiny_project src 'add_executable(one main.c)' 'add_executable(two main.c)'
    printf 'int main(void)\n{\n    return 0;\n}\n' >src/main.c
    expect_status 0 scripts/lint src/main.c scripts/run

    printf 'int main(void)\n{\n    int *p = 0;\n    return *p;\n}\n' >src/main.c
    expect_status 1 scripts/lint src/main.c
    expect_line err 'NullDereference'

    echo 'int  spaced;' >src/header.h
    expect_status 1 scripts/lint src/header.h
    # shellcheck disable=SC2016 # the fault to be found
    printf '#!/bin/sh\necho $1\n' >unquoted
    expect_status 1 scripts/lint unquoted
    expect_line err SC2086
    expect_status 2 scripts/lint absent.c
}

# need GROUP...: need_packages as an ordinary user, where only "present" is installed.
need() {
    fake id 'echo 1000'
    fake dpkg-query 'echo "installed present"; echo "config-files removed"; exit 1'
    fake sudo "echo \"\$*\" >>'$scratch/calls'"
    bash -ec '. scripts/lib/common.sh; need_packages "$@"' need "$@"
}

only_missing_packages_are_installed() {
    copy_scripts
    printf '%s\n' '[a]' present '[b]' '# note' present removed '[c]' memcached >scripts/packages

    expect_status 0 need a
    [[ ! -e $scratch/calls ]] || fail "apt ran with nothing missing"
    expect_status 0 need a b
    expect_line calls ' install -y --no-install-recommends removed$'
    [[ $(grep -c ' update$' "$scratch/calls") == 1 ]] || fail "not one update"
    ! grep -q memcached "$scratch/calls" || fail "touched a memcached that we did not install"
    expect_status 0 need c
    expect_line calls 'disable --now memcached|memcached stop'
    expect_status 2 need unknown
}

# only_programs PROGRAM...: PATH has those, the stand-ins, and what a shell and a compiler use.
only_programs() {
    local program
    mkdir -p "$scratch/bin"
    for program in "$@" as awk bash cut dirname env grep ld nproc sed sh sort uname; do
        ln -sf "$(command -v "$program")" "$scratch/bin"
    done
}

build_goes_on_without_root_or_apt() {
    local build=(env "PATH=$scratch/bin" scripts/build)
    tiny_project src 'add_executable(tiny main.c)'
    echo 'int main(void) { return 0; }' >src/main.c
    cp "$checkout/scripts/packages" scripts

    only_programs cc
    expect_status 1 "${build[@]}"
    expect_line err 'modules to have: .* libibverbs .* json-c '
    expect_line err 'dnf install .* rdma-core-devel '
    expect_line err 'built without cmake, ninja or make, pkg-config$'

    fake id 'echo 1000'
    fake dpkg-query 'echo "installed cmake"'
    fake apt-get 'exit 100'
    fake sudo "echo \"\$*\" >>'$scratch/calls'; exit 1"
    only_programs cc cmake make pkg-config id dpkg-query apt-get sudo
    expect_status 0 "${build[@]}"
    expect_line err 'without root, .* apt-get install .* ninja-build '
    expect_text calls '-n true'
    expect_status 0 build/bin/tiny
}

"$1"
