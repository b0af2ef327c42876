# shellcheck shell=bash
# Sourced by a script in tests/install.d, to unpack a vendor's packages into the user's cache.

if [ "$(uname -m)" != x86_64 ]; then
    echo "$0: skipped: these libraries are built for x86_64 only" >&2
    exit
fi

cache=${XDG_CACHE_HOME:-$HOME/.cache}/hmem/$(basename "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

from_debian() {
    local target=$1 package
    local apt=(apt-get -qq -o "Dir::State::lists=$scratch/lists" -o "Dir::Cache=$scratch"
        -o "APT::Sandbox::User=$(id -un)")
    mkdir -p "$scratch/lists/partial" "$target"
    "${apt[@]}" update
    (cd "$scratch" && "${apt[@]}" download "${@:2}")
    for package in "$scratch"/*.deb; do
        dpkg-deb --extract "$package" "$target"
    done
}

from_conda_forge() {
    local conda
    if ! conda=$(type -P micromamba mamba conda | head -n 1) && [ -z "$conda" ]; then
        echo "$0: $2 comes from conda-forge." \
            "Put micromamba, mamba or conda on PATH and run this again." >&2
        exit 1
    fi
    "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2" || {
        echo "$0: $conda could not fetch $2 from conda-forge" >&2
        exit 1
    }
}

# Runs `HOW DIRECTORY ARGUMENT...` unless an earlier run finished it.
once() {
    local target=$cache/$1
    [ -e "$target/installed" ] && return
    rm -rf "$target"
    "$2" "$target" "${@:3}"
    touch "$target/installed"
}

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
