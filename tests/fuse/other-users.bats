#!/usr/bin/env bats
# With allow_other, another user reads only what they could read in SOURCE if they owned none of it.

load ../helpers
load ../stress/common

setup() {
    common_setup
    need_root
    need_program setpriv
    as_stranger test -x "$WORK" || cannot_run "other users cannot reach ${TMPDIR:-/tmp}"
}

assert_denied() {
    assert_fails_with 'Permission denied' as_stranger "$@"
}

assert_stranger_reads() {
    as_stranger cat "$1" | cmp "$2" -
}

@test "without allow_other, another user sees nothing" {
    make_model
    mount_fs src mnt
    assert_denied ls mnt
    assert_denied cat mnt/params/last.f32
}

@test "a private shard keeps all that is built from it private, even once it is cached" {
    make_model shards
    write_sums
    chmod 600 src/model-00002-of-00003.safetensors
    mount_fs src mnt -o allow_other
    for path in params/middle.f32 npy/middle.npy f32/middle.f32 safetensors/model.safetensors \
        files/model-00002-of-00003.safetensors checkpoints/model/params/middle.f32 index.json; do
        cat "mnt/$path" >/dev/null
        assert_denied cat "mnt/$path"
    done
    assert_stranger_reads mnt/params/last.f32 want/last.f32
    assert_stranger_reads mnt/files/config.json src/config.json
}

@test "a private member keeps the average private" {
    make_model average
    chmod 700 src/step_2
    mount_fs src mnt -o allow_other
    assert_denied cat mnt/average/params/last.f32
    assert_stranger_reads mnt/checkpoints/step_1/params/last.f32 want/last.f32
}

@test "a private folder hides its files, their names and their tensors" {
    make_model plain src/public
    make_model plain src/private
    echo text >src/private/secret-name
    chmod 700 src/private
    mount_fs src mnt -o allow_other
    ls -lR mnt >/dev/null

    assert_denied cat mnt/files/private/config.json
    assert_denied cat mnt/checkpoints/private/params/last.f32
    assert_denied ls mnt/files/private
    assert_denied ls mnt/checkpoints/private/params
    assert_denied getfattr -n user.weightfs.shape mnt/checkpoints/private/params/last.f32
    run -0 as_stranger cat mnt/status.json
    assert_lacks "$output" secret-name
    assert_contains "$output" public/config.json
}

@test "status.json and xattrs do not give away a private file's digest or header" {
    make_model
    echo secret >src/private
    printf '\x40\0\0\0\0\0\0\0%-64s' '{"secret-name":{"dtype":"X","shape":[],"data_offsets":[0,0]}}' \
        >src/private.safetensors
    chmod 600 src/private*
    echo guess | sha256sum | sed 's/-$/private/' >src/SHA256SUMS
    mount_fs src mnt -o allow_other
    assert_open_eio mnt/files/private
    assert_contains "$(<mnt/status.json)" "$(sha256_of src/private)" secret-name

    run as_stranger sh -c 'cat mnt/status.json; getfattr -Rd mnt'
    assert_contains "$output" config.json user.weightfs.shape
    assert_lacks "$output" "$(sha256_of src/private)"
    assert_lacks "$output" secret-name
}

@test "nor do the xattrs of a view give away a private shard's digest" {
    make_model tensor_cache
    flip_byte src/params_shard_1.bin 0
    chmod 600 src/params_shard_1.bin
    mount_fs src mnt -o allow_other
    assert_open_eio mnt/safetensors/model.safetensors
    digest=$(md5sum <src/params_shard_1.bin | cut -c-32)
    assert_contains "$(getfattr -d mnt/params/middle.f32)" "$digest"
    run as_stranger getfattr -d mnt/safetensors/model.safetensors mnt/params/{first,middle}.f32
    assert_contains "$output" user.weightfs.shape
    assert_lacks "$output" "$digest"
}

@test "a private checkpoint stays private once it has been deleted" {
    make_model
    chmod 600 src/model.safetensors
    mount_fs src mnt -o allow_other
    rm src/model.safetensors
    assert_denied ls mnt/params
}

@test "a public index cannot lend out a private file" {
    make_model tensor_cache_unhashed
    mkdir -m 700 src/private
    mv src/params_shard_1.bin src/params_shard_2.bin src/private
    sed -i 's|params_shard_1.bin|private/&|' src/ndarray-cache.json
    ln -s private/params_shard_2.bin src/
    mount_fs src mnt -o allow_other
    assert_denied cat mnt/params/middle.f32
    assert_denied cat mnt/params/last.f32
    assert_denied cat mnt/files/params_shard_2.bin
    assert_stranger_reads mnt/params/first.f32 want/first.f32
}

@test "groups and ACLs count, and owning a file does not" {
    need_program setfacl
    make_model
    for name in owned group granted barred; do
        echo "$name" >"src/$name"
    done
    chown "$STRANGER" src/owned
    chgrp 4242 src/group
    chmod 600 src/owned src/granted
    chmod 640 src/group
    setfacl -m "u:$STRANGER:r" src/granted || cannot_run "this filesystem has no ACLs"
    setfacl -m "u:$STRANGER:-" src/barred
    mount_fs src mnt -o allow_other

    assert_denied cat mnt/files/owned
    assert_denied cat mnt/files/group
    assert_denied cat mnt/files/barred
    assert_stranger_reads mnt/files/granted src/granted
    setpriv --reuid "$STRANGER" --regid "$STRANGER" --groups 7,4242 cat mnt/files/group
    setpriv --reuid "$STRANGER" --regid 4242 --clear-groups cat mnt/files/group
}

@test "chmod after the mount counts at the next open" {
    make_model
    mount_fs src mnt -o allow_other
    assert_stranger_reads mnt/params/last.f32 want/last.f32
    chmod 600 src/model.safetensors
    assert_denied cat mnt/params/last.f32
    chmod 644 src/model.safetensors
    assert_stranger_reads mnt/params/last.f32 want/last.f32
}

@test "a link that leaves SOURCE needs follow_symlinks with allow_other, and only then" {
    make_model plain outside
    make_model tensor_cache
    ln -s ../outside/config.json src/file
    ln -s ../outside src/folder
    ln -s ndarray-cache.json src/inside

    mount_fs src alone
    cmp alone/files/file alone/files/folder/config.json

    mount_fs src strict -o allow_other
    run ! cat strict/files/file
    [ ! -e strict/files/folder/config.json ]
    assert_contains "$(<strict/status.json)" follow_symlinks
    assert_stranger_reads strict/files/inside src/ndarray-cache.json

    mount_fs src following -o allow_other,follow_symlinks
    assert_stranger_reads following/files/file outside/config.json
    assert_stranger_reads following/checkpoints/folder/params/last.f32 want/last.f32
    chmod 700 outside
    assert_denied cat following/files/file
}

@test "Hugging Face's blobs need no follow_symlinks" {
    make_model hub_shared_store
    mount_fs src/models--org--name/snapshots/* mnt -o allow_other
    assert_stranger_reads mnt/params/last.f32 want/last.f32
    as_stranger cat mnt/files/config.json
}

@test "a file that becomes a link after the mount gives nothing away" {
    make_model
    echo public >src/one
    echo public >src/two
    echo secret >outside
    echo secret >src/private
    chmod 600 src/private
    mount_fs src mnt -o allow_other
    ln -sf ../outside src/one
    ln -sf private src/two

    run ! as_stranger cat mnt/files/one mnt/files/two
    assert_lacks "$output" secret
}

@test "a descriptor from before such a change is not fed by the owner's reads" {
    make_model
    echo public >src/file
    echo secret >src/private
    chmod 600 src/private
    mount_fs src mnt -o allow_other
    mkfifo -m 666 go
    as_stranger sh -c 'exec <mnt/files/file; echo opened; cat go; cat' >got 2>&1 3>&- &
    wait_until grep -q opened got

    ln -sf private src/file
    cat mnt/files/file >/dev/null || true
    echo >go
    wait $! || true
    assert_lacks "$(<got)" secret
}
