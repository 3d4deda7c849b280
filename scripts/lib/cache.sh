# shellcheck shell=bash
# What is made once from Debian's packages, without root, and kept outside the checkout.

# own_apt_lists [APT-OPTION...]: fetches package lists into the current folder. The array own_apt
# then has the options that make apt use them.
# shellcheck disable=SC2120 # the options may be left out
own_apt_lists() {
    own_apt=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/apt"
        -o "APT::Sandbox::User=$(id -un)" "$@")
    mkdir -p lists/partial apt/archives/partial
    apt-get "${own_apt[@]}" -qq update || true
}

# cached NAME RECIPE CMD...: prints a folder of the cache, which changes with the text RECIPE. If it
# is missing, CMD runs in an empty folder with its path as a last argument, and must make it.
cached() (
    set -e
    local cache=${XDG_CACHE_HOME:-$HOME/.cache}/rdmx sum entry
    mkdir -p "$cache" || die 125 "cannot make $cache; set XDG_CACHE_HOME to a writable folder"
    sum=$(cksum <<<"$2")
    entry=$(realpath "$cache")/$1-${sum%% *}
    if [[ ! -d $entry ]]; then
        exec 9>"$entry.lock"
        flock -w 900 9 || die 125 "another process has held $entry.lock for 15 minutes"
    fi
    if [[ ! -d $entry ]]; then
        # shellcheck disable=SC2064 # the variable is local, so gone by the time of the trap
        trap "rm -rf ${entry@Q}.work" EXIT
        rm -rf "$entry.work"
        mkdir "$entry.work"
        cd "$entry.work"
        "${@:3}" "$entry"
    fi
    echo "$entry"
)
