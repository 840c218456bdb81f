#!/usr/bin/env bats
# Flax, Keras, TensorFlow, Orbax and tar, compared with what their own libraries read.

load ../helpers
load ../formats

# check FIXTURE FORMAT
check() {
    rm -rf src
    copy_fixture "$1"
    mount_fs src mnt -o views=params
    assert_serves "$1"
    assert_no_problems mnt
    assert_equal "$(find mnt/checkpoints -name index.json -exec jq -r .format {} + | sort -u)" "$2"
    unmount_fs mnt
}

# flip_within FILE TEXT: inverts the byte after the first place where the file has TEXT.
flip_within() {
    flip_byte "$1" $(($(grep -aobF -- "$2" "$1" | head -n 1 | cut -d: -f1) + ${#2}))
}

offset_of() {
    weightfs cat src index.json | jq --arg name "$1" '.tensors[] | select(.name == $name).offset'
}

@test "Flax: every type, chunked arrays, shards, lists and a file with no extension" {
    check flax flax
    check flax-kinds flax
}

@test "Flax: a file that is cut, or runs on, is not served" {
    copy_fixture flax
    echo >>src/flax_model.msgpack
    assert_fails_with 'has bytes after its end' weightfs cat src params/scalar.f32
    truncate -s 900 src/flax_model.msgpack
    assert_refused src 'flax_model.msgpack: is cut short'
}

@test "Flax: other MessagePack is just a file, and arrays that are kept elsewhere are missed" {
    copy_example
    printf '\x81\xa1a\x01\x81\xa1a\x02' >src/records.msgpack
    printf '\x8f\xa1a\xc1' >src/blob
    printf '\x82\xa1a\xc7\x0a\x01\x93\x90\xa4int8\xc4\x01\x07\xa1b\xb2//GDAPlaceholder:b' >src/checkpoint_1
    mount_fs src mnt
    assert_lists mnt/checkpoints model checkpoint_1
    assert_equal "$(status_query mnt -c '[.problems[].path]')" '["checkpoint_1"]'
    assert_problem mnt 'lacks 1 of its arrays'
}

@test "Keras: archives, shards, the layout of version 2, and h5py's types" {
    check keras-archive keras
    check keras-shards keras
    check keras-2 keras
    check hdf5 keras
}

@test "Keras: what HDF5 allows and Keras never writes is refused by name" {
    mount_fs "$FIXTURES/hdf5-unsupported" mnt
    assert_lists mnt/params plain.f32 unwritten.f32
    assert_tensor hdf5-unsupported plain mnt/params/plain.f32
    assert_open_eio mnt/params/unwritten.f32
    assert_open_eio mnt/safetensors/model.safetensors
    assert_problem mnt latest.h5 "version 3 of HDF5's superblock"
    assert_problem mnt '"packed" is chunked or compressed'
    assert_problem mnt '"outside" is stored in another file'
    assert_problem mnt '"ordered" is in a newer HDF5 layout'
    assert_problem mnt '"soft" is a soft link'
    assert_problem mnt '"record" has an unsupported HDF5 type'
    assert_problem mnt '"brain" has an unsupported HDF5 type'
}

@test "Keras: an archive's CRC-32 is checked, and a cut file or a lost shard is named" {
    copy_fixture keras-archive
    flip_byte src/model.keras "$(offset_of layers.dense.vars.0)"
    assert_fails_with 'model.keras: is damaged: bytes 2,249 to 14,835 differ from their CRC-32' \
        weightfs cat src params/layers.dense.vars.0.f32

    copy_fixture keras-shards shards
    rm shards/model_00000.weights.h5
    mount_fs shards mnt
    assert_problem mnt 'needs model_00000.weights.h5, which is missing'
    assert_tensor keras-shards layers.dense_1.vars.0 mnt/params/layers.dense_1.vars.0.f32
    assert_open_eio mnt/safetensors/model.safetensors

    head -c 9000 "$FIXTURES/keras-2/tf_model.h5" >cut.h5
    assert_refused cut.h5 'is cut short: it has 9,000 of'
}

@test "TensorFlow: every type, slices over two files, and a SavedModel" {
    check tensorflow tensorflow
    check saved-model tensorflow
}

@test "TensorFlow: damage or a lost file fails only the tensors that need it" {
    copy_fixture tensorflow
    local damaged=types%2Ffloat64.f64
    flip_byte src/model.ckpt.data-00000-of-00002 "$(offset_of types/float64)"
    rm src/model.ckpt.data-00001-of-00002
    mount_fs src mnt
    assert_open_eio "mnt/params/$damaged"
    assert_state mnt model.ckpt.data-00000-of-00002 failed CRC-32C
    assert_open_eio mnt/params/rows.f32
    assert_state mnt model.ckpt.data-00001-of-00002 missing
    assert_tensor tensorflow types/float16 mnt/params/types%2Ffloat16.f16
}

@test "TensorFlow: a short data file still serves the tensors that it holds whole" {
    copy_fixture saved-model
    truncate -s 50 src/variables/variables.data-00000-of-00001
    mount_fs src mnt
    assert_tensor saved-model kernel/.ATTRIBUTES/VARIABLE_VALUE mnt/params/kernel*
    assert_open_eio mnt/params/bias*
    assert_problem mnt variables.data-00000-of-00001 'cut short at 50 bytes'
    run -1 weightfs verify src
}

@test "TensorFlow: a damaged index lists nothing, and another program's is just a file" {
    copy_fixture tensorflow
    flip_within src/model.ckpt.index types/
    assert_refused src 'model.ckpt.index: is damaged: a block differs from its CRC-32C'
    truncate -s 500 src/model.ckpt.index
    assert_refused src 'model.ckpt.index: is cut short'
    rm src/model.ckpt.index
    assert_refused src 'whose model.ckpt.index is missing'

    copy_example other
    printf 'IxF2 of a vector search' >other/added.index
    mount_fs other mnt
    assert_no_problems mnt
}

@test "Orbax: OCDBT and plain files, zarr 2 and 3, and all that TensorStore adds" {
    check orbax orbax
    check orbax-zarr3 orbax
    check orbax-files orbax
    check tensorstore orbax
}

@test "Orbax: a short data file fails only the arrays in it, and a damaged node lists nothing" {
    copy_fixture orbax
    local data nodes=(src/d/*)
    data=$(find src/ocdbt.process_0/d -size +4k -printf '%f')
    truncate -s 2000 "src/ocdbt.process_0/d/$data"
    mount_fs src mnt
    assert_open_eio mnt/params/grid.f32
    assert_problem mnt "$data" 'cut short'
    assert_tensor orbax step mnt/params/step.i64
    unmount_fs mnt

    flip_byte "${nodes[0]}" 100
    assert_refused src "${nodes[0]#src/}: is damaged: an OCDBT node differs from its CRC-32C"
    rm src/manifest.ocdbt
    assert_refused src 'manifest.ocdbt: is missing'
}

@test "Orbax: a lost chunk is never zeros, and a shard's index is checked" {
    copy_fixture orbax-files
    rm src/two/grid/1.0
    rm -r src/two/step
    flip_byte src/three/grid/c/0/1 1290
    copy_fixture tensorstore src/sparse
    edit_json src/sparse/_METADATA '.store_array_data_equal_to_fill_value = true'
    copy_fixture orbax src/8.orbax-checkpoint-tmp
    mount_fs src mnt
    assert_open_eio mnt/checkpoints/two/params/grid.f32
    assert_state mnt two/grid/1.0 missing
    assert_problem mnt '"step" needs two/step/.zarray, which is missing'
    assert_open_eio mnt/checkpoints/three/params/grid.f32
    assert_problem mnt three/grid/c/0/1 'differs from its CRC-32C'
    assert_open_eio mnt/checkpoints/sparse/params/ragged.f32
    assert_problem mnt '"ragged" lacks a chunk (ragged/0.0)'
    assert_open_eio mnt/checkpoints/sparse/params/sharded.f32
    assert_problem mnt 8.orbax-checkpoint-tmp 'has not finished saving'
}

@test "Orbax: a codec that is not supported is named" {
    copy_fixture orbax-files/two
    edit_json src/grid/.zarray '.compressor.id = "blosc"'
    mount_fs src mnt
    assert_problem mnt '"grid" has the zarr compressor blosc, which is not supported'
    [ ! -e mnt/params/grid.f32 ]
}

@test "Orbax: under a digest, an array rests on its document too" {
    copy_fixture orbax-files/two
    (cd src && find . -type f -print0 | xargs -0 sha256sum >../SHA256SUMS)
    mv SHA256SUMS src
    edit_json src/grid/.zarray '.order = "F"'
    mount_fs src mnt
    assert_open_eio mnt/params/grid.f32
    assert_state mnt grid/.zarray failed
    cat mnt/params/step.i64 >/dev/null
}

@test "tar: one weight file keeps its names, in ustar, GNU and pax, under a long path" {
    local folder format
    folder=$(printf 'long%.0s' {1..20})/$(printf 'path%.0s' {1..20})
    mkdir -p src "unpacked/$folder"
    cp "$FIXTURES/torch/model.ckpt" "unpacked/$folder/model_weights.ckpt"
    echo 'sample_rate: 16000' >unpacked/model_config.yaml
    for format in ustar gnu pax; do
        tar --format=$format -cf src/model.nemo -C unpacked ./model_config.yaml "./$folder/model_weights.ckpt"
        mount_fs src mnt -o views=params
        assert_serves torch
        assert_metadata .epoch 3
        assert_no_problems mnt
        unmount_fs mnt
    done
}

@test "tar: shards are joined, and several weight files are told apart by their paths" {
    mkdir src
    tar -cf src/model.tar -C "$FIXTURES" safetensors-sharded
    tar -cf several.tar -C "$FIXTURES" npz flax keras-archive
    mount_fs src mnt -o views=params
    assert_serves safetensors-sharded
    mount_fs several.tar several
    assert_tensor npz head.bias several/params/npz.weights.head.bias.f32
    assert_tensor flax chunked several/params/flax.flax_model.chunked.f32
    assert_tensor keras-archive layers.dense.vars.0 \
        several/params/keras-archive.model.layers.dense.vars.0.f32
}

@test "tar: a later member replaces an earlier one, and a size may be in base 256" {
    mkdir src
    cp "$FIXTURES/safetensors-types/model.safetensors" .
    tar -cf src/model.tar model.safetensors
    forge <<'PYTHON'
import os, tarfile
data = Path(os.environ["FIXTURES"], "safetensors/model.safetensors").read_bytes()
header = bytearray(tarfile.TarInfo("./model.safetensors").tobuf(tarfile.GNU_FORMAT))
header[124:136] = b"\x80" + len(data).to_bytes(11, "big")
header[148:156] = b"%06o\0 " % (sum(header[:148] + header[156:]) + 8 * 32)
with tarfile.open("src/model.tar", "a") as archive:
    archive.fileobj.write(header + data + bytes(-len(data) % 512))
PYTHON
    mount_fs src mnt -o views=params
    assert_serves safetensors
}

@test "tar: what cannot be read in place is refused by name, and a tar of other things is a file" {
    tar -czf old.nemo -C "$FIXTURES" torch
    assert_refused old.nemo 'is a compressed tar'
    tar -cf folder.tar -C "$FIXTURES" orbax
    assert_refused folder.tar 'holds a checkpoint that is a folder (orbax)'
    tar -cf whole.tar -C "$FIXTURES" torch
    head -c 3000 whole.tar >cut.tar
    assert_refused cut.tar 'is cut short'
    flip_byte whole.tar 520
    mv whole.tar damaged.nemo
    assert_refused damaged.nemo 'its tar header at byte 512 is malformed'

    copy_example
    tar -cf src/texts.tar -C "$FIXTURES" expected
    tar -cf src/part.tar --exclude '*-00002-of-*' -C "$FIXTURES" safetensors-sharded
    mount_fs src mnt
    assert_lists mnt/checkpoints model part
    assert_equal "$(status_query mnt -c '[.problems[].path]')" '["part.tar"]'
    assert_problem mnt 'holds only 2 of the 3 shards'
}

@test "a small file that asks for too much is refused, with the limit" {
    copy_fixture orbax-files/two
    edit_json src/grid/.zarray '.shape = [2000000, 2000000] | .dtype = "|u1" | .chunks = [1, 1]'
    assert_refused src 'more than the limit of 1,000,000 chunks'
    forge <<'PYTHON'
import os, tarfile
Path("deep.msgpack").write_bytes(b"\x81\xa1a" * 200 + b"\0")
with tarfile.open("many.nemo", "w") as archive:
    for number in range(4097):
        archive.addfile(tarfile.TarInfo(f"{number}.txt"))
# The root's tree becomes its own first child.
data = bytearray(Path(os.environ["FIXTURES"], "keras-2/tf_model.h5").read_bytes())
tree = data.index(b"TREE")
data[tree + 32 : tree + 40] = tree.to_bytes(8, "little")
Path("loop.h5").write_bytes(data)
PYTHON
    assert_refused deep.msgpack 'nests deeper than the limit of 100'
    assert_refused many.nemo 'more than the limit of 4,096 tar members'
    assert_refused loop.h5 'nests deeper than the limit of 200'
}
