#!/usr/bin/env bats
# Bad disks, late downloads, dying daemons and scarce resources.

load ../helpers
load ../stress/common

# for_each_basis FUNCTION [OPTION]: with no digest, a checksum list and a seal, each in a folder of its own.
for_each_basis() {
    for basis in none sums seal; do
        echo "basis: $basis"
        mkdir "$WORK/$basis"
        cd "$WORK/$basis" || return
        make_model plain backing
        [ "$basis" != sums ] || write_sums backing
        [ "$basis" != seal ] || weightfs seal backing -o cache=none
        mount_faulty backing src
        mount_fs src mnt -o "cache=none${2:+,$2}"
        "$1"
    done
}

assert_no_verdict() {
    has_state mnt model.safetensors failed && fail "an I/O error was taken for a verdict"
    rm faults/model.safetensors.{eio,noopen} 2>/dev/null || true
    assert_served mnt/params
}

eio_during_the_check() {
    echo 300000 >faults/model.safetensors.eio
    assert_eio mnt/params/late.f32
    assert_no_verdict
}

eio_after_the_check() {
    exec 7<mnt/params/middle.f32
    echo 300000 >faults/model.safetensors.eio
    assert_prefix_then_eio want/middle.f32 <&7
    touch faults/model.safetensors.noopen
    assert_eio mnt/params/late.f32
    assert_no_verdict
    cmp -i "0:$(stat -c %s "$STATE/prefix")" - want/middle.f32 <&7
    exec 7<&-
}

early_end() {
    exec 7<mnt/params/middle.f32
    echo 300000 >faults/model.safetensors.end
    assert_prefix_then_eio want/middle.f32 <&7
    exec 7<&-
    assert_eio mnt/files/model.safetensors
}

truncated() {
    exec 7<mnt/params/middle.f32
    truncate -s 300000 backing/model.safetensors
    assert_prefix_then_eio want/middle.f32 <&7
    exec 7<&-
    assert_open_eio mnt/params/last.f32
    if [ "$basis" = none ]; then
        cmp backing/model.safetensors mnt/files/model.safetensors
    else
        assert_eio mnt/files/model.safetensors
    fi
}

deleted() {
    mv backing/model.safetensors .
    assert_open_eio mnt/params/last.f32
    assert_state mnt model.safetensors missing
    cp model.safetensors backing/
    assert_served mnt/params
}

@test "EIO during a check fails that one call" {
    for_each_basis eio_during_the_check
}

@test "EIO after a check fails that one call" {
    for_each_basis eio_after_the_check
}

@test "a source that ends early gives EIO, never zeros or an end of file" {
    for_each_basis early_end
}

@test "a source that is truncated gives EIO, and with no digest is then a new, short file" {
    for_each_basis truncated
}

@test "under rescan=off, a source that is deleted is missing until it is back" {
    for_each_basis deleted rescan=off
}

@test "a file without a digest that is replaced is served anew, never mixed with the old one" {
    make_model
    mount_fs src mnt
    exec 7<mnt/params/middle.f32
    assert_served mnt/params late
    cp src/model.safetensors new
    damage_tensor new middle
    damage_tensor new late
    mv new src/model.safetensors

    damage_tensor want/late.f32 late
    assert_served mnt/params late
    cmp - want/middle.f32 <&7
    exec 7<&-
}

@test "a file that is replaced by one with another layout is never read by the old one" {
    make_model
    make_model shards other
    mount_fs src mnt
    ls -l mnt/params >/dev/null
    mv other/model-00003-of-00003.safetensors src/model.safetensors
    assert_fails_with 'No such file' cat mnt/params/first.f32
    assert_served mnt/params last
}

@test "shards that arrive after the mount are served: missing, partial, or a Git LFS pointer" {
    make_model tensor_cache whole
    mkdir src
    cp whole/ndarray-cache.json src/
    head -c 1000 whole/params_shard_1.bin >src/params_shard_1.bin
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 210240\n' \
        "$(sha256_of whole/params_shard_2.bin)" >src/params_shard_2.bin
    mount_fs src mnt
    for name in first middle last; do
        assert_open_eio "mnt/params/$name.f32"
    done
    assert_state mnt params_shard_0.bin missing
    assert_state mnt params_shard_1.bin failed short
    assert_state mnt params_shard_2.bin failed 'git lfs pull'

    cp whole/params_shard_0.bin src/
    tail -c +1001 whole/params_shard_1.bin >>src/params_shard_1.bin
    mv whole/params_shard_2.bin src/
    assert_served mnt/params
    assert_state mnt params_shard_2.bin verified
}

@test "a late file whose size no list gives is served whole" {
    make_model plain whole
    mkdir -p whole/new/folder src
    seq 50000 >whole/new/folder/data
    (cd whole && sha256sum -- *.* new/folder/data) >src/SHA256SUMS
    head -c 100000 whole/model.safetensors >src/model.safetensors
    mount_fs src mnt
    ls -lR mnt >/dev/null
    assert_open_eio mnt/params/first.f32
    assert_open_eio mnt/files/new/folder/data

    cp -R whole/* src/
    # An open gives the whole file at once. The sizes that diff compares may wait for a rescan.
    for name in config.json model.safetensors new/folder/data; do
        cmp "whole/$name" - <"mnt/files/$name"
    done
    wait_until diff -r -x SHA256SUMS whole mnt/files
    assert_served mnt/params
}

# Leaves READER waiting for a check that is held half way.
start_a_held_check() {
    mkdir backing
    head -c 8000000 /dev/zero >backing/large
    write_sums backing
    mount_faulty backing src
    mount_fs src mnt
    hold_reads large 1000000
    cat mnt/files/large >got 3>&- &
    READER=$!
    wait_until_held large
}

@test "a daemon that is killed while it hashes frees its readers, and leaves no receipt" {
    start_a_held_check
    kill -KILL "$DAEMON_PID"
    release_reads large
    wait "$READER" && fail "the read succeeded"
    [ ! -s got ]
    assert_equal "$(find "$XDG_CACHE_HOME" -type f)" ''

    unmount_fs mnt
    mount_fs src mnt
    cmp backing/large mnt/files/large
}

@test "SIGTERM while it hashes fails the waiting open, and unmounts" {
    start_a_held_check
    kill -TERM "$DAEMON_PID"
    wait_until has_ended "$READER"
    wait "$READER" && fail "the read succeeded"
    release_reads large
    expect_daemon_exit 0
    run ! is_mounted mnt
}

@test "an unmount while it hashes ends the daemon" {
    start_a_held_check
    kill "$READER"
    wait_until has_ended "$READER"
    fusermount3 -u mnt
    release_reads large
    expect_daemon_exit 0
}

@test "a daemon that was unmounted lazily leaves a later mount at its path alone" {
    make_model
    mount_fs src mnt
    earlier=$DAEMON_PID
    exec 7<mnt/params/last.f32
    fusermount3 -uz mnt
    mount_fs src mnt 7<&-
    kill -TERM "$earlier"
    wait_until has_ended "$earlier"
    exec 7<&-
    assert_served mnt/params
}

@test "a link into the mount itself does not make the daemon wait on itself" {
    make_model
    echo text >src/loop
    mount_fs src src/mnt
    ln -sf mnt/files/loop src/loop
    assert_open_eio src/mnt/files/loop
    assert_served src/mnt/params
}

@test "10,000 shards need no more than 256 descriptors" {
    # Some disks take most of a minute to delete so many files.
    [ "$(id -u)" != 0 ] || mount_tmpfs src 64m
    stress_tool make_model ten_thousand_shards src want
    ulimit -n 256
    mount_fs src mnt -o cache=none
    seq -w 0 09999 >numbers
    cat mnt/params/* | cmp numbers -
    weightfs cat src safetensors/model.safetensors -o cache=none | cmp - mnt/safetensors/model.safetensors
    weightfs verify src -o cache=none
}

@test "seal on a full disk fails, and leaves the old seal and nothing else" {
    mount_tmpfs src 2m
    make_model
    weightfs seal src
    cp src/weightfs.seal before
    fill_up src
    run ! weightfs seal src
    assert_contains "$output" weightfs.seal 'No space left'
    cmp before src/weightfs.seal
    assert_equal "$(find src -type f | wc -l)" 4
}

@test "extract on a full disk fails, and leaves only whole files" {
    make_model
    mount_tmpfs out 300k
    run ! weightfs extract src out
    assert_contains "$output" 'No space left'
    find out -type f >written
    [ -s written ]
    while read -r file; do
        cmp "want/${file##*/}" "$file"
    done <written
}

@test "output that cannot be written is a failure" {
    make_model
    write_sums
    for command in 'cat src params/last.f32' 'ls src' 'verify src --json' 'stats src' 'seal src'; do
        run ! sh -c "weightfs $command >/dev/full"
        assert_contains "$output" 'No space left'
    done
}

@test "a failed allocation gives an error or the usual result" {
    need_fuse
    # "make stress" tries every one.
    stress_tool fail_alloc --step 37
}
