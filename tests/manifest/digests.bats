#!/usr/bin/env bats
# The digests that users already have are found with no options.

load ../helpers
load ../stress/common

SNAPSHOT=src/models--org--name/snapshots/0123456789abcdef0123456789abcdef01234567

# assert_guarded SOURCE FILE [VIEW]: the model is served as verified, until FILE is damaged.
assert_guarded() {
    local view=${3:-params}
    mount_fs "$1" mnt -o cache=none,verify=require
    assert_served "mnt/$view"
    assert_equal "$(getfattr --only-values -n user.weightfs.state "mnt/$view/last.f32")" verified
    assert_no_problems mnt
    unmount_fs mnt
    weightfs verify "$1" -o cache=none

    flip_byte "$2" 300000
    run -1 weightfs verify "$1" -o cache=none
    assert_contains "$output" 'digest mismatch'
    run -1 weightfs cat "$1" "$view/last.f32" -o cache=none
    flip_byte "$2" 300000
}

make_sound_and_damaged() {
    make_model
    make_model plain damaged
    damage_tensor damaged/model.safetensors middle
}

# assert_list_works NAME COMMAND...: with what the command prints for the weights, as NAME.
assert_list_works() {
    echo "list: $*"
    (cd src && "${@:2}" model.safetensors >"$1")
    weightfs cat src params/last.f32 -o cache=none,verify=require | cmp want/last.f32 -
    mv "src/$1" damaged/
    run -1 weightfs cat damaged params/last.f32 -o cache=none
    assert_contains "$output" 'digest mismatch' "$1"
    rm "damaged/$1"
}

bare() {
    "$@" | cut -d' ' -f1
}

weights_blob() {
    find src -type f -size +500k
}

@test "GNU checksum lists, by each usual name" {
    make_sound_and_damaged
    assert_list_works SHA256SUMS sha256sum
    assert_list_works SHA512SUMS sha512sum --binary
    assert_list_works SHA1SUMS sha1sum
    assert_list_works MD5SUMS md5sum
    assert_list_works B2SUMS b2sum
    assert_list_works sha256sums.txt sha256sum
    assert_list_works checksums.txt sha384sum
    assert_list_works checklist.chk md5sum
    assert_list_works tokenizer_checklist.chk md5sum
}

@test "BSD and OpenSSL checksum lists" {
    need_program openssl
    make_sound_and_damaged
    assert_list_works SHA256SUMS sha256sum --tag
    assert_list_works CHECKSUMS md5sum --tag
    assert_list_works CHECKSUMS b2sum --tag
    assert_list_works SHA256SUMS openssl dgst -sha256
    assert_list_works SHA256SUMS openssl dgst -sha256 -r
    assert_list_works CHECKSUMS openssl dgst -sha3-256
}

@test "sidecars, with a name or a bare digest" {
    make_sound_and_damaged
    assert_list_works model.safetensors.sha256 sha256sum
    assert_list_works model.safetensors.sha256 bare sha256sum
    assert_list_works model.safetensors.sha256sum sha256sum --tag
    assert_list_works model.safetensors.sha512 bare sha512sum
    assert_list_works model.safetensors.md5 bare md5sum
    assert_list_works model.sha256 sha256sum
}

@test "a list in a subfolder has paths from there" {
    make_model plain src/deep/er
    write_sums src/deep/er
    assert_guarded src src/deep/er/model.safetensors checkpoints/deep/er/params
}

@test "names with spaces, backslashes and line feeds" {
    mkdir src
    names=(' lead' 'trail ' 'two  spaces' 'back\slash' $'line\nfeed' '*star' 'a) = b')
    for name in "${names[@]}"; do
        echo "$name" >"src/$name"
    done
    for form in --text --tag; do
        (cd src && sha256sum "$form" -- "${names[@]}" >SHA256SUMS)
        mount_fs src mnt -o verify=require
        for name in "${names[@]}"; do
            cmp "src/$name" "mnt/files/$name"
        done
        unmount_fs mnt
    done
}

@test "a list with no usable line is a problem, and never a pass" {
    make_model
    for text in '' '<html>404 Not Found</html>' 'abc123  model.safetensors'; do
        echo -n "$text" >src/SHA256SUMS
        mount_fs src mnt
        assert_problem mnt SHA256SUMS
        assert_state mnt model.safetensors unhashed
        unmount_fs mnt
        run ! weightfs verify src
        assert_contains "$output" SHA256SUMS
    done
}

@test "a broken line beside good ones is a problem, and verify does not pass" {
    make_model
    write_sums
    sed -i '/model.safetensors/s/^.//' src/SHA256SUMS
    mount_fs src mnt
    assert_problem mnt SHA256SUMS 'line 2'
    assert_state mnt config.json pending
    run ! weightfs verify src
}

@test "md5sum in a shard index" {
    make_model tensor_cache
    flip_byte src/params_shard_1.bin 0
    mount_fs src mnt -o verify=require
    assert_served mnt/params first last
    assert_open_eio mnt/params/middle.f32
    assert_state mnt params_shard_0.bin verified
    assert_state mnt params_shard_1.bin failed ndarray-cache.json
}

@test "a Hugging Face snapshot: SHA-256 and git blob names" {
    make_model hub
    assert_guarded "$SNAPSHOT" "$SNAPSHOT/model.safetensors"
    weightfs cat "$SNAPSHOT" files/config.json -o verify=require | cmp "$SNAPSHOT/config.json" -
    flip_byte "$SNAPSHOT/config.json" 3
    run -1 weightfs cat "$SNAPSHOT" files/config.json
}

@test "a Hugging Face models--* folder is read as its main snapshot" {
    make_model hub
    rm src/models--org--name/blobs/*.incomplete
    assert_guarded src/models--org--name "$SNAPSHOT/model.safetensors"
}

@test "a Hugging Face blob that links on to the shared store goes by the first name" {
    make_model hub_shared_store
    assert_guarded "$SNAPSHOT" "$SNAPSHOT/model.safetensors"
}

@test "a Hugging Face snapshot without links goes by its tree list" {
    make_model hub_without_links
    assert_guarded "$SNAPSHOT" "$SNAPSHOT/model.safetensors"
}

@test "Hugging Face local_dir records" {
    make_model local_dir
    weightfs cat src files/config.json -o verify=require | cmp src/config.json -
    weightfs cat src params/last.f32 -o verify=require | cmp want/last.f32 -
    keeping_times src/model.safetensors flip_byte src/model.safetensors 300000
    run -1 weightfs verify src
    assert_contains "$output" model.safetensors 'digest mismatch'
}

@test "an Ollama store" {
    make_model ollama
    assert_guarded src "$(weights_blob)" checkpoints/tiny:latest/params
}

@test "a ModelPack in an OCI layout" {
    make_model modelpack
    assert_guarded src "$(weights_blob)"
}

@test "a files map, as in integrity.json" {
    make_model files_map
    assert_guarded src src/model.safetensors
}

@test "the digests in model.sig: of files, of ranges, and in the older form" {
    for layout in signature signature_of_ranges signature_old; do
        make_model "$layout"
        assert_guarded src src/model.safetensors
        run -0 weightfs verify src
        assert_lacks "${output,,}" ' signed'
    done
}

@test "ranges in model.sig vouch for no byte outside them" {
    make_model signature_with_a_gap
    run ! weightfs cat src files/model.safetensors -o verify=require

    make_model signature_of_ranges
    echo more >>src/config.json
    run -1 weightfs cat src files/config.json
}

@test "a short BLAKE2 digest is refused, and not taken for SHA-256" {
    make_model
    (cd src && b2sum -l 256 model.safetensors >B2SUMS)
    run -5 weightfs verify src
    assert_contains "$output" B2SUMS '512 bits'
    assert_lacks "$output" mismatch
}
