# shellcheck shell=bash
# What the scripts share: messages, package installation, CMake builds and background jobs.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

# die STATUS MESSAGE...
die() {
    say "${@:2}"
    exit "$1"
}

usage_error() {
    die 2 "$* (see --help)"
}

# A script's help is the comment at its top.
print_help() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

# rows_of GROUP...: those groups' lines of scripts/packages.
rows_of() {
    local group
    for group; do
        grep -qxF "[$group]" "$root/scripts/packages" || die 2 "no [$group] in scripts/packages"
        awk -v want="[$group]" '/^\[/ { on = $0 == want; next } on && /^[a-z0-9]/' \
            "$root/scripts/packages"
    done
}

# packages_of GROUP...
packages_of() {
    local rows
    rows=$(rows_of "$@") || exit
    cut -d ' ' -f 1 <<<"$rows"
}

# missing_packages PACKAGE...
missing_packages() {
    local installed
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null |
        sed -n 's/^installed //p') || true
    printf '%s\n' "$@" | grep -vxF "$installed" | sort -u || true
}

as_root() {
    if [[ $(id -u) == 0 ]]; then
        "$@"
    else
        sudo "$@"
    fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

# retire_service NAME: Debian starts a server on installing it. Jobs and tests start their own.
retire_service() {
    if [[ -d /run/systemd/system ]]; then
        as_root systemctl disable --now "$1"
    else
        as_root invoke-rc.d "$1" stop && as_root update-rc.d "$1" disable
    fi >&2 || say "could not turn off the $1 service; rdmx does not need it"
}

# Asks for a password only on a terminal, and only of someone whom sudo will serve.
can_be_root() {
    [[ $(id -u) == 0 ]] || sudo -n true 2>/dev/null || { [[ -t 2 ]] && has_any sudo && sudo -v; }
}

# name_packages GROUP...: for a system without apt.
name_packages() {
    say "there is no apt here, so nothing is installed. Going on with what there is."
    rows_of "$@" | awk '
        function add(list, word) { if (!seen[list, word]++) words[list] = words[list] " " word }
        NF == 1 { add("debian", $1) }
        NF > 1 { add("rpm", $2); for (i = 3; i <= NF; i++) add("any", $i) }
        END {
            if (words["any"]) print "  programs and pkg-config modules to have:" words["any"]
            if (words["rpm"]) print "  on Fedora and RHEL: dnf install" words["rpm"]
            if (words["debian"]) print "  and what Debian calls:" words["debian"]
        }' >&2
}

# need_packages GROUP...: installs what is missing of those groups of scripts/packages. Where it may
# not, it says what is missing, and leaves it to CMake to find what it can.
need_packages() {
    local list wanted missing
    list=$(packages_of "$@") || exit
    mapfile -t wanted <<<"$list"
    if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
        name_packages "$@"
        return
    fi

    mapfile -t missing < <(missing_packages "${wanted[@]}")
    ((${#missing[@]})) || return 0
    local install=(install -y --no-install-recommends "${missing[@]}")
    local cure="An administrator can run: apt-get update && apt-get ${install[*]}"
    if ! can_be_root; then
        say "without root, going on with what there is. $cure"
        return
    fi

    say "installing ${missing[*]}"
    # One unreachable source fails the update, although the others may have all that we need.
    apt_get update || say "apt-get update failed; trying the lists at hand"
    if ! apt_get "${install[@]}"; then
        # The tests would skip what they lack.
        [[ $* == build ]] || die 1 "the installation failed. $cure"
        say "the installation failed; going on with what there is. $cure"
        return
    fi
    [[ " ${missing[*]} " != *" memcached "* ]] || retire_service memcached
    [[ " ${missing[*]} " != *" etcd-server "* ]] || retire_service etcd
}

# quietly CMD...: shows CMD's output, on standard error, only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    printf '%s\n' "$output" >&2
    return 1
}

# has_any PROGRAM...
has_any() {
    [[ $(command -v "$@") ]]
}

# What CMake needs before it can say what else is missing.
need_build_tools() {
    local missing=() compiler=${CC:-cc} list
    has_any cmake || missing+=(cmake)
    has_any "${compiler%% *}" gcc clang || missing+=("a C compiler")
    has_any ninja make || missing+=("ninja or make")
    has_any "${PKG_CONFIG:-pkg-config}" || missing+=(pkg-config)
    ((${#missing[@]})) || return 0
    printf -v list '%s, ' "${missing[@]}"
    die 1 "nothing can be built without ${list%, }"
}

# configure DIR [CMAKE-OPTION...]: says which parts are left out.
configure() {
    local generator=() line
    need_build_tools
    # A folder that is configured keeps its generator, which CMake refuses to change.
    [[ -f $1/CMakeCache.txt ]] || ! has_any ninja || generator=(-G Ninja)
    # CMake's complaints come on standard error.
    quietly without_output cmake -S "$root" -B "$1" "${generator[@]}" "${@:2}" || return
    [[ ! -f $1/left-out.txt ]] || while read -r line; do say "$line"; done <"$1/left-out.txt"
}

without_output() {
    "$@" >/dev/null
}

# compile DIR [TARGET...]: shows progress on a terminal, and elsewhere only failures.
compile() {
    local command=(cmake --build "$1" --parallel "$(nproc)")
    (($# == 1)) || command+=(--target "${@:2}")
    if [[ -t 2 ]]; then
        "${command[@]}" >&2
    else
        quietly "${command[@]}"
    fi
}

# The one configuration that has every source file in it.
# shellcheck disable=SC2034 # for scripts/test and scripts/lint
readonly everything=(-DRDMX_TESTS=ON -DRDMX_BENCHMARKS=ON)

# at_exit FUNCTION: runs it however the script ends, and to its end even if Ctrl-C comes twice.
# shellcheck disable=SC2064 # the name is wanted now
at_exit() {
    local signal finish="set +e; trap '' HUP INT PIPE TERM; trap - EXIT; $1"
    trap "$finish" EXIT
    # A pending signal can interrupt the EXIT trap at its start, so each one does the work itself.
    for signal in HUP INT PIPE TERM; do
        trap "$finish; exit $((128 + $(kill -l $signal)))" $signal
    done
}

# Sets $work to a new folder, which goes when the script ends.
make_work() {
    work=$(mktemp -d -t "rdmx-${0##*/}.XXXXXX")
    at_exit remove_work
}

remove_work() {
    rm -rf "$work"
}

# in_background CMD...: as a process group, $!, which ends if this script does.
in_background() {
    set -m
    "$@" </dev/null &
    set +m
    at_exit end_background
}

end_background() {
    local job
    for job in $(jobs -pr); do
        kill -- "-$job" 2>/dev/null || true
    done
    wait
}
