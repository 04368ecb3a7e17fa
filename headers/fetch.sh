# shellcheck shell=bash
# What the scripts that rewrite snapshots share. They set $root to the top of the checkout.

export LC_ALL=C
cache=$(realpath -m "${HEADERS_CACHE:-${root:?}/target/headers}")

abi_gen() { cargo run --quiet --manifest-path "$root/Cargo.toml" -p abi-gen -- "$@"; }

# Each fetch_* unpacks package $1 into ./files.
fetch_pypi() {
    pip download --quiet --no-deps --only-binary=:all: --dest . "$1" &&
        unzip -q ./*.whl '*/libc/include/*-linux-any/*' -d files && rm ./*.whl
}

fetch_conda() {
    micromamba create --quiet --yes --no-deps --platform linux-64 --override-channels \
        --channel conda-forge --prefix "$PWD/files" "$1"
}

fetch_crates() {
    (cd / && cargo info --quiet "$1" >/dev/null) || return
    local unpacked=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"${1/@/-}")
    cp -r "${unpacked[0]}" files
}

# private_apt TYPE SUITE ARGUMENT... has lists of its own, so that the system's apt is left alone.
private_apt() {
    mkdir -p lists/partial && touch status
    # shellcheck disable=SC2016 # It is apt that expands this.
    local mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
    [ -n "$mirror" ] || { echo "apt knows no Debian archive: run apt-get update, or set DEBIAN_MIRROR" >&2 && return 1; }
    echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >sources.list
    local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$PWD/lists" -o "Dir::State::status=$PWD/status" -o "Dir::Cache=$PWD"
        -o APT::Architecture=amd64 -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update && "${apt[@]}" "${@:3}" && rm -r lists
}

# $2 is the suite.
fetch_debian() { private_apt deb "$2" download "$1" && dpkg-deb -x ./*.deb files; }

# Only upstream's own archive matters, and a mirror may lack Debian's additions to it.
fetch_debian_source() {
    private_apt deb-src "$2" source --download-only "$1" || true
    mkdir files && tar -xf ./*.orig.tar.* -C files --strip-components 1
}

# fetch REGISTRY PACKAGE prints a folder in which files/ is the unpacked package.
fetch() {
    local registry=$1 package=$2 into=$cache/${2//[^A-Za-z0-9._-]/-}
    echo "$into"
    [ -e "$into/complete" ] && return
    rm -rf "$into" && mkdir -p "$into"
    (
        cd "$into" || exit
        case $registry in
        pypi) fetch_pypi "$package" ;;
        conda) fetch_conda "$package" ;;
        crates) fetch_crates "$package" ;;
        debian:*) fetch_debian "$package" "${registry#*:}" ;;
        debian-source:*) fetch_debian_source "$package" "${registry#*:}" ;;
        *) false ;;
        esac && touch complete
    ) </dev/null >&2
}

fetch_or_say() { fetch "$@" || { echo "$2 cannot be fetched from $1; its snapshot is kept" >&2 && return 1; }; }

# Prints whether the script's arguments are --check, and refuses any others.
check_flag() {
    case $* in
    '') echo false ;;
    --check) echo true ;;
    *) echo "usage: $0 [--check]" >&2 && return 2 ;;
    esac
}

# require_digest PACKAGE FOLDER SHA256
require_digest() {
    local found
    found=$(cd "$2" && find . -name '*.h' -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
    [ "${found%% *}" = "$3" ] && return
    echo "the headers of $1 have SHA-256 ${found%% *}, not the pinned one" >&2
    return 1
}

# update KEPT NEW CHECK replaces KEPT with NEW. If CHECK is true it fails on a difference instead.
update() {
    if cmp -s "$1" "$2"; then
        echo "${1##*/}: unchanged"
    elif $3; then
        diff -u "$1" "$2"
    else
        cp "$2" "$1" && echo "${1##*/}: rewritten"
    fi
}
