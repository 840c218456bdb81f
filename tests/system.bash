# shellcheck shell=bash
# For tests that act as an administrator, without touching the machine. Load it after helpers.

need_namespaces() {
    need_root
    need_fuse
    unshare --mount --pid --fork --mount-proc true || cannot_run "it needs a mount namespace"
}

# in_private_system COMMAND...: runs it where weightfs is installed in /usr/local/bin, /run is
# empty and /dev is a copy. All of that ends with the command, as do its mounts and its daemons.
in_private_system() {
    export -f enter_private_system
    unshare --mount --pid --fork --kill-child --mount-proc \
        bash -ec 'enter_private_system; "$@"' private "$@"
}

enter_private_system() {
    local dev point
    # This namespace's copy of another test's mount would keep that test's daemon alive.
    tac /proc/self/mounts | while read -r _ point _; do
        [[ $point != */weightfs-test.* || $point == "${WORK%/*}"/* ]] ||
            umount --no-mtab -cl "$(printf %b "${point//\\/\\0}")" 2>/dev/null || true
    done
    dev=$(mktemp -d "$WORK/../dev.XXXXXX")
    mount -t tmpfs -o mode=755 none "$dev"
    cp -a /dev/{null,zero,urandom,fuse,fd,stdin,stdout,stderr} "$dev"
    mount --no-mtab --move "$dev" /dev
    mount --no-mtab -t tmpfs -o mode=755 none /run
    mkdir /run/bin
    cp "$WEIGHTFS" /run/bin/weightfs
    cp "$BUILD_DIR/src/weightfs-fetch" /run/bin
    # Other programs in that folder stay reachable.
    mkdir /run/old-bin
    mount --bind /usr/local/bin /run/old-bin
    mount --bind /run/bin /usr/local/bin
    PATH=/usr/local/bin:$PATH:/run/old-bin
}
