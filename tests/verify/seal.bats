#!/usr/bin/env bats
# weightfs seal, and what a seal then does for a mount.

load ../helpers
load ../stress/common

check_seal() {
    stress_tool check_seal "$@"
}

# seal_table_offset: where the tables of src/weightfs.seal start.
seal_table_offset() {
    sed '/^end /q' src/weightfs.seal | wc -c
}

@test "a checker written from docs/seal.md accepts the seal, and gets the same pin" {
    make_model tensor_cache
    mkdir -p src/sub src/.git
    touch src/empty src/.git/config src/old.seal
    head -c 65536 /dev/zero >src/sub/block
    head -c 65537 /dev/zero >src/sub-block
    for name in 'a b' 100% $'line\nfeed' é $'\xff'; do
        echo text >"src/$name"
    done

    run -0 weightfs seal src
    pin=pin=sha256:$(sha256_of src/weightfs.seal)
    assert_contains "$output" "$pin"
    assert_equal "$(check_seal src/weightfs.seal src)" "12 files, $pin"

    flip_byte src/sub-block 65536
    run -1 check_seal src/weightfs.seal src
    assert_contains "$output" "'sub-block': block 1"
}

@test "the same files give the same seal, wherever and whenever they were written" {
    make_model shards
    mkdir -p other/place
    find src -type f | sort -r | xargs cp -t other/place
    touch -d 2001-01-01 other/place/*
    chmod 600 other/place/config.json

    weightfs seal src
    taskset -c 0 weightfs seal "$WORK/other/place/"
    cmp src/weightfs.seal other/place/weightfs.seal
    weightfs seal src
    cmp src/weightfs.seal other/place/weightfs.seal
}

@test "the version 1 seal is still read, and still written" {
    copy_fixture seal-v1
    check_seal src/weightfs.seal src
    weightfs verify src
    mount_fs src mnt -o "pin=sha256:$(sha256_of src/weightfs.seal)"
    diff -r -x weightfs.seal src mnt/files
    cmp mnt/params/large.u8 <(tail -c 70000 src/model.safetensors)

    rm src/weightfs.seal
    weightfs seal src
    cmp src/weightfs.seal "$FIXTURES/seal-v1/weightfs.seal"
}

@test "--output leaves SOURCE alone, and manifest= uses that seal" {
    make_model
    weightfs seal src --output elsewhere.seal
    assert_equal "$(ls -A src)" $'config.json\nmodel.safetensors'
    damage_tensor src/model.safetensors middle
    mount_fs src mnt -o manifest=elsewhere.seal
    assert_served mnt/params last
    assert_open_eio mnt/params/middle.f32
}

@test "sealing is refused while a claim fails, or a listed file is missing" {
    make_model tensor_cache
    flip_byte src/params_shard_1.bin 9
    run -1 weightfs seal src
    assert_contains "$output" params_shard_1.bin 'digest mismatch'
    rm src/params_shard_1.bin
    run -1 weightfs seal src
    assert_contains "$output" params_shard_1.bin missing
    assert_equal "$(find src -name '*seal*' -o -name '.*')" ''
}

@test "sealing again does not bless damage, and keeps the old seal" {
    make_model
    weightfs seal src
    cp src/weightfs.seal before
    damage_tensor src/model.safetensors middle
    run -1 weightfs seal src
    assert_contains "$output" model.safetensors weightfs.seal
    cmp before src/weightfs.seal
}

@test "sealing is refused if a file or a folder cannot be read" {
    need_root
    make_model
    chmod 777 src
    cp "$WEIGHTFS" .
    mkdir -m 700 src/private
    run ! as_stranger ./weightfs seal src -o cache=none
    assert_contains "$output" private 'Permission denied'
    rmdir src/private
    chmod 600 src/config.json
    run ! as_stranger ./weightfs seal src -o cache=none
    assert_contains "$output" config.json 'Permission denied'
    [ ! -e src/weightfs.seal ]
}

@test "a seal that is killed as it writes leaves the old seal whole" {
    need_program strace
    make_model
    weightfs seal src
    cp src/weightfs.seal before
    echo new >src/notes
    for call in write fsync linkat; do
        run -137 strace -fo /dev/null -e "inject=$call:signal=KILL" weightfs seal src -o cache=none
        cmp before src/weightfs.seal
    done
    weightfs seal src
    assert_contains "$(check_seal src/weightfs.seal src)" '3 files'
}

@test "an open checks only its own blocks, and the file is pending until all are" {
    make_model plain backing
    write_sums backing
    weightfs seal backing -o cache=none
    mount_faulty backing src
    mount_fs src mnt

    assert_served mnt/params last
    assert_equal "$(times_read model.safetensors)" 0
    assert_state mnt model.safetensors pending
    assert_served mnt/params
    assert_state mnt model.safetensors verified
}

@test "damage fails only the tensors that share a block with it, in each format" {
    make_model
    make_model formats
    weightfs seal src -o cache=none
    for file in model.safetensors gguf.gguf torch.pt npz.npz; do
        damage_tensor "src/$file" middle
    done
    mount_fs src mnt
    for file in model.safetensors gguf.gguf torch.pt npz.npz; do
        assert_open_eio "mnt/checkpoints/${file%.*}/params/middle.f32"
        assert_open_eio "mnt/files/$file"
        assert_served "mnt/checkpoints/${file%.*}/params" first early late last
        assert_state mnt "$file" failed weightfs.seal
    done
}

@test "damage in a block that holds another tensor's zip header spares the rest" {
    make_model formats
    weightfs seal src -o cache=none
    # The block from 196,608 has the end of "early", and the header and the start of "middle".
    flip_byte src/torch.pt 200000
    mount_fs src mnt
    assert_open_eio mnt/checkpoints/torch/params/early.f32
    assert_open_eio mnt/checkpoints/torch/params/middle.f32
    assert_served mnt/checkpoints/torch/params first late last
}

@test "a stale seal fails the files that have changed or gone, and does not vouch for new ones" {
    make_model shards
    weightfs seal src
    echo >>src/config.json
    rm src/model-00002-of-00003.safetensors
    echo new >src/notes
    mount_fs src mnt

    assert_open_eio mnt/files/config.json
    assert_state mnt config.json failed weightfs.seal
    assert_state mnt model-00002-of-00003.safetensors missing
    assert_state mnt notes unhashed
    assert_served mnt/params first last
    run -1 weightfs verify src
}

@test "a seal does not hide a list that disagrees with it" {
    make_model
    weightfs seal src
    for program in sha256sum md5sum; do
        echo other | "$program" | sed 's/-$/model.safetensors/' >src/CHECKSUMS
        run -1 weightfs cat src params/last.f32
        assert_contains "$output" CHECKSUMS
    done
}

@test "damage anywhere in a seal is reported, and lets no damaged tensor pass as verified" {
    make_model
    weightfs seal src -o cache=none
    cp src/weightfs.seal sound
    size=$(stat -c %s sound)
    for ((offset = 0; offset < size; offset += 47)); do
        flip_byte src/weightfs.seal "$offset"
        run -1 weightfs verify src -o cache=none
        assert_contains "$output" weightfs.seal
        cp sound src/weightfs.seal
    done
    for length in 0 10 "$(seal_table_offset)" $((size - 1)) $((size + 1)); do
        truncate -s "$length" src/weightfs.seal
        run -1 weightfs verify src -o cache=none
        assert_contains "$output" weightfs.seal
        cp sound src/weightfs.seal
    done

    damage_tensor src/model.safetensors middle
    for offset in 50 $((size - 1)); do
        flip_byte src/weightfs.seal "$offset"
        run -1 weightfs cat src params/middle.f32 -o cache=none,verify=require
        cp sound src/weightfs.seal
    done
}

@test "a table that is swapped after the mount is not believed" {
    make_model
    cp -R src forged
    damage_tensor forged/model.safetensors middle
    weightfs seal src -o cache=none
    weightfs seal forged -o cache=none
    mount_fs src mnt -o "pin=sha256:$(sha256_of src/weightfs.seal)"

    cp forged/* src/
    assert_eio mnt/params/middle.f32
}

@test "a seal of a later version is refused by name" {
    make_model
    weightfs seal src
    sed -i '1s/1$/2/' src/weightfs.seal
    mount_fs src mnt
    assert_problem mnt weightfs.seal version
}
