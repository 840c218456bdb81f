#!/usr/bin/env bats
# A source that hangs holds up only those who need it, and they can be killed.

load ../helpers
load ../stress/common
load ../discover/live

# More than the 64 threads or 48 reads ahead that a daemon with fixed pools would have.
CROWD=70
export WAIT_TIMEOUT=15

# SOURCE has a healthy checkpoint, and links to a faulty folder with the files slow1, slow2, ...
setup() {
    common_setup
    make_model
    mkdir backing
    for ((number = 1; number <= CROWD; number++)); do
        printf '%8000d' "$number" >"backing/slow$number"
    done
    mount_faulty backing faulty
    ln -s ../faulty src/far
    (cd src && sha256sum far/* >SHA256SUMS)
}

teardown() {
    rm -f faults/*.hold
    common_teardown
}

# start_reader COMMAND...: sets READER once the command waits for the daemon.
start_reader() {
    env --default-signal "$@" >/dev/null 2>&1 3>&- &
    READER=$!
    wait_until is_opening "$READER"
}

kill_reader() {
    kill -s "${1:-KILL}" "$READER"
    wait_until has_ended "$READER"
}

assert_the_rest_is_served() {
    cat mnt/params/middle.f32 mnt/files/config.json >got 3>&- &
    wait_until has_ended $!
    cat want/middle.f32 src/config.json | cmp - got
    assert_state mnt far/slow1 "$1"
}

thread_count() {
    awk '/^Threads:/ { print $2 }' "/proc/$DAEMON_PID/status"
}

all_are_held() {
    local held=(faults/*.held)
    ((${#held[@]} == CROWD))
}

hold_all() {
    for ((number = 1; number <= CROWD; number++)); do
        echo 0 >"faults/slow$number.hold"
    done
}

@test "a crowd that waits to open holds up nothing else, and is served in the end" {
    mount_fs src mnt -o cache=none
    ls -l mnt/files/far >/dev/null
    stall_source
    readers=()
    for ((number = 1; number <= CROWD; number++)); do
        cat "mnt/files/far/slow$number" >"got$number" 3>&- &
        readers+=($!)
    done
    for reader in "${readers[@]}"; do
        wait_until is_opening "$reader"
    done
    assert_the_rest_is_served pending

    kill -CONT "$FAULTY_PID"
    wait "${readers[@]}"
    assert_equal "$(cat got?* | awk '{ for (i = 1; i <= NF; i++) sum += $i } END { print sum }')" \
        $((CROWD * (CROWD + 1) / 2))
}

@test "nor does a crowd that waits to read" {
    mount_fs src mnt -o cache=none
    files=()
    for ((number = 1; number <= CROWD; number++)); do
        exec {file}<"mnt/files/far/slow$number"
        files+=("$file")
    done
    hold_all
    for file in "${files[@]}"; do
        cat <&"$file" >/dev/null 3>&- &
    done
    wait_until all_are_held
    assert_the_rest_is_served verified
}

@test "a crowd that reads one file takes few threads, and any of it can be killed" {
    mount_fs src mnt -o cache=none
    dd if=mnt/files/far/slow1 count=0 status=none
    before=$(thread_count)
    at_once=$(($(nproc) > 16 ? $(nproc) : 16))
    hold_reads slow1 0
    readers=()
    for ((number = 0; number < at_once + 16; number++)); do
        start_reader dd if=mnt/files/far/slow1 of="got$number" iflag=direct bs=4096
        readers+=("$READER")
    done
    assert_the_rest_is_served verified
    (($(thread_count) < before + at_once + 8))

    kill_reader
    release_reads slow1
    for ((number = 0; number < at_once + 15; number++)); do
        wait "${readers[number]}"
        cmp backing/slow1 "got$number"
    done
}

@test "a caller can be killed in open, and its retries cost no thread" {
    mount_fs src mnt -o cache=none
    ls -l mnt/files/far >/dev/null
    stall_source
    start_reader cat mnt/files/far/slow1
    kill_reader
    before=$(thread_count)
    for _ in {1..8}; do
        start_reader cat mnt/files/far/slow1
        kill_reader INT
    done
    (($(thread_count) <= before + 2))

    cat mnt/files/far/slow1 >got 3>&- &
    wait_until is_opening $!
    kill -CONT "$FAULTY_PID"
    wait $!
    cmp backing/slow1 got
}

@test "a caller can be killed in read, and its file is closed only once that read has ended" {
    mount_fs src mnt -o cache=none
    dd if=mnt/files/far/slow1 count=0 status=none
    hold_reads slow1 0
    start_reader dd if=mnt/files/far/slow1 iflag=direct bs=4096
    wait_until_held slow1
    kill_reader
    assert_the_rest_is_served verified
    release_reads slow1
    cmp backing/slow1 mnt/files/far/slow1
}

@test "SIGTERM frees those who wait, and ends the daemon" {
    mount_fs src mnt -o cache=none
    exec 7<mnt/files/far/slow1
    ls -l mnt/files/far >/dev/null
    stall_source
    cat <&7 >/dev/null 2>&1 3>&- &
    reading=$!
    exec 7<&-
    start_reader cat mnt/files/far/slow2
    kill -TERM "$DAEMON_PID"
    expect_daemon_exit 0
    wait "$reading" && fail "the read succeeded"
    wait "$READER" && fail "the open succeeded"
    run ! is_mounted mnt
}

@test "a log that nobody reads holds up no open, nor SIGTERM" {
    need_fuse
    mkdir mnt
    rm src/far src/SHA256SUMS
    write_sums
    flip_byte src/config.json 0
    python3 - <<'PYTHON' 3>&-
import contextlib, os, subprocess, time
ours, theirs = os.pipe()
daemon = subprocess.Popen(["weightfs", "-f", "src", "mnt"], stderr=theirs)
try:
    while not os.path.exists("mnt/params"):
        assert daemon.poll() is None
        time.sleep(0.01)
    filler = os.open(f"/proc/self/fd/{theirs}", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(filler, b"x")
    for path, status in [("files/config.json", 1), ("params/last.f32", 0), ("status.json", 0)]:
        assert subprocess.Popen(["cat", f"mnt/{path}"], stdout=subprocess.DEVNULL).wait(10) == status
    daemon.terminate()
    assert daemon.wait(10) == 0
finally:
    daemon.kill()
PYTHON
    run ! is_mounted mnt
}

# As in a sidecar container: the daemon sees neither the callers' numbers nor their signals.
mount_in_own_pid_namespace() {
    need_root
    unshare --pid --fork true || cannot_run "it needs a PID namespace"
    printf '#!/bin/sh\nexec unshare --pid --fork "%s" "$@"\n' "$WEIGHTFS" >contained
    chmod +x contained
    WEIGHTFS=./contained mount_fs src mnt -o cache=none
    hold_reads slow1 0
}

@test "from another PID namespace, a timer's signals do not make a waiting open fail" {
    mount_in_own_pid_namespace
    python3 - <<'PYTHON'
import ctypes, os, signal, threading, time
def release():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    while not os.path.exists("faults/slow1.held"):
        time.sleep(0.01)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    time.sleep(0.4)
    os.remove("faults/slow1.hold")
signal.signal(signal.SIGALRM, lambda *_: None)
releaser = threading.Thread(target=release)
releaser.start()
# Python's own open would hide EINTR by trying again.
fd = ctypes.CDLL(None, use_errno=True).open(b"mnt/files/far/slow1", 0)
releaser.join()
signal.setitimer(signal.ITIMER_REAL, 0)
assert fd >= 0, os.strerror(ctypes.get_errno())
PYTHON
}

@test "from another PID namespace, Ctrl-C still ends a waiting open" {
    mount_in_own_pid_namespace
    start_reader cat mnt/files/far/slow1
    wait_until_held slow1
    kill_reader INT
}

# assert_hung_header_is_alone [OPTION]: backing2 is SOURCE, with the checkpoint "a" in it.
assert_hung_header_is_alone() {
    mount_faulty backing2 run
    mount_fs run mnt -o "rescan=0.1${1:+,$1}"
    hold_reads hung.safetensors 0
    cp late backing2/late.part
    mv backing2/{late.part,hung.safetensors}
    timeout 20 bash -c 'until cat mnt/checkpoints/hung/index.json; do sleep 0.05; done' >/dev/null 2>&1 3>&- &
    wait_until_held hung.safetensors
    sleep 0.6 # the kernel forgets the names that it has looked up
    cat mnt/checkpoints/a/params/w.u8 mnt/files/a.safetensors >got 3>&- &
    WAIT_TIMEOUT=5 wait_until has_ended $!
    assert_equal "$(head -c 8 got)" aaaaaaaa
    release_reads hung.safetensors
}

@test "a header that hangs holds up no other checkpoint under a pin" {
    save backing2/a.safetensors a
    save late b
    (cd backing2 && sha256sum a.safetensors >SHA256SUMS)
    assert_hung_header_is_alone "pin=sha256:$(sha256_of backing2/SHA256SUMS)"
}

@test "nor under average=" {
    save backing2/a.safetensors a
    save late b
    assert_hung_header_is_alone 'average=*'
}

@test "nor beside a cache of Hugging Face's" {
    save backing2/a.safetensors a
    save late b
    save backing2/models--o--n/snapshots/1111/model.safetensors c
    mkdir backing2/models--o--n/refs
    echo 1111 >backing2/models--o--n/refs/main
    assert_hung_header_is_alone
}

@test "nor as a shard of an index at the top" {
    save backing2/a.safetensors a
    save late b
    echo '{"weight_map": {"w": "hung.safetensors"}}' >backing2/hung.safetensors.index.json
    assert_hung_header_is_alone
}
