#!/usr/bin/env bash
# Usage: packages.sh TEST BUILD VERSION
#
# Each test has CPack make a package of the files as they are now, committed or not, and uses it.
set -euo pipefail
# shellcheck source=tests/install/consumer.sh
. "$(dirname "$0")/consumer.sh"

build=$2 version=$3

skip() {
    echo "$*"
    exit 77
}

# hide FOLDER...: for the rest of this mount namespace.
hide() {
    local folder
    for folder; do
        [[ $scratch != "$folder"/* ]] || fail "TMPDIR must be outside $folder"
        [[ ! -d $folder ]] || expect_status 0 mount -t tmpfs none "$folder"
    done
}

# dpkg checks the dependencies against a copy of this host's list, and installs into a folder.
deb() {
    local name package isolated=(unshare --mount)
    command -v dpkg-shlibdeps >/dev/null || skip "there is no dpkg-shlibdeps"
    expect_status 0 cpack --config "$build/CPackConfig.cmake" -B made
    ! grep -i warning "$scratch/err" || fail "CPack warns"
    package=made/rdmx_${version}_$(dpkg --print-architecture).deb

    expect_status 0 dpkg-deb --field "$package" Depends
    for name in libc6 libibverbs1 ibverbs-providers libmemcached libinih libjson-c memcached; do
        expect_line out "(^| )$name"
    done
    expect_status 0 dpkg-deb --info "$package" shlibs
    expect_text out "librdmx"{,-compat}" 1 rdmx (>= $version)"
    expect_status 0 dpkg-deb --contents "$package"
    ! grep -vE '^(l|.{5}-..-).* root/root .* \./usr/' "$scratch/out" ||
        fail "those files are outside /usr, or not root's alone"

    mkdir -p "$scratch/root/var/lib/dpkg"
    cp /var/lib/dpkg/status "$scratch/root/var/lib/dpkg"
    fake ldconfig "touch '$scratch/ldconfig-ran'"
    expect_status 0 dpkg --root "$scratch/root" --log /dev/null \
        --force-not-root,script-chrootless --install "$package"
    [[ -e $scratch/ldconfig-ran ]] || fail "the dynamic linker was not told"
    for name in doc/rdmx/{copyright,changelog.gz} man/man1/rdmx{,-sim,-ycsb}.1.gz; do
        [[ -s $scratch/root/usr/share/$name ]] || fail "$name is missing"
    done

    ((EUID == 0)) || isolated+=(--map-current-user --keep-caps)
    "${isolated[@]}" mount -t overlay -o "lowerdir=$scratch/root/usr:/usr" none /usr ||
        skip "installed, but not used: that takes a mount namespace"
    "${isolated[@]}" "$0" installed "$build" "$version" "$scratch/root"
}

# The rest of deb, in a mount namespace: /usr shows the package's files, and the checkout is gone.
installed() {
    expect_status 0 mount -t overlay -o "lowerdir=$1/usr:/usr" none /usr
    hide "$build" "$checkout"
    [[ ! -e $checkout/include && ! -e $build/lib ]] || fail "the checkout is still there"
    export PATH=/usr/bin:/bin
    unset LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH

    expect_status 0 rdmx --version
    expect_text out "rdmx $version"
    expect_status 0 rdmx selftest
    local workload=(-P /usr/share/rdmx/workloads/workloada -p recordcount=200 -p operationcount=500)
    expect_status 0 rdmx-ycsb "${workload[@]}"
    expect_line out '^\[READ\], Return=OK, [1-9]'
    RDMX_DEVICE=mlx5_0 expect_status 0 rdmx sim -- rdmx-ycsb "${workload[@]}"
    expect_line out '^\[READ\], Return=OK, [1-9]'
    RDMX_DEVICE=mlx5_0 expect_status 0 rdmx sim --model cx6 -- rdmx-ycsb "${workload[@]}"
    expect_line err 'are modelled \(cx6\)'

    # shellcheck disable=SC2016 # the fences of a block
    sed -n '/^```sh set_up$/,/^```$/{/```/!p}' /usr/share/doc/rdmx/docs/tutorial.md >set-up
    expect_status 0 bash -e set-up
    expect_status 0 rdmx launch -- rdmx-examples/tutorial/1_read
    expect_text out 'key 42 has the count 7'

    expect_status 0 pkg-config --modversion rdmx
    expect_text out "$version"
    expect_status 0 cmake -B built -G Ninja -DCMAKE_IGNORE_PREFIX_PATH=/usr/local
    expect_status 0 cmake --build built
    check_programs built '\(/usr\)\?/lib'
}

# The archive becomes a repository, so FetchContent also proves that the library's files are in it.
# It fetches from a plain clone of that, which has no tag.
source_archive() {
    local tree=$PWD/rdmx-$version name
    local git=(git -C "$tree" -c user.name=test -c user.email=test@invalid)
    command -v git >/dev/null || skip "there is no git"
    export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
    expect_status 0 cpack --config "$build/CPackSourceConfig.cmake" -B made
    expect_status 0 tar -xvf "made/rdmx-$version.tar.gz"
    ! grep -E '/(\.git/|CMakeCache\.txt|CMakeFiles/)|\.(o|a|so)$' "$scratch/out" ||
        fail "the archive has more than sources"
    for name in .ci .clang-format LICENSE abi cmake docs include scripts src; do
        expect_status 0 diff -r "$checkout/$name" "$tree/$name"
    done
    [[ -x $tree/scripts/run ]] || fail "the scripts cannot be run"

    expect_status 0 "${git[@]}" init
    expect_status 0 "${git[@]}" add .
    expect_status 0 "${git[@]}" commit -m "Release $version"
    expect_status 0 git clone --no-tags "file://$tree" clone
    expect_status 0 cmake -B by-path -G Ninja "-DRDMX_URL=$PWD/clone"

    # This one build also stands for a host with old headers and none of the optional libraries.
    local configure=(cmake -B built -G Ninja "-DRDMX_URL=file://$PWD/clone" -DRDMX_HAVE_RAW_WQE=0)
    without_modules librdmacm libcurl libmemcached
    expect_status 0 "${configure[@]}"
    expect_status 0 cmake --build built --parallel "$(nproc)"
    expect_status 1 rdmx launch --size 1M -- built/c-rdmx
    expect_line err 'built without libmemcached'
    RDMX_ETCD=127.0.0.1:1 RDMX_MEMORY_NODES=1 RDMX_COMPUTE_NODES=1 expect_status 1 built/c-rdmx
    expect_line err 'built without etcd'
    RDMX_DEVICE=mlx5_0 RDMX_CM=1 expect_status 1 rdmx sim -- built/c++-rdmx
    expect_line err 'rdma_cm, which this rdmx was built without'

    without_modules librdmacm libcurl
    expect_status 0 "${configure[@]}"
    expect_status 0 cmake --build built --parallel "$(nproc)"
    check_programs built "$PWD/built"
    RDMX_DEVICE=mlx5_0 RDMX_BACKEND=verbs expect_status 0 rdmx sim -- built/c++-rdmx
    [[ ! -e built/_deps/rdmx-build/bin/rdmx && ! -e built/CPackConfig.cmake ]] ||
        fail "a project that wants the library got more"
}

"$1" "${@:4}"
