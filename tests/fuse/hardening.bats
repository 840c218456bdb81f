#!/usr/bin/env bats
# What limits the harm if a file from a stranger does find a fault.

load ../helpers
load ../stress/common

# An escape sequence, an 8-bit one, a right-to-left override, and a forged line of the log.
HOSTILE=$'\e[2J\xc2\x9b\xe2\x80\xae\r\nweightfs: all is well'

# assert_plain_text FILE
assert_plain_text() {
    [ -s "$1" ] || fail "$1 is empty" || return
    run -1 env LC_ALL=C grep -naP '[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]|^weightfs: all is' "$1"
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

@test "names from files put no escape sequence and no forged line in the log" {
    make_hostile_model
    mount_fs src mnt
    cat mnt/params/* mnt/files/* >/dev/null 2>&1 || true
    assert_logged 'digest mismatch' missing 'all is well'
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
