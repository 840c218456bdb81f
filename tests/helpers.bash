# shellcheck shell=bash
# Shared by every tests/*/*.bats file, through "load helpers".
#
# Each test starts in an empty folder of its own, $WORK, with its own XDG_CACHE_HOME and with the
# weightfs under test first on PATH. However the test ends, its mounts and processes are removed.
# It fails if it outlasts TEST_TIMEOUT seconds, if a daemon crashes, or if a sanitizer reports.
# A file that defines setup or teardown itself calls common_setup first and common_teardown last.
#
# To run one file:  BUILD_DIR=/path/to/build bats tests/fuse/mount.bats

bats_require_minimum_version 1.5.0

# Every test loads this file again, and then has these from the first time.
if [ -z "${BATS_TEST_NAME:-}" ] || [ -z "${FIXTURES:-}" ]; then
    TOP_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
    if [ -z "${BUILD_DIR:-}" ]; then
        BUILD_DIR=$TOP_DIR/build
        [ ! -x "$TOP_DIR/src/weightfs" ] || BUILD_DIR=$TOP_DIR
    fi
    BUILD_DIR=$(realpath -m "$BUILD_DIR")
    WEIGHTFS=${WEIGHTFS:-$BUILD_DIR/src/weightfs}
    FIXTURES=$TOP_DIR/tests/fixtures
    TESTS_ROOT=$(realpath "${TMPDIR:-/tmp}")
    # Nothing is ever written to it, so a read with a timeout is a sleep that starts no process.
    SILENT_PIPE=$BATS_RUN_TMPDIR/silent
    [ -p "$SILENT_PIPE" ] || mkfifo "$SILENT_PIPE"
    export TOP_DIR BUILD_DIR WEIGHTFS FIXTURES TESTS_ROOT SILENT_PIPE
fi

setup() {
    common_setup
}

teardown() {
    common_teardown
}

# bats records the stack before each command, which costs more than most tests do. So it may do that
# only for the lines of the test itself.
common_setup() {
    # shellcheck disable=SC2016 # for the trap to expand
    trap '[[ ${FUNCNAME[0]:-} != "$BATS_TEST_NAME" ]] || bats_debug_trap "$BASH_SOURCE"' DEBUG
    [ -x "$WEIGHTFS" ] || fail "$WEIGHTFS is not built; set BUILD_DIR to the build folder"
    TEST_DIR=$TESTS_ROOT/weightfs-test.$SRANDOM
    WORK=$TEST_DIR/work
    STATE=$TEST_DIR/state
    umask 022
    mkdir "$TEST_DIR" "$WORK" "$TEST_DIR/cache"
    mkdir -m 1777 "$STATE" # a sanitizer opens its report here, whoever the user is
    export WORK XDG_CACHE_HOME=$TEST_DIR/cache PATH=${WEIGHTFS%/*}:$PATH LC_ALL=C.UTF-8
    export PYTHONPYCACHEPREFIX=$BUILD_DIR/pycache
    unset NOTIFY_SOCKET PYTHONDONTWRITEBYTECODE
    report_sanitizers_to "$STATE/sanitizer"
    cd "$WORK" || return
    local test_pid=$BASHPID
    in_background watchdog "$test_pid" >"$STATE/watchdog"
}

common_teardown() {
    [ -n "${TEST_DIR:-}" ] || return 0
    local verdict=0 file
    cd / || return
    # A faultfs that was left stopped would hold up the whole run.
    [ -z "${FAULTY_PID:-}" ] || kill -CONT "$FAULTY_PID" 2>/dev/null || true
    kill_descendants "$BASHPID"
    remove_mounts
    stop_daemons || verdict=1
    for file in "$STATE"/daemon.*/log; do
        [ ! -s "$file" ] || sed 's/^/daemon: /' "$file" | tail -n 60
    done
    for file in "$STATE"/timed-out "$STATE"/sanitizer.*; do
        [ -s "$file" ] || continue
        cat "$file"
        verdict=1
    done
    kill "$(<"$STATE/watchdog")" 2>/dev/null || true
    [ "$UID" = 0 ] || chmod -R u+rwX "$TEST_DIR" 2>/dev/null || true
    rm -rf --one-file-system "$TEST_DIR"
    return "$verdict"
}

# ---- Conditions ----

# fail MESSAGE: ends the test.
fail() {
    echo "$*" >&2
    return 1
}

# cannot_run REASON: a loud skip for a user, and a failure when CI is set.
cannot_run() {
    [ -z "${CI:-}" ] || fail "$1, and CI may not skip this test" || return
    skip "NOT TESTED: $1"
}

need_fuse() {
    { [ -r /dev/fuse ] && [ -w /dev/fuse ]; } || cannot_run "this user cannot open /dev/fuse"
    need_program fusermount3
}

need_root() {
    [ "$UID" = 0 ] || cannot_run "it needs root"
}

# need_program NAME...
need_program() {
    local name
    for name; do
        command -v "$name" >/dev/null || cannot_run "$name is not installed"
    done
}

# True if the binary under test was built with a sanitizer, and so cannot run under "ulimit -v".
sanitized() {
    grep -qaE '__[at]san_init' "$WEIGHTFS"
}

# wait_until COMMAND...: polls until it succeeds, for WAIT_TIMEOUT seconds at most.
wait_until() {
    local deadline=$((SECONDS + ${WAIT_TIMEOUT:-30}))
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*" || return
        pause 0.01
    done
}

# pause SECONDS
pause() {
    read -rt "$1" <>"$SILENT_PIPE" || true
}

# ---- Mounts ----

# mount_fs SOURCE MOUNTPOINT [ARG...]: runs "weightfs -f" and returns once it has mounted.
# Creates MOUNTPOINT. Sets DAEMON_PID, and DAEMON_LOG to a file that holds its messages.
mount_fs() {
    need_fuse
    DAEMON=$STATE/daemon.$SRANDOM
    mkdir -p "$2" "$DAEMON"
    export DAEMON_LOG=$DAEMON/log
    in_background supervise "$DAEMON" "$WEIGHTFS" "$@" -f >/dev/null
    wait_until test -s "$DAEMON/pid"
    DAEMON_PID=$(<"$DAEMON/pid")
    wait_until mounted_or_ended "$2"
    is_mounted "$2" || fail "weightfs ended with status $(<"$DAEMON/status") before mounting"
    ls "$2" >/dev/null
}

# mount_detached SOURCE MOUNTPOINT [ARG...]: lets weightfs go into the background, as it does by
# default. Creates MOUNTPOINT and sets DAEMON_PID.
mount_detached() {
    need_fuse
    mkdir -p "$2"
    local point
    point=$(realpath "$2")
    DAEMON=$(mktemp -d "$STATE/daemon.XXXXXX")
    "$WEIGHTFS" "$1" "$point" "${@:3}" 3>&- || return
    DAEMON_PID=$(ps -ww -C weightfs -o pid=,args= |
        point=" $point " awk 'index($0 " ", ENVIRON["point"]) { print $1; exit }')
    echo "$DAEMON_PID" >"$DAEMON/pid"
}

# unmount_fs MOUNTPOINT: unmounts it. If that leaves no mount, waits for the last daemon to end.
unmount_fs() {
    wait_until fusermount3 -uq "$1"
    [ -z "${DAEMON_PID:-}" ] || [ -n "$(own_mounts fuse.weightfs)" ] || wait_until has_ended "$DAEMON_PID"
}

# expect_daemon_exit STATUS: waits for the last daemon of mount_fs, which must end with STATUS.
expect_daemon_exit() {
    wait_until test -s "$DAEMON/status"
    assert_equal "$(<"$DAEMON/status")" "$1"
    touch "$DAEMON/expected"
}

# is_mounted PATH: asks the kernel's table, so it works for a dead or stopped daemon too.
is_mounted() {
    local point=$1
    [[ $point == /* ]] || point=$PWD/$point
    [[ $point/ != *@(//|/./|/../)* ]] || point=$(realpath -sm "$point")
    point=${point//\\/\\134}
    point=${point// /\\040}
    point=${point//$'\t'/\\011}
    [[ $(</proc/self/mounts) == *" ${point//$'\n'/\\012} "* ]]
}

# threads_are PID STATES: each thread is in one of them, by its letter in /proc.
threads_are() {
    local file line
    for file in "/proc/$1"/task/*/stat; do
        read -r line 2>/dev/null <"$file" || continue
        [[ ${line##*) } == ["$2"]* ]] || return
    done
}

# has_ended PID: a zombie counts, since a container may have nothing that reaps orphans.
has_ended() {
    threads_are "$1" ZX
}

# ---- Data ----

# copy_fixture NAME [DEST]: a writable copy of tests/fixtures/NAME, by default as "src".
copy_fixture() {
    cp -R "$FIXTURES/$1" "${2:-src}"
    chmod -R u+w "${2:-src}"
}

# copy_example [DEST]: the same for contrib/example.
copy_example() {
    FIXTURES=$TOP_DIR/contrib copy_fixture example "$@"
}

# assert_example_served FOLDER: its params/ has the bias that contrib/make-example.py wrote.
assert_example_served() {
    assert_equal "$(od -An -f "$1/params/layer.0.bias.f32" | xargs)" '-1 -0.75 -0.5 -0.25'
}

# flip_byte FILE OFFSET: inverts one byte in place.
flip_byte() {
    local byte
    byte=$(od -An -tu1 -j "$2" -N1 "$1")
    printf '%b' "\\0$(printf %o $((byte ^ 255)))" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

# edit_json FILE [JQ-OPTION...] FILTER
edit_json() {
    jq "${@:2}" "$1" >"$STATE/edited.json"
    cat "$STATE/edited.json" >"$1"
}

# sha256_of FILE
sha256_of() {
    sha256sum <"$1" | cut -d' ' -f1
}

# ---- status.json ----

# status_query MOUNTPOINT [JQ-OPTION...] FILTER
status_query() {
    jq -r "${@:2}" "$1/status.json"
}

# file_field MOUNTPOINT PATH FIELD: one field of a source file's entry.
file_field() {
    # shellcheck disable=SC2016 # these are jq's variables
    status_query "$1" --arg path "$2" --arg field "$3" '.files[] | select(.path == $path)[$field]'
}

# has_state MOUNTPOINT PATH STATE: a quiet test, for wait_until.
has_state() {
    [ "$(file_field "$1" "$2" state)" = "$3" ]
}

# assert_state MOUNTPOINT PATH STATE [TEXT]: TEXT must be part of the reason.
assert_state() {
    has_state "$1" "$2" "$3" || fail "$2 is not $3: $(status_query "$1" -c .)" || return
    [ $# -lt 4 ] || assert_contains "$(file_field "$1" "$2" reason)" "$4"
}

# assert_problem MOUNTPOINT TEXT...: one problem, read as "path: message", holds every TEXT.
assert_problem() {
    local all found text
    all=$(status_query "$1" '.problems[] | "\(.path): \(.message)"')
    found=$all
    for text in "${@:2}"; do
        found=$(grep -F -- "$text" <<<"$found") || fail "no problem says '${*:2}': $all" || return
    done
}

assert_no_problems() {
    assert_equal "$(status_query "$1" -c .problems)" '[]'
}

# ---- Assertions ----

# assert_equal ACTUAL EXPECTED
assert_equal() {
    [ "$1" = "$2" ] || fail "expected: $2"$'\n'"     got: $1"
}

# assert_contains STRING TEXT...
assert_contains() {
    local text
    for text in "${@:2}"; do
        [[ $1 == *"$text"* ]] || fail "'$text' is not in: $1" || return
    done
}

# assert_logged TEXT...: a thread of its own writes the daemon's log, so a line may follow its error.
assert_logged() {
    local text
    for text; do
        wait_until grep -qF -- "$text" "$DAEMON_LOG" || return
    done
}

# assert_lacks STRING TEXT
assert_lacks() {
    [[ $1 != *"$2"* ]] || fail "'$2' is in: $1"
}

# assert_fails_with TEXT COMMAND...: the command fails, and says TEXT on standard error.
assert_fails_with() {
    local message
    if message=$("${@:2}" 2>&1 >/dev/null); then
        fail "succeeded, but should have failed with '$1': ${*:2}"
    else
        assert_contains "$message" "$1"
    fi
}

# assert_eio FILE: it is listed, and opening or reading it gives EIO.
assert_eio() {
    [ -f "$1" ] || fail "$1 is not listed" || return
    assert_fails_with 'Input/output error' cat -- "$1"
}

# assert_open_eio FILE: it is listed, and the open itself gives EIO.
assert_open_eio() {
    [ -f "$1" ] || fail "$1 is not listed" || return
    assert_fails_with 'Input/output error' dd if="$1" count=0 status=none
}

# ---- Behind the helpers above ----

# Status 99 is none of weightfs's own, so a report cannot pass for an expected failure.
report_sanitizers_to() {
    local options=exitcode=99:log_path=$1
    export ASAN_OPTIONS=$options:allocator_may_return_null=1
    export TSAN_OPTIONS=$options:allocator_may_return_null=1:halt_on_error=1
    export UBSAN_OPTIONS=$options:print_stacktrace=1
}

# Runs a function as an orphan, so that neither bats nor a bare "wait" in a test waits for it.
# Prints its process id.
in_background() {
    (
        trap - DEBUG ERR EXIT
        set +eET
        "$@" </dev/null >/dev/null 2>&1 3>&- 4>&- &
        echo $!
    )
}

# supervise FOLDER COMMAND...: leaves the command's pid, log and status in FOLDER. It must not
# inherit ignored signals, as from nohup or from being in the background.
supervise() {
    report_sanitizers_to stderr
    env --default-signal "${@:2}" >"$1/log" 2>&1 &
    echo $! >"$1/pid"
    wait $!
    echo $? >"$1/status"
}

mounted_or_ended() {
    [ -s "$DAEMON/status" ] || is_mounted "$1"
}

# A process that waits on a hung mount cannot be killed, so the daemons go first.
watchdog() {
    local limit=${TEST_TIMEOUT:-120} file
    pause "$limit"
    echo "timed out after $limit seconds" >"$STATE/timed-out"
    for file in "$STATE"/daemon.*/pid; do
        [ -s "${file%/*}/status" ] || kill -KILL "$(<"$file")"
    done
    remove_mounts
    kill_descendants "$1"
}

kill_descendants() {
    local list child children
    for list in "/proc/$1"/task/*/children; do
        children=()
        read -ra children 2>/dev/null <"$list" || true
        for child in "${children[@]}"; do
            kill_descendants "$child"
            kill -KILL "$child" 2>/dev/null || true
        done
    done
}

# own_mounts [TYPE]: the mount points inside this test's folder, newest first.
own_mounts() {
    local lines point type i
    mapfile -t lines <<<"$(</proc/self/mounts)"
    for ((i = ${#lines[@]} - 1; i >= 0; i--)); do
        [[ ${lines[i]} == *" $TEST_DIR/"* ]] || continue
        read -r _ point type _ <<<"${lines[i]}"
        [ "$type" != "${1:-$type}" ] || printf '%b\n' "${point//\\/\\0}"
    done
}

remove_mounts() {
    local point
    [[ $(</proc/self/mounts) == *" $TEST_DIR/"* ]] || return 0
    own_mounts | while IFS= read -r point; do
        fusermount3 -uq "$point" || umount -cfl "$point" || fusermount3 -uqz "$point" || true
    done 2>/dev/null
}

# Fails if a daemon outlives its mount, or ended in a way that the test did not expect.
# SIGKILL (137) is a test's own doing.
stop_daemons() {
    local verdict=0 daemon pid
    for daemon in "$STATE"/daemon.*; do
        [[ -s $daemon/pid && ! -e $daemon/expected ]] || continue
        pid=$(<"$daemon/pid")
        if [ ! -s "$daemon/status" ] && ! wait_until has_ended "$pid"; then
            kill -KILL "$pid"
            verdict=1
        elif [ -e "$daemon/log" ]; then
            wait_until test -s "$daemon/status"
            [[ $(<"$daemon/status") == @(0|137) ]] ||
                fail "the daemon ended with status $(<"$daemon/status")" || verdict=1
        fi
    done
    return "$verdict"
}
