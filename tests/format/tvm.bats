#!/usr/bin/env bats
# TVM tensor caches, sound and broken. In the fixture, shard 0 holds param_3, shard 1 holds
# param_5, and shard 2 holds the other five.
# shellcheck disable=SC2016 # quoted names are jq's variables

load ../helpers

INDEX=src/tensor-cache.json

setup() {
    common_setup
    copy_fixture tvm
}

# assert_params FIXTURE [NAME...]: every tensor but those named is what TVM's loader returns.
assert_params() {
    local name type digest
    while IFS=$'\t' read -r _ name type _ digest; do
        [[ " ${*:2} " == *" $name "* ]] || echo "$digest  mnt/params/$name.$type"
    done <"$FIXTURES/expected/$1.tsv" | sha256sum --check --quiet
}

# assert_only_shard_1_fails STATE TEXT...: the log holds every TEXT, and the reason the first.
assert_only_shard_1_fails() {
    mount_fs src mnt
    assert_open_eio mnt/params/param_5.f32
    assert_open_eio mnt/npy/param_5.npy
    assert_state mnt params_shard_1.bin "$1" "$2"
    assert_logged params_shard_1.bin "${@:2}"
    assert_contains "$(grep params_shard_1.bin "$DAEMON_LOG")" "${@:2}"
    assert_params tvm param_5
}

@test "each record is a file that holds what TVM's loader returns" {
    mount_fs src mnt
    assert_equal "$(find mnt/params -type f | wc -l)" 7
    assert_params tvm
    assert_no_problems mnt
}

@test "every type, a scalar and an empty tensor" {
    mount_fs "$FIXTURES/tvm-types" mnt
    assert_params tvm-types
    assert_equal "$(jq -r '.tensors[] | [.name, .dtype, (.shape | tojson)] | @tsv' mnt/index.json | sort)" \
        "$(cut -f2-4 "$FIXTURES/expected/tvm-types.tsv" | sort)"
}

@test "f32-to-bf16 is widened, and its twin index is no second checkpoint" {
    mount_fs "$FIXTURES/tvm-bf16" mnt
    assert_params tvm-bf16
    assert_equal "$(ls mnt/checkpoints)" tensor-cache
    assert_equal "$(jq -c '.tensors[] | select(.name == "param_3") | [.bytes, .offset]' mnt/index.json)" \
        '[768,null]'
}

@test "index.json says where each record lies" {
    mount_fs src mnt
    assert_equal "$(jq -r .format mnt/index.json)" tensor-cache
    assert_equal "$(jq -cS .metadata mnt/index.json)" "$(jq -cS .metadata $INDEX)"
    assert_equal "$(jq -c '[.tensors[] | [.name, .source, .offset, .bytes]] | sort' mnt/index.json)" \
        "$(jq -c '[.records[] | .dataPath as $shard | .records[]
            | [.name, $shard, .byteOffset, .nbytes]] | sort' $INDEX)"
}

@test "dd reads one row" {
    mount_fs src mnt
    dd if=mnt/params/param_2.f32 bs=32 skip=7 count=1 status=none >row
    tail -c +$((576 + 7 * 32 + 1)) src/params_shard_2.bin | head -c 32 | cmp - row
}

@test "the older name, ndarray-cache.json, and the index itself as SOURCE" {
    mv $INDEX src/ndarray-cache.json
    for source in src src/ndarray-cache.json; do
        mount_fs $source mnt
        assert_params tvm
        assert_equal "$(ls mnt/checkpoints)" ndarray-cache
        unmount_fs mnt
    done
}

@test "the flat layout of 2023, with one whole file to a record" {
    edit_json $INDEX '.records |= [.[:2][] | {dataPath} + (.records[0] | {name, shape, dtype, format})]'
    mount_fs src mnt
    assert_params tvm param_{0,1,2,4,6}
    assert_state mnt params_shard_0.bin unhashed
}

@test "listing checks nothing, and an open checks only its own shard" {
    mount_fs src mnt
    ls -lR mnt >/dev/null
    assert_state mnt params_shard_1.bin pending
    cat mnt/params/param_5.f32 >/dev/null
    assert_state mnt params_shard_1.bin verified
    assert_state mnt params_shard_0.bin pending
    assert_state mnt params_shard_2.bin pending
}

@test "without md5sum a shard is unhashed, the mount suggests a seal, and verify=require refuses" {
    edit_json $INDEX 'del(.records[].md5sum)'
    mount_fs src mnt
    assert_params tvm
    assert_state mnt params_shard_0.bin unhashed
    assert_logged seal
    mount_fs src strict -o verify=require
    assert_open_eio strict/params/param_3.f32
}

@test "a corrupt shard costs only its tensors" {
    flip_byte src/params_shard_1.bin 400
    assert_only_shard_1_fails failed tensor-cache.json
}

@test "a short shard costs only its tensors" {
    truncate -s 700 src/params_shard_1.bin
    assert_only_shard_1_fails failed 700 800 download
}

@test "a shard that is too long costs only its tensors" {
    truncate -s 900 src/params_shard_1.bin
    assert_only_shard_1_fails failed 900 800
}

@test "a missing shard costs only its tensors, which stay listed at their size" {
    rm src/params_shard_1.bin
    assert_only_shard_1_fails missing missing
    assert_equal "$(stat -c %s mnt/params/param_5.f32)" 800
}

@test "a Git LFS pointer is called that, with the remedy" {
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 800\n' \
        "$(sha256_of src/params_shard_1.bin)" >pointer
    mv pointer src/params_shard_1.bin
    assert_only_shard_1_fails failed 'Git LFS pointer' 'git lfs pull'
}

@test "a shard path that climbs out of the source is not followed" {
    mv src/params_shard_1.bin .
    edit_json $INDEX '.records[1].dataPath = "../params_shard_1.bin"'
    mount_fs src mnt
    assert_open_eio mnt/params/param_5.f32
    assert_params tvm param_5
}

@test "verify=off serves a corrupt shard, and those tensors of a short one that are whole" {
    flip_byte src/params_shard_1.bin 400
    truncate -s 900 src/params_shard_2.bin
    mount_fs src mnt -o verify=off
    cmp src/params_shard_1.bin mnt/params/param_5.f32
    assert_params tvm param_5 param_6
    assert_eio mnt/params/param_6.f32
}

@test "a record that does not fit its shard or its shape is a problem, and is never served" {
    for change in byteOffset=847 byteOffset=-1 byteOffset=1e30 nbytes=128 'shape=[34]' \
        'shape=[4294967296,4294967296]' 'dtype="float33"'; do
        jq ".records[2].records[4].$change" "$FIXTURES/tvm/tensor-cache.json" >$INDEX
        mount_fs src mnt
        assert_problem mnt param_6
        run ! cat mnt/params/param_6.f32
        assert_params tvm param_6
        unmount_fs mnt
    done
}

@test "a shard of an unknown format is refused by name" {
    edit_json $INDEX '.records[1].format = "compressed-shard"'
    mount_fs src mnt
    assert_problem mnt compressed-shard
    run ! cat mnt/params/param_5.f32
    assert_params tvm param_5
}

@test "shards without an index give status 3, and the name of what is missing" {
    rm $INDEX
    mkdir mnt
    run -3 weightfs src mnt
    assert_contains "$output" cache.json
}

@test "an index that is malformed, cut short or empty gives status 3, and is named" {
    mkdir mnt
    for text in '{"records": [,]}' "$(head -c 300 $INDEX)" '' '[]' '{"records": 7}'; do
        printf %s "$text" >$INDEX
        run -3 weightfs src mnt
        assert_contains "$output" tensor-cache.json
    done
}
