#!/usr/bin/env bats
# A check is made once however many wait for it, and holds up nothing else.
# faultfs holds the check half way for as long as a test needs.

load ../helpers
load ../stress/common

SLOW=model-00002-of-00003.safetensors

setup() {
    common_setup
    make_model shards backing
    write_sums backing
    mount_faulty backing src
}

# start_cat PATH OUTPUT: sets READER. As at a terminal, SIGINT is not ignored.
start_cat() {
    env --default-signal cat "$1" >"$2" 3>&- &
    READER=$!
}

mount_with_a_held_check() {
    mount_fs src mnt -o cache=none
    forget_reads
    hold_reads "$SLOW" 100000
    start_cat mnt/params/middle.f32 got
    wait_until_held "$SLOW"
}

@test "32 simultaneous opens hash a file once, while other files stay readable" {
    mount_with_a_held_check
    readers=()
    for number in {2..32}; do
        start_cat mnt/f32/middle.f32 "got$number"
        readers+=("$READER")
    done
    for reader in "${readers[@]}"; do
        wait_until is_opening "$reader"
    done

    assert_served mnt/params first late
    cmp backing/config.json mnt/files/config.json
    ls -lR mnt >/dev/null
    assert_state mnt "$SLOW" pending
    [ ! -s got ]

    release_reads "$SLOW"
    wait
    for file in got*; do
        cmp want/middle.f32 "$file"
    done
    assert_equal "$(file_field mnt "$SLOW" hash_passes)" 1
}

@test "several names for one file are hashed once" {
    ln "backing/$SLOW" backing/hard
    ln -s "$SLOW" backing/soft
    write_sums backing
    mount_fs src mnt -o cache=none
    forget_reads
    for name in "$SLOW" hard soft; do
        dd if="mnt/files/$name" count=0 status=none
        assert_state mnt "$name" verified
    done
    assert_equal "$(($(times_read "$SLOW") + $(times_read hard) + $(times_read soft)))" 1
}

@test "Ctrl-C and other fatal signals end a waiting cat, and the check goes on" {
    mount_with_a_held_check
    for signal in INT TERM HUP KILL; do
        wait_until is_opening "$READER"
        kill -s "$signal" "$READER"
        wait_until has_ended "$READER"
        wait "$READER" || assert_equal "$(kill -l $?)" "$signal"
        [ "$signal" = KILL ] || start_cat mnt/params/middle.f32 got
    done

    release_reads "$SLOW"
    wait_until has_state mnt "$SLOW" verified
    assert_equal "$(times_read "$SLOW")" 1
}

@test "harmless signals do not end the wait, and a fatal one after them still does" {
    mount_with_a_held_check
    survivor=$READER
    start_cat mnt/params/middle.f32 unwanted
    for reader in "$survivor" "$READER"; do
        wait_until is_opening "$reader"
        kill -s STOP "$reader"
        kill -s WINCH "$reader"
        kill -s CONT "$reader"
    done
    # The daemon has seen those interrupts by the time that it has answered a later request.
    assert_served mnt/params first
    kill -s INT "$READER"
    wait_until has_ended "$READER"

    release_reads "$SLOW"
    wait "$survivor"
    cmp want/middle.f32 got
}

@test "a timer's signals do not make a waiting open fail with EINTR" {
    mount_fs src mnt -o cache=none
    hold_reads "$SLOW" 100000
    python3 - <<'PYTHON' 3>&- &
import ctypes, signal, sys
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
# Python's own open would hide EINTR by trying again.
fd = ctypes.CDLL(None).open(b"mnt/params/middle.f32", 0)
signal.setitimer(signal.ITIMER_REAL, 0)
sys.exit(fd < 0)
PYTHON
    timed=$!
    wait_until_held "$SLOW"
    # Interrupts are looked at in turn: once a later one has been acted on, so has the timer's.
    start_cat mnt/params/middle.f32 unwanted
    wait_until is_opening "$READER"
    kill -s INT "$READER"
    wait_until has_ended "$READER"

    release_reads "$SLOW"
    wait "$timed"
}

@test "status.json shows the progress of a running check" {
    head -c 4000000 /dev/zero >backing/large
    write_sums backing
    mount_fs src mnt -o cache=none
    hold_reads large 3000000
    start_cat mnt/files/large got
    wait_until_held large

    checked=$(file_field mnt large checked_bytes)
    ((checked > 0 && checked <= 3000000))
    release_reads large
    wait "$READER"
    assert_equal "$(file_field mnt large checked_bytes)" 4000000
}
