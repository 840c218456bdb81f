#!/usr/bin/env bats
# Every command gives up what it does not need before it parses a byte. See probe.c.

load ../helpers
load ../stress/common

setup() {
    common_setup
    python3 -c 'import ctypes; exit(ctypes.CDLL(None).syscall(444, 0, 0, 1) < 1)' ||
        skip "NOT TESTED: this kernel has no Landlock"
    make_model
    mkdir elsewhere
    echo private >elsewhere/file
}

# probed ARG...: runs weightfs, and prints what the probe could do on the first read of a model.
probed() {
    local probe=$BATS_FILE_TMPDIR/probe.so
    need_program cc
    [ -e "$probe" ] || cc -D_GNU_SOURCE -shared -fPIC -o "$probe" "$TOP_DIR/tests/fuse/probe.c"
    PROBE_READ=$WORK/elsewhere/file PROBE_WRITE=$WORK/${PROBE_WRITE:-src}/new LD_PRELOAD=$probe \
        ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 weightfs "$@" >/dev/null 2>said 3>&- ||
        fail "weightfs $* failed: $(<said)" || return
    sed -n 's/^probe: *//p' said
}

# assert_confined ARG...
assert_confined() {
    local expected='done'
    ! sanitized || expected='fork exec done'
    assert_equal "$(probed "$@")" "$expected"
}

@test "a parser can reach no other file, program, process or network, in any command" {
    write_sums
    make_model plain other
    for command in 'ls src' 'cat src params/last.f32' 'show src last' 'verify src' 'stats src' \
        'diff src other' 'extract src out' 'seal src --output want/elsewhere.seal'; do
        echo "weightfs $command"
        # shellcheck disable=SC2086 # the command is several words
        assert_confined $command
    done
    PROBE_WRITE=elsewhere assert_confined seal src
}

@test "nor in a mount" {
    need_fuse
    mkdir mnt
    assert_confined src mnt
    assert_served mnt/params
}

@test "a link widens that by what it names, and not by a tree above" {
    make_model plain far
    mv src/config.json elsewhere/
    ln -s ../elsewhere/config.json src/
    ln -s ../far src/folder
    ln -s / src/root
    ln -s .. src/parent
    ln -s ../elsewhere/absent src/dangling
    assert_confined cat src files/config.json checkpoints/folder/params/last.f32
}

@test "a mount that cannot load ends with its status and its message, and has mounted nothing" {
    need_fuse
    mkdir mnt empty
    run -3 weightfs empty mnt
    assert_contains "$output" empty
    run -1 weightfs src mnt -o "pin=sha256:$(sha256_of elsewhere/file)"
    assert_contains "$output" pin
    assert_equal "$(own_mounts)" ''
}

@test "the daemon may have as many descriptors as the hard limit allows" {
    ulimit -Sn 100
    mount_fs src mnt
    assert_equal "$(awk '/^Max open files/ { print $4 }' "/proc/$DAEMON_PID/limits")" "$(ulimit -Hn)"
}

@test "Landlock keeps the daemon from a file outside what it mounted" {
    mount_fs src mnt
    # Without Landlock this link would be followed, with the mounting user's rights.
    mv src/config.json elsewhere/
    ln -s ../elsewhere/config.json src/
    assert_open_eio mnt/files/config.json
    assert_logged config.json 'Permission denied'
}

@test "the confined daemon still writes receipts, and unmounts on SIGTERM" {
    write_sums
    mount_detached src mnt
    assert_served mnt/params
    ls "$XDG_CACHE_HOME"/weightfs/*.receipt
    kill -TERM "$DAEMON_PID"
    wait_until has_ended "$DAEMON_PID"
    run ! is_mounted mnt
}

@test "the confined daemon still reads a blob, or a mapped file, that arrives later" {
    rm -r src
    make_model hub
    snapshot=$(echo src/models--org--name/snapshots/*)
    blob=$(realpath "$snapshot/config.json")
    mv "$blob" config
    mount_fs "$snapshot" mnt
    assert_open_eio mnt/files/config.json
    cp config "$blob"
    cmp config mnt/files/config.json

    make_model tensor_cache cache
    mkdir far
    mv cache/params_shard_1.bin .
    sed -i 's|params_shard_1.bin|/old/&|' cache/ndarray-cache.json
    mount_fs cache mapped -o "map=/old:$WORK/far"
    assert_open_eio mapped/params/middle.f32
    cp params_shard_1.bin far/
    assert_served mapped/params
}

@test "a pickle that runs a command when Python loads it is data, in a process that can run none" {
    rm src/*
    PYTHONPATH=$TOP_DIR/tests/stress python3 - <<'PYTHON'
import pickle
from pathlib import Path
from writers import pickle_tensor, pickle_text, put_torch_pickle
call = b"cos\nsystem\n" + pickle_text("touch ran") + b"\x85R"
pickle.loads(call + b".")
tensor = pickle_tensor("u8", "0", 2, 0, [2], [1])
items = pickle_text("call") + call + pickle_text("w") + tensor
put_torch_pickle(Path("src/model.pt"), b"}(" + items + b"u", [b"ok"])
PYTHON
    rm ran
    assert_equal "$(weightfs cat src params/w.u8)" ok
    assert_confined cat src params/w.u8
    [ ! -e ran ]
}
