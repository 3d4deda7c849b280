# shellcheck shell=bash
# Unpacks Debian's Arm64 libraries for a cross build, leaving this host's packages alone.

# shellcheck source=scripts/lib/cache.sh
. "$(dirname "${BASH_SOURCE[0]}")/cache.sh"

# make_sysroot PACKAGES DIR: works in the current folder, and renames the result to DIR.
make_sysroot() {
    local packages package link
    mapfile -t packages <<<"$1"
    say "fetching Arm64 libraries, once, into $2"
    : >status
    own_apt_lists -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
        -o "Dir::State::Status=$PWD/status" >&2
    apt-get "${own_apt[@]}" -qq install --download-only --no-install-recommends \
        "${packages[@]}" >&2 || die 125 "apt cannot download these for arm64: ${packages[*]}"
    for package in apt/archives/*.deb; do
        dpkg-deb -x "$package" tree || exit
    done
    # An absolute link would lead out to this host's own files.
    find tree -type l -lname '/*' | while read -r link; do
        ln -sfnr "tree$(readlink "$link")" "$link"
    done
    mv -T tree "$2"
}

# arm64_sysroot: prints the cached folder, making it if need be.
arm64_sysroot() {
    local packages
    packages=$(packages_of build test | grep -e '^lib.*-dev$' | grep -v mpi) || return
    cached sysroot-arm64 "$packages$(<"${BASH_SOURCE[0]}")" make_sysroot "$packages"
}
