#!/usr/bin/env bats
# A format's own checksums, in files that have no digest.

load ../helpers
load ../formats

MIB=1048576

# write_model [METHOD]: src/model.pt has "big", of 5 MiB and 3 bytes, and "other", of 1 MiB; and
# "half", a view of the start of big. Their bytes are also in ./want.
write_model() {
    mkdir -p src want
    forge "
import random
data = {'big': b'BIG' + random.randbytes(5 << 20), 'other': random.randbytes(1 << 20)}
views = {name: view(0, [len(bytes)], [1], name, len(bytes)) for name, bytes in data.items()}
views['half'] = view(0, [1000], [1], 'big', len(data['big']))
pickle = b'\x80\2}(' + b''.join(text(name) + value for name, value in views.items()) + b'u.'
members = {'a/data.pkl': pickle} | {f'a/data/{name}': bytes for name, bytes in data.items()}
write_zip('src/model.pt', members, zipfile.${1:-ZIP_STORED})
for name, bytes in data.items(): Path(f'want/{name}.u8').write_bytes(bytes)"
}

bytes_read() {
    sed -n 's/^rchar: //p' "/proc/$DAEMON_PID/io"
}

# cost_of FILE: how many MiB the daemon reads for an open alone.
cost_of() {
    local before
    before=$(bytes_read)
    : <"$1"
    echo $((($(bytes_read) - before + MIB / 2) / MIB))
}

checksums_of() {
    status_query mnt -c '.files[] | select(.path == "model.pt") | [.state, .checksums[]?]'
}

@test "a flipped bit anywhere in a member fails its opens, and no other's" {
    for case in ZIP_STORED:1000 ZIP_STORED:3000000 ZIP_STORED:5243100 ZIP_DEFLATED:3000000; do
        write_model "${case%:*}"
        flip_byte src/model.pt "${case#*:}"
        mount_fs src mnt
        assert_open_eio mnt/params/half.u8
        assert_logged model.pt CRC-32 '"half"'
        for path in params/big.u8 npy/big.npy safetensors/model.safetensors files/model.pt \
            checkpoints/model/model.pt; do
            assert_open_eio "mnt/$path"
        done
        cmp mnt/params/other.u8 want/other.u8
        assert_state mnt model.pt failed CRC-32
        wait_until test ! -e mnt/latest
        unmount_fs mnt
    done
    weightfs cat src params/half.u8 -o verify=off >/dev/null
}

@test "a tensor costs its own member, once, and a later mount nothing" {
    write_model
    mount_fs src mnt
    ls -lR mnt >/dev/null
    assert_equal "$(cost_of mnt/index.json)" 0
    assert_equal "$(cost_of mnt/params/other.u8)" 1
    assert_equal "$(checksums_of)" '["unhashed",1,0]'
    before=$(bytes_read)
    for view in params/big.u8 params/half.u8 npy/big.npy f32/big.f32; do
        : <"mnt/$view" &
        openers+=($!)
    done
    wait "${openers[@]}"
    assert_equal $((($(bytes_read) - before) / MIB)) 5
    assert_equal "$(cost_of mnt/files/model.pt)" 0
    cmp mnt/params/big.u8 want/big.u8
    unmount_fs mnt

    mount_fs src mnt
    assert_equal "$(cost_of mnt/safetensors/model.safetensors)" 0
    unmount_fs mnt
    printf x | tee -a "$XDG_CACHE_HOME"/weightfs/*.checksums-1 >/dev/null
    mount_fs src mnt
    assert_equal "$(cost_of mnt/safetensors/model.safetensors)" 6
}

@test "a verdict is of one version of the file" {
    write_model
    cp -p src/model.pt sound.pt
    mount_fs src mnt
    : <mnt/params/big.u8
    flip_byte src/model.pt 3000000
    touch -r sound.pt src/model.pt
    wait_until assert_open_eio mnt/params/big.u8
    mv sound.pt src/model.pt
    wait_until cmp mnt/params/big.u8 want/big.u8
}

@test "a digest stands in for the checksums, except in seal" {
    write_model
    flip_byte src/model.pt 3000000
    (cd src && sha256sum model.pt >SHA256SUMS)
    weightfs cat src params/big.u8 >/dev/null
    weightfs verify src
    assert_fails_with CRC-32 weightfs seal src
    [ ! -e src/weightfs.seal ]
}

@test "verify counts the checksums, trusts no receipt, and names the damaged tensors" {
    write_model
    for _ in 1 2; do
        run -5 weightfs verify src
        assert_contains "$output" "3 checksums held, 0 failed"
    done
    assert_equal "$(cat "$XDG_CACHE_HOME"/weightfs/*.checksums-1 | wc -c)" 48
    flip_byte src/model.pt 3000000
    run -1 weightfs verify src
    assert_contains "$output" "damaged tensors: big, half" "2 checksums held, 1 failed"
    run -1 --separate-stderr weightfs verify src --json
    assert_equal "$(jq -c '.files[0] | [.checksums, .damaged_tensors]' <<<"$output")" \
        '[{"held":2,"failed":1},["big","half"]]'
}

@test "verify and seal find damage in every format that has checksums" {
    local file
    for case in sharded/dcp:__1_0.distcp:704 sharded/dcp-zstd:__1_0.distcp:0 \
        sharded/dtensor:model_world_size_4_rank_2.pt:200 keras-archive:model.keras:9000 \
        sharded/zero3:bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt:200 \
        tensorflow:model.ckpt.data-00000-of-00002:3; do
        rm -rf src
        copy_fixture "${case%%:*}"
        run -5 weightfs verify src
        assert_contains "$output" "checksums held, 0 failed"
        file=${case#*:}
        flip_byte "src/${file%:*}" "${file#*:}"
        run -1 weightfs verify src
        assert_contains "$output" "failed   ${file%:*}"
        run -1 weightfs seal src
    done
}

@test "a CRC of 0 is none" {
    write_model
    forge "
import zlib
crc = struct.pack('<I', zlib.crc32(Path('want/other.u8').read_bytes()))
Path('src/model.pt').write_bytes(Path('src/model.pt').read_bytes().replace(crc, bytes(4)))"
    weightfs cat src params/other.u8 | cmp - want/other.u8
    run -5 weightfs verify src
    assert_contains "$output" "2 checksums held, 0 failed"
}

@test "any view of any format may be the first to be opened" {
    for folder in sharded/{dcp,dcp-zstd,dcp-own-indexes,dcp-safetensors,sharded-tensor,zero1,zero2,zero3} \
        keras-archive saved-model torch-sharded; do
        name=$(weightfs cat "$FIXTURES/$folder" index.json -o ranks=4 |
            jq -r '[.tensors[] | select(.dtype == "f32")][0].name | gsub("/"; "%2F")')
        for path in safetensors/model.safetensors "npy/$name.npy" "f32/$name.f32"; do
            weightfs cat "$FIXTURES/$folder" "$path" -o ranks=4 >/dev/null
        done
    done
}

@test "seal and verify refuse weights that are still being written" {
    copy_fixture safetensors
    exec {writer}>>src/model.safetensors
    touch src/model.safetensors
    assert_fails_with "still being written" weightfs seal src
    run -1 weightfs verify src
    exec {writer}>&-
    weightfs seal src
}

@test "seal refuses a file that changes while it is hashed" {
    copy_fixture safetensors
    truncate -s 64M src/notes
    (while touch src/notes; do sleep 0.005; done) 3>&- &
    run -1 weightfs seal src
    kill $!
    assert_contains "$output" "notes: changed while it was read"
    [ ! -e src/weightfs.seal ]
}
