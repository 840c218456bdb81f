# shellcheck shell=bash
# What quickstart, run-tests, build-deb and .ci/run share: packages, and a build out of tree.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(autoconf automake fuse3 gcc libc6-dev libcjson-dev libcurl4-openssl-dev
    libexpat1-dev libfuse3-dev libisal-dev libpng-dev libseccomp-dev libsnappy-dev libssl-dev libutf8proc-dev
    libpcre2-dev libxxhash-dev libyaml-dev libzstd-dev make pkg-config zlib1g-dev)
test_packages=(acl attr bash-completion bats bindfs jq libcmocka-dev openssl procps python3 strace
    zsh)

say() {
    printf '==> %s\n' "$*"
}

is_installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "There is no sudo here. Run this as root, then try again: $*" >&2
        return 1
    fi
}

# install_packages [PACKAGE...]: whichever of these, and of the build's own, are missing.
install_packages() {
    local name missing=()
    if ! command -v apt-get >/dev/null; then
        say "This is not Debian or Ubuntu; assuming the equivalents of: ${build_packages[*]} $*"
        return
    fi
    for name in "${build_packages[@]}" "$@"; do
        is_installed "$name" || missing+=("$name")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing ${missing[*]}"
    as_root apt-get update -qq || say "Could not refresh every package list; trying those at hand"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_test_packages() {
    install_packages "${test_packages[@]}" "$@"
}

# A release tarball has its configure script already.
write_configure() {
    [ -x "$top/configure" ] || (cd "$top" && autoreconf --install 2>&1 | sed '/: installing /d')
}

# configure_in FOLDER [CONFIGURE-ARGUMENT...]
configure_in() {
    write_configure
    mkdir -p "$1"
    (cd "$1" && "$top/configure" --quiet "${@:2}")
}

# make_in FOLDER [MAKE-ARGUMENT...]
make_in() {
    make -s --no-print-directory -j"$(nproc)" -C "$@"
}
