#!/usr/bin/env bats
# What limits the harm if a file from a stranger does find a fault.

load ../helpers
load ../stress/common

# An escape sequence, an 8-bit one, a right-to-left override, and a forged line of the log.
HOSTILE=$'\e[2J\xc2\x9b\xe2\x80\xae\r\nweightfs: all is well'

# assert_plain_text FILE
assert_plain_text() {
    [ -s "$1" ] || fail "$1 is empty" || return
    ! LC_ALL=C grep -naP '[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]|^weightfs: all is' "$1"
}

make_hostile_model() {
    make_model tensor_cache
    # shellcheck disable=SC2016 # these are jq's variables
    edit_json src/ndarray-cache.json --arg text "$HOSTILE" '
        .metadata[$text] = $text
        | .records[0].records[0].name = $text
        | .records[0].records[1] += {name: ("bad" + $text), dtype: $text}
        | .records[1].dataPath = $text'
    echo junk >"src/$HOSTILE.gguf"
    echo junk >"src/$HOSTILE.safetensors"
    write_sums
    echo more >>"src/$HOSTILE.gguf"
}

need_landlock() {
    python3 -c 'import ctypes; exit(ctypes.CDLL(None).syscall(444, 0, 0, 1) < 1)' ||
        skip "NOT TESTED: this kernel has no Landlock"
}

@test "the binary is position-independent, with full RELRO and no executable stack" {
    need_program readelf
    run -0 readelf -W --file-header --program-headers --dynamic --dyn-syms "$WEIGHTFS"
    assert_contains "$output" 'DYN (' GNU_RELRO BIND_NOW __stack_chk_fail
    assert_contains "$(grep GNU_STACK <<<"$output")" ' RW '
    sanitized || assert_contains "$output" printf_chk
}

@test "every thread of the daemon has no_new_privs, and the mount is ro, nosuid and nodev" {
    make_model
    write_sums
    mount_fs src mnt -o rw,suid,dev
    assert_served mnt/params
    if ! sanitized; then
        assert_equal "$(grep -hs NoNewPrivs /proc/"$DAEMON_PID"/task/*/status | sort -u)" $'NoNewPrivs:\t1'
    fi
    assert_contains "$(<"/proc/$DAEMON_PID/status")" $'NoNewPrivs:\t1'
    assert_contains "$(grep -F " $WORK/mnt " /proc/self/mounts)" ' ro,nosuid,nodev'
}

@test "Landlock keeps the daemon from a file outside what it mounted" {
    need_landlock
    make_model
    mkdir elsewhere
    mount_fs src mnt
    # Without Landlock this link would be followed, with the mounting user's rights.
    mv src/config.json elsewhere/
    ln -s ../elsewhere/config.json src/
    assert_open_eio mnt/files/config.json
    assert_contains "$(<"$DAEMON_LOG")" config.json 'Permission denied'
}

@test "the confined daemon still writes receipts, and unmounts on SIGTERM" {
    make_model
    write_sums
    mount_detached src mnt
    assert_served mnt/params
    ls "$XDG_CACHE_HOME"/weightfs/*.receipt
    kill -TERM "$DAEMON_PID"
    wait_until has_ended "$DAEMON_PID"
    run ! is_mounted mnt
}

@test "the confined daemon still reads a blob, or a mapped file, that arrives later" {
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

@test "names from files put no escape sequence and no forged line in the log" {
    make_hostile_model
    mount_fs src mnt
    cat mnt/params/* mnt/files/* >/dev/null 2>&1 || true
    assert_contains "$(<"$DAEMON_LOG")" 'digest mismatch' missing 'all is well'
    assert_plain_text "$DAEMON_LOG"
    assert_lacks "$(<"$DAEMON_LOG")" $'\xe2\x80\xae'
    assert_plain_text mnt/status.json
}

@test "nor in what any command prints" {
    make_hostile_model
    make_model plain other
    for command in 'ls src' 'ls src --json' 'verify src' 'verify src --json' 'seal src' \
        'stats src' 'stats src --json' 'diff src other' 'diff other src --json' \
        'extract src out' 'extract src out' 'extract src out files' 'cat src index.json'; do
        echo "weightfs $command"
        # shellcheck disable=SC2086 # the command is several words
        weightfs $command >printed 2>&1 || (($? < 6))
        assert_plain_text printed
    done
    weightfs cat src "params/$HOSTILE" 2>printed || true
    assert_plain_text printed
}

@test "a pickle is never run" {
    mkdir src
    PYTHONPATH=$TOP_DIR/tests/stress python3 - <<'PYTHON'
from pathlib import Path
from writers import pickle_tensor, pickle_text, put_torch_pickle
call = b"cos\nsystem\n" + pickle_text("touch ran") + b"\x85R"
tensor = pickle_tensor("u8", "0", 2, 0, [2], [1])
items = pickle_text("call") + call + pickle_text("w") + tensor
put_torch_pickle(Path("src/model.pt"), b"}(" + items + b"u", [b"ok"])
PYTHON
    assert_equal "$(weightfs cat src params/w.u8)" ok
    [ ! -e ran ]
}
