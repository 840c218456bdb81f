# shellcheck shell=bash
# For the integrity and robustness tests, through "load stress/common" after "load helpers".

export FAULTFS=$BUILD_DIR/tests/stress/faultfs
export LOAD=$BUILD_DIR/tests/stress/load
export WEIGHTFS_FAIL_ALLOC=$BUILD_DIR/tests/stress/weightfs-fail-alloc

# stress_tool NAME [ARG...]: runs tests/stress/NAME.py, where teardown will find its mounts.
stress_tool() {
    TMPDIR=$WORK python3 "$TOP_DIR/tests/stress/$1.py" "${@:2}"
}

# make_model [LAYOUT [DIRECTORY]]: see make_model.py. The tensors' bytes go to want/.
make_model() {
    local made=$BATS_FILE_TMPDIR/${1:-plain}
    [ -d "$made" ] || stress_tool make_model "${1:-plain}" "$made/model" "$made/want"
    mkdir -p "${2:-src}"
    cp -a "$made/model/." "${2:-src}"
    cp -R "$made/want" .
}

# write_sums [DIRECTORY]: lists every file at the top of it in SHA256SUMS.
write_sums() {
    (cd "${1:-src}" && rm -f SHA256SUMS && sha256sum -- * >"$STATE/sums" && mv "$STATE/sums" SHA256SUMS)
}

# assert_served VIEW [TENSOR...]: these tensors, or else all of them, have their bytes in VIEW.
assert_served() {
    local view=$1 name
    shift
    (($#)) || set -- first early middle late last
    for name; do
        cmp "want/$name.f32" "$view/$name.f32" || return
    done
}

# damage_tensor FILE TENSOR: flips a byte in the middle of a tensor that FILE holds as a slice.
damage_tensor() {
    flip_byte "$1" "$(LC_ALL=C grep -abo "the centre of $2" "$1" | cut -d: -f1)"
}

# keeping_times FILE COMMAND...: puts the file's times back after the command.
keeping_times() {
    touch -r "$1" "$STATE/times"
    "${@:2}"
    touch -r "$STATE/times" "$1"
}

# assert_prefix_then_eio ORIGINAL: reading standard input gives EIO, after only original bytes.
assert_prefix_then_eio() {
    assert_fails_with 'Input/output error' dd of="$STATE/prefix" bs=4096 status=none
    cmp -n "$(stat -c %s "$STATE/prefix")" "$STATE/prefix" "$1"
}

# ---- A faulty filesystem beneath the source: see faultfs.c ----

# mount_faulty BACKING MOUNTPOINT: its rules go in faults/. Sets FAULTY_PID, for a test that stops
# it: unlike a held read, a request that it has yet to take does not keep the sender from exiting.
mount_faulty() {
    need_fuse
    mkdir -p faults "$2"
    local folder
    folder=$(mktemp -d "$STATE/faulty.XXXXXX")
    in_background supervise "$folder" "$FAULTFS" "$1" faults "$2" -f >/dev/null
    wait_until is_mounted "$2"
    wait_until test -s "$folder/pid"
    # shellcheck disable=SC2034 # the tests use it
    FAULTY_PID=$(<"$folder/pid")
}

# mount_unseen [ARG...]: mounts src at mnt, having moved it to backing, where stat sees no change.
mount_unseen() {
    mv src backing
    mount_faulty backing src
    touch faults/frozen
    mount_fs src mnt "$@"
}

# hold_reads NAME OFFSET: reads of NAME past OFFSET wait, until release_reads.
hold_reads() {
    rm -f "faults/$1.held"
    echo "$2" >"faults/$1.hold"
}

wait_until_held() {
    wait_until test -e "faults/$1.held"
}

release_reads() {
    rm "faults/$1.hold"
}

forget_reads() {
    rm -f faults/*.reads
}

# times_read NAME: how much of the faulty file src/NAME has been read, in whole file lengths.
times_read() {
    touch "faults/$1.reads"
    awk -v size="$(stat -c %s "src/$1")" '{ sum += $1 } END { print int(sum / size) }' "faults/$1.reads"
}

# is_opening PID: the process is asleep in a request to a FUSE daemon.
is_opening() {
    grep -qsE 'request_wait_answer|fuse' "/proc/$1/wchan"
}

# daemon_waits_for_source: one of its threads is asleep in a request to the filesystem beneath.
daemon_waits_for_source() {
    grep -qsE 'request_wait_answer|fuse_simple_request' "/proc/$DAEMON_PID"/task/*/wchan
}

stop_if_idle() {
    kill -STOP "$FAULTY_PID"
    wait_until threads_are "$FAULTY_PID" T || return
    threads_are "$DAEMON_PID" S && ! daemon_waits_for_source && return
    kill -CONT "$FAULTY_PID"
    false
}

# stall_source: stops faultfs between two requests. The kernel lets no process end, even on SIGKILL,
# while a request of its own has been taken and not answered.
stall_source() {
    wait_until stop_if_idle
}

# ---- Other surroundings ----

# mount_tmpfs DIRECTORY SIZE
mount_tmpfs() {
    need_root
    mkdir -p "$1"
    mount -t tmpfs -o "size=$2,mode=700" tmpfs "$1" || cannot_run "tmpfs cannot be mounted here"
}

# fill_up DIRECTORY: leaves no room on its filesystem.
fill_up() {
    assert_fails_with 'No space left' dd if=/dev/zero of="$1/filler" bs=4096 status=none
}

STRANGER=54321

# as_stranger COMMAND...: as a user who owns nothing and is in no group.
as_stranger() {
    setpriv --reuid "$STRANGER" --regid "$STRANGER" --clear-groups "$@"
}
