#!/usr/bin/env bats
# Bytes served are bytes that were hashed.

load ../helpers
load ../stress/common

@test "mounting, listing and stat hash nothing, and an open checks only what it rests on" {
    make_model shards
    write_sums
    mount_fs src mnt
    ls -lR mnt >/dev/null
    assert_equal "$(status_query mnt '[.files[] | select(.state == "verified")] | length')" 0

    assert_served mnt/params middle
    assert_state mnt model-00002-of-00003.safetensors verified
    assert_state mnt model.safetensors.index.json verified
    assert_state mnt model-00001-of-00003.safetensors pending
    assert_state mnt config.json pending
}

@test "a failed claim fails what is built from that file, and nothing else" {
    make_model shards
    write_sums
    damage_tensor src/model-00002-of-00003.safetensors middle
    mount_fs src mnt

    for path in params/middle.f32 npy/middle.npy f32/middle.f32 safetensors/model.safetensors \
        files/model-00002-of-00003.safetensors; do
        assert_open_eio "mnt/$path"
    done
    assert_served mnt/params first early late last
    assert_state mnt model-00002-of-00003.safetensors failed 'digest mismatch'
    assert_logged model-00002-of-00003.safetensors 'digest mismatch' SHA256SUMS
    assert_equal "$(getfattr --only-values -n user.weightfs.state mnt/params/middle.f32)" failed
}

@test "a failed file is checked again once it has changed" {
    make_model
    write_sums
    damage_tensor src/model.safetensors middle
    mount_fs src mnt
    assert_open_eio mnt/params/first.f32

    make_model
    assert_served mnt/params
    assert_state mnt model.safetensors verified
}

@test "a change after the check fails the read, in every view" {
    for view in params/middle.f32 npy/middle.npy f32/middle.f32 safetensors/model.safetensors \
        files/model.safetensors checkpoints/model/model.safetensors; do
        make_model
        write_sums
        weightfs cat src "$view" >original
        mount_fs src mnt
        exec 7<"mnt/$view"
        assert_state mnt model.safetensors verified

        keeping_times src/model.safetensors damage_tensor src/model.safetensors middle
        assert_prefix_then_eio original <&7
        exec 7<&-
        assert_state mnt model.safetensors failed 'digest mismatch'
        unmount_fs mnt
    done
}

@test "a change that stat cannot see fails the read, in every format and in an average" {
    make_model formats backing
    make_model average backing
    (cd backing && sha256sum -- *.* step_*/* >SHA256SUMS)
    mount_faulty backing src
    touch faults/frozen
    mount_fs src mnt

    for pair in gguf.gguf:checkpoints/gguf torch.pt:checkpoints/torch npz.npz:checkpoints/npz \
        deflated.pt:checkpoints/deflated step_2/model.safetensors:average; do
        file=${pair%:*} tensor=mnt/${pair#*:}/params/middle.f32
        dd if="$tensor" count=0 status=none
        assert_state mnt "$file" verified
        flip_byte "backing/$file" $(($(stat -c %s "backing/$file") / 2))
        assert_eio "$tensor"
        assert_state mnt "$file" failed 'digest mismatch'
    done
}

@test "a change after the check is SIGBUS under mmap" {
    make_model
    write_sums
    mount_fs src mnt
    exec 7<mnt/params/middle.f32
    keeping_times src/model.safetensors damage_tensor src/model.safetensors middle

    ulimit -c 0
    run python3 -c 'import mmap; mmap.mmap(7, 0, prot=mmap.PROT_READ)[:]'
    exec 7<&-
    assert_equal "$(kill -l "$status")" BUS
}

@test "a change while weightfs cat reads gives only hashed bytes, and status 1" {
    make_model plain backing
    write_sums backing
    mount_faulty backing src
    touch faults/frozen
    cp backing/model.safetensors original
    mkfifo pipe

    # More than a pipe holds, so that cat is still at work when the file changes.
    weightfs cat src files/model.safetensors{,,,,,} >pipe 2>errors 3>&- &
    exec 7<pipe
    dd bs=1 count=1 status=none <&7 >got
    damage_tensor backing/model.safetensors late
    cat <&7 >>got
    wait $! && status=0 || status=$?
    assert_equal "$status" 1
    assert_contains "$(<errors)" model.safetensors 'digest mismatch'
    cmp -n "$(stat -c %s got)" got <(cat original{,,,,,})
}

@test "a header that is swapped for the mount and then put back serves nothing" {
    make_model
    write_sums
    cp src/model.safetensors original
    sed -i '1s/"first"/"tsrif"/; 1s/"early"/"first"/; 1s/"tsrif"/"early"/' src/model.safetensors
    mount_unseen
    cp original backing/model.safetensors
    # The file itself is sound, which says nothing yet for what was parsed.
    cmp original mnt/files/model.safetensors
    assert_lacks "$(getfattr --only-values -n user.weightfs.state mnt/params/first.f32)" verified

    for path in params/first.f32 npy/early.npy safetensors/model.safetensors index.json; do
        assert_open_eio "mnt/$path"
    done
    assert_state mnt model.safetensors failed header
}

@test "a shard index that is swapped for the mount and then put back serves nothing" {
    make_model tensor_cache
    write_sums
    cp src/ndarray-cache.json original
    sed -i 's/"early"/"other"/; s/"late"/"early"/; s/"other"/"late"/' src/ndarray-cache.json
    mount_unseen
    cp original backing/ndarray-cache.json

    assert_open_eio mnt/params/early.f32
    assert_open_eio mnt/index.json
    assert_state mnt ndarray-cache.json failed
}

@test "a swapped header that is seen to be put back is read again" {
    make_model
    write_sums
    cp src/model.safetensors original
    sed -i '1s/"first"/"tsrif"/; 1s/"early"/"first"/; 1s/"tsrif"/"early"/' src/model.safetensors
    mount_fs src mnt
    assert_open_eio mnt/params/first.f32
    cp original src/model.safetensors
    wait_until cmp -s want/first.f32 mnt/params/first.f32
    assert_served mnt/params
}

@test "when one name of a file fails on a read, no other name stays verified" {
    make_model plain backing
    ln backing/model.safetensors backing/twin
    write_sums backing
    mount_faulty backing src
    touch faults/frozen
    mount_fs src mnt
    dd if=mnt/files/twin count=0 status=none
    dd if=mnt/params/middle.f32 count=0 status=none

    damage_tensor backing/model.safetensors middle
    assert_eio mnt/params/middle.f32
    assert_state mnt twin failed
}

@test "touching a verified file, or replacing it with the same bytes, disturbs no reader" {
    make_model
    write_sums
    mount_fs src mnt
    exec 7<mnt/params/middle.f32

    touch src/model.safetensors
    assert_served mnt/params first
    cp src/model.safetensors copy
    mv copy src/model.safetensors
    assert_served mnt/params last
    cmp want/middle.f32 - <&7
    exec 7<&-
    assert_state mnt model.safetensors verified
}

@test "a file without a digest is unhashed, even with its size claimed, and seal is suggested" {
    make_model tensor_cache_unhashed
    mount_fs src mnt
    assert_served mnt/params
    assert_equal "$(status_query mnt -c '[.files[].state] | unique')" '["unhashed"]'
    assert_logged seal
}

@test "verify=require refuses only the files without a digest" {
    make_model
    (cd src && sha256sum model.safetensors >SHA256SUMS)
    mount_fs src mnt -o verify=require
    assert_served mnt/params
    assert_open_eio mnt/files/config.json
    assert_open_eio mnt/safetensors/config.json
    assert_state mnt config.json unhashed verify=require
}

@test "verify=off serves each tensor that is wholly there, and calls nothing verified" {
    make_model
    write_sums
    truncate -s 300000 src/model.safetensors
    mount_fs src mnt -o verify=off
    assert_served mnt/params first early
    assert_open_eio mnt/params/middle.f32
    assert_state mnt model.safetensors unhashed
}

@test "claims that disagree fail the file, whichever is right" {
    make_model
    write_sums
    echo other | sha256sum | sed 's/-$/model.safetensors/' >src/model.safetensors.sha256
    echo other | md5sum | sed 's/-$/config.json/' >src/MD5SUMS
    mount_fs src mnt
    assert_open_eio mnt/params/first.f32
    assert_contains "$(file_field mnt model.safetensors reason)" SHA256SUMS model.safetensors.sha256
    assert_open_eio mnt/files/config.json
    assert_state mnt config.json failed MD5SUMS
}

@test "1,000 seeded acts of tampering serve no wrong byte" {
    need_fuse
    run -0 stress_tool tamper --trials 1000
    assert_contains "$output" '1000 trials' 'held in mid-check'
}
