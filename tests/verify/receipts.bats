#!/usr/bin/env bats
# A hash is paid once, and a receipt can cost time but never correctness.

load ../helpers
load ../stress/common

setup() {
    common_setup
    make_model plain backing
    (cd backing && sha256sum model.safetensors >SHA256SUMS)
    mount_faulty backing src
    CACHE=$XDG_CACHE_HOME/weightfs
}

# assert_hashes COUNT [OPTION...]: a fresh mount serves a tensor, hashing the file so many times.
assert_hashes() {
    forget_reads
    mount_fs src mnt "${@:2}"
    assert_served mnt/params last
    assert_state mnt model.safetensors verified
    unmount_fs mnt
    assert_equal "$(times_read model.safetensors)" "$1"
}

# assert_cat_hashes COUNT: the same, without the cost of a mount.
assert_cat_hashes() {
    forget_reads
    weightfs cat src params/last.f32 | cmp want/last.f32 -
    assert_equal "$(times_read model.safetensors)" "$1"
}

@test "a mount leaves a private receipt, and the next mount does not hash" {
    umask 000
    assert_hashes 1
    assert_equal "$(stat -c %a "$CACHE" "$CACHE"/*)" $'700\n600'
    assert_hashes 0
}

@test "verify leaves a receipt, and trusts none" {
    weightfs verify src
    assert_hashes 0
    forget_reads
    weightfs verify src
    assert_equal "$(times_read model.safetensors)" 1
}

@test "cat leaves a receipt, and uses one" {
    assert_cat_hashes 1
    assert_cat_hashes 0
}

@test "cache= chooses the folder, none keeps nothing, and the default falls back to HOME" {
    assert_hashes 1 -o cache=none
    assert_hashes 1 -o cache=relative/folder
    assert_hashes 0 -o "cache=$WORK/relative/folder"
    [ ! -e "$CACHE" ]

    unset XDG_CACHE_HOME
    HOME=$WORK/home assert_hashes 1
    ls home/.cache/weightfs/*.receipt
}

@test "with a receipt, a change that stat cannot see still fails the read" {
    touch faults/frozen
    assert_hashes 1
    damage_tensor backing/model.safetensors middle

    run -1 --separate-stderr weightfs cat src params/middle.f32
    # shellcheck disable=SC2154 # run sets stderr
    assert_contains "$stderr" 'digest mismatch'
    # That read has withdrawn the receipt.
    mount_fs src mnt
    assert_open_eio mnt/params/first.f32
}

@test "a failed verify withdraws the receipt" {
    touch faults/frozen
    assert_hashes 1
    damage_tensor backing/model.safetensors middle
    run -1 weightfs verify src
    mount_fs src mnt
    assert_open_eio mnt/params/first.f32
}

@test "a receipt counts only for the digest that it records" {
    assert_hashes 1
    cp backing/SHA256SUMS right
    echo other | sha256sum | sed 's/-$/model.safetensors/' >backing/SHA256SUMS
    mount_fs src mnt
    assert_open_eio mnt/params/last.f32
    unmount_fs mnt

    cp right backing/SHA256SUMS
    (cd backing && sha512sum model.safetensors >SHA512SUMS)
    assert_hashes 1
    assert_hashes 0
}

@test "a damaged receipt costs one hash, and is replaced" {
    assert_hashes 1
    receipt=$(echo "$CACHE"/*.receipt)
    size=$(stat -c %s "$receipt")
    for ((offset = 0; offset < size; offset += 24)); do
        flip_byte "$receipt" "$offset"
        assert_cat_hashes 1
    done
    for length in 0 20 $((size - 1)) $((size + 1)); do
        truncate -s "$length" "$receipt"
        assert_cat_hashes 1
    done
    rm "$receipt"
    mkfifo "$receipt"
    assert_hashes 1
    assert_hashes 0
}

@test "a cache that others can write to is ignored, and left alone" {
    assert_hashes 1
    before=$(sha256sum "$CACHE"/*)
    for mode in 770 707 1777; do
        chmod "$mode" "$CACHE"
        assert_hashes 1
        assert_logged "$CACHE" 'other users'
    done
    assert_equal "$(sha256sum "$CACHE"/*)" "$before"
}

@test "a cache or a receipt that is another user's, or a receipt that others can read, is ignored" {
    need_root
    assert_hashes 1
    chown "$STRANGER" "$CACHE"
    assert_hashes 1
    chown 0 "$CACHE"
    chown "$STRANGER" "$CACHE"/*.receipt
    assert_hashes 1
    chmod 644 "$CACHE"/*.receipt
    assert_hashes 1
    assert_hashes 0
}

@test "a full home costs only time, and is left with no part of a receipt" {
    mount_tmpfs "$XDG_CACHE_HOME" 64k
    fill_up "$XDG_CACHE_HOME"
    assert_hashes 1
    assert_hashes 1
    weightfs verify src
    assert_equal "$(find "$XDG_CACHE_HOME" -type f -printf %f)" filler
}

@test "a read-only home still gives its receipts, and one without a cache costs only time" {
    mount_tmpfs "$XDG_CACHE_HOME" 64k
    assert_hashes 1
    mount -o remount,ro "$XDG_CACHE_HOME"
    assert_hashes 0
    assert_hashes 1 -o "cache=$XDG_CACHE_HOME/absent"
}

@test "a cache inside SOURCE is never written" {
    weightfs verify backing -o cache=backing/cache
    [ ! -e backing/cache ]
}

@test "several mounts can check one file into one cache at once" {
    for number in 1 2 3 4; do
        mount_fs src "mnt$number"
    done
    hold_reads model.safetensors 300000
    for number in 1 2 3 4; do
        cat "mnt$number/params/late.f32" >"got$number" 3>&- &
        wait_until is_opening $!
    done
    release_reads model.safetensors
    wait

    for number in 1 2 3 4; do
        cmp want/late.f32 "got$number"
        assert_served "mnt$number/params"
        unmount_fs "mnt$number"
    done
    assert_equal "$(find "$CACHE" -type f | wc -l)" 1
    assert_hashes 0
}

@test "a kill at each step of writing a receipt leaves a whole one or none" {
    need_program strace
    ! sanitized || skip "LeakSanitizer does not work under strace"
    for step in write:when={1,2,3,4} linkat /^rename; do
        rm -rf "$CACHE"
        call=${step%%:*}
        run -137 strace -fo /dev/null -e "inject=$call:signal=KILL${step#"$call"}" \
            weightfs cat src params/last.f32
        assert_equal "$(find "$CACHE" -name '*.receipt')" ''
        assert_cat_hashes 1
        assert_cat_hashes 0
    done
}

@test "the cache is bounded: the oldest receipts go, and other files stay" {
    mkdir -m 700 "$CACHE"
    for day in 1 2 3 4 5 6; do
        truncate -s 100M "$CACHE/day$day.receipt"
        touch -d "2020-01-0$day" "$CACHE/day$day.receipt"
    done
    touch -d 2019-01-01 "$CACHE/notes.txt"
    assert_hashes 1

    total=$(du --apparent-size -sm "$CACHE" | cut -f1)
    ((total <= 512))
    [ ! -e "$CACHE/day1.receipt" ]
    ls "$CACHE/day6.receipt" "$CACHE/notes.txt"
    assert_hashes 0
}
