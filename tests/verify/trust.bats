#!/usr/bin/env bats
# manifest= and pin=: what stands against someone who can write to SOURCE.

load ../helpers
load ../stress/common

pin_of() {
    echo "pin=sha256:$(sha256_of "$1")"
}

@test "manifest= catches a file that was changed together with its list and its seal" {
    make_model
    write_sums
    cp src/SHA256SUMS trusted
    mount_fs src mnt -o manifest=trusted
    assert_served mnt/params
    unmount_fs mnt

    damage_tensor src/model.safetensors middle
    write_sums
    weightfs seal src
    weightfs verify src
    mount_fs src mnt -o manifest=trusted
    assert_open_eio mnt/params/first.f32
    run -1 weightfs verify src -o manifest=trusted
}

@test "a seal in SOURCE that quotes the trusted digest cannot vouch with its own blocks" {
    make_model
    (cd src && sha256sum -- *) >trusted
    right=$(sha256_of src/model.safetensors)
    damage_tensor src/model.safetensors middle
    weightfs seal src
    sed "/^end /Q; s/$(sha256_of src/model.safetensors)/$right/" src/weightfs.seal >header
    {
        cat header
        echo "end $(sha256_of header)"
        tail -c +$(($(wc -c <header) + 70)) src/weightfs.seal
    } >forged
    mv forged src/weightfs.seal
    # An unsuspecting read of the whole file leaves a receipt, which must not count either.
    weightfs cat src files/model.safetensors >/dev/null

    run -1 weightfs cat src params/middle.f32 -o manifest=trusted
    assert_contains "$output" 'digest mismatch'
}

@test "only the trusted manifest vouches" {
    make_model
    write_sums
    grep model.safetensors src/SHA256SUMS >trusted
    ln src/model.safetensors src/twin
    mount_fs src mnt -o manifest=trusted
    assert_served mnt/params
    assert_open_eio mnt/files/config.json
    assert_open_eio mnt/safetensors/config.json
    assert_open_eio mnt/files/twin
    assert_state mnt config.json unhashed trusted
}

@test "a shard index needs the trusted manifest's word too" {
    for pair in tensor_cache:ndarray-cache.json shards:model.safetensors.index.json; do
        rm -rf src
        make_model "${pair%:*}"
        (cd src && sha256sum -- *) >trusted
        weightfs cat src params/last.f32 -o manifest=trusted | cmp want/last.f32 -
        sed -i '/\.json$/d' trusted
        run -1 weightfs cat src params/last.f32 -o manifest=trusted
        assert_contains "$output" "${pair#*:}"
    done
}

@test "MD5 and SHA-1 do not vouch, and SHA-512 does" {
    make_model
    for program in md5sum sha1sum; do
        (cd src && "$program" -- *) >trusted
        run ! weightfs cat src params/last.f32 -o manifest=trusted
        assert_contains "$output" SHA-256
        run ! weightfs verify src -o manifest=trusted
    done
    (cd src && sha512sum -- *) >trusted
    weightfs cat src params/last.f32 -o manifest=trusted | cmp want/last.f32 -
}

@test "a pin picks the manifest that has its digest, of any kind" {
    make_model files_map
    write_sums
    weightfs seal src
    for manifest in integrity.json SHA256SUMS weightfs.seal; do
        mount_fs src mnt -o "$(pin_of "src/$manifest")"
        assert_served mnt/params
        assert_equal "$(file_field mnt model.safetensors origin)" "$manifest"
        unmount_fs mnt
    done
}

@test "a pin that matches nothing ends every command with status 1" {
    make_model
    write_sums
    pin=$(pin_of src/SHA256SUMS)
    echo >>src/SHA256SUMS
    mkdir mnt
    for command in 'mount src mnt' 'ls src' 'cat src params/last.f32' 'verify src' 'seal src' \
        'extract src out' 'stats src' 'diff src src'; do
        # shellcheck disable=SC2086 # the command is several words
        run -1 weightfs $command -o "$pin"
        assert_contains "$output" pin
    done
    run -1 weightfs verify src -o "manifest=src/SHA256SUMS,$pin"
    run ! is_mounted mnt
}

@test "a pinned manifest is parsed from the very bytes that matched the pin" {
    make_model plain backing
    write_sums backing
    pin=$(pin_of backing/SHA256SUMS)
    cp backing/SHA256SUMS pinned
    damage_tensor backing/model.safetensors middle
    write_sums backing
    cp backing/SHA256SUMS forged
    mount_faulty backing src
    touch faults/frozen

    # The list is one way for its first N reads, and the other way for the rest.
    for order in pinned:forged forged:pinned; do
        for reads in 1 2 3; do
            cp "${order%:*}" backing/SHA256SUMS
            cp "${order#*:}" faults/SHA256SUMS.then
            echo "$reads" >faults/SHA256SUMS.after
            forget_reads
            run -1 weightfs cat src params/middle.f32 -o "$pin,cache=none"
        done
    done
}

@test "a planted index that names another index does not excuse it from its check" {
    make_model tensor_cache
    write_sums
    cp src/ndarray-cache.json original
    sed -i 's/"early"/"other"/; s/"late"/"early"/; s/"other"/"late"/' src/ndarray-cache.json
    echo '{"weight_map": {"x": "ndarray-cache.json"}}' >src/planted.safetensors.index.json
    mount_unseen -o "$(pin_of src/SHA256SUMS)"
    cp original backing/ndarray-cache.json
    assert_open_eio mnt/params/early.f32
}

@test "a malformed pin, a trusted manifest that is unusable, or verify=off beside one is refused" {
    make_model
    write_sums
    run -2 weightfs ls src -o pin=sha256:1234
    run -2 weightfs ls src -o "pin=md5:$(md5sum <src/SHA256SUMS | cut -c-32)"
    run -2 weightfs ls src -o "$(pin_of src/SHA256SUMS),verify=off"
    run -3 weightfs ls src -o manifest=absent
    assert_contains "$output" absent
    run -3 weightfs ls src -o manifest=src/config.json
    assert_contains "$output" config.json
}

@test "a path in a manifest does not leave SOURCE" {
    make_model
    echo private >outside
    digest=$(sha256_of outside)
    printf '%s  %s\n' "$digest" ../outside "$digest" "$WORK/outside" "$digest" 'a\..\..\outside' \
        >src/SHA256SUMS
    mount_fs src mnt
    assert_state mnt ../outside failed SOURCE
    run ! grep -rs private mnt
    assert_equal "$output" ''
    run -1 weightfs verify src

    make_model tensor_cache_unhashed cache
    mv cache/params_shard_1.bin .
    sed -i 's|params_shard_1.bin|../&|' cache/ndarray-cache.json
    run -1 weightfs cat cache params/middle.f32
    assert_contains "$output" SOURCE
}
