#!/usr/bin/env bats
# Weight files that are damaged or unsupported: each is named, and costs no more than it must.

load ../helpers
load ../formats

# A sound checkpoint at the top, so that the mount goes ahead, and a folder for the bad files.
beside_sound() {
    copy_fixture safetensors
    mkdir src/bad
}

assert_sound_served() {
    assert_serves safetensors
}

@test "a file that is cut in its header is named, stays in files/, and stops nothing" {
    beside_sound
    local path files=(safetensors/model.safetensors gguf/model.gguf torch/model.ckpt
        torch-kinds/legacy.pt onnx/model.onnx npz/weights.npz)
    for path in "${files[@]}"; do
        head -c 100 "$FIXTURES/$path" >"src/bad/${path#*/}"
    done
    mount_fs src mnt
    assert_sound_served
    for path in "${files[@]}"; do
        assert_problem mnt "bad/${path#*/}" "cut short"
        cmp "mnt/files/bad/${path#*/}" "src/bad/${path#*/}"
    done
}

@test "a file that is cut in its data lists its tensors, and serves them once it is whole" {
    mkdir src
    local path files=(safetensors/model.safetensors gguf-kinds/types.gguf torch-kinds/legacy.pt)
    for path in "${files[@]}"; do
        head -c -40 "$FIXTURES/$path" >"src/${path#*/}"
    done
    mount_fs src mnt
    for path in "${files[@]}"; do
        assert_problem mnt "${path#*/}" "cut short"
    done
    assert_open_eio mnt/checkpoints/model/params/embed.weight.f32
    assert_open_eio mnt/checkpoints/types/params/of_f64.f64
    assert_open_eio mnt/checkpoints/legacy/params/base.f32
    for path in "${files[@]}"; do
        tail -c 40 "$FIXTURES/$path" >>"src/${path#*/}"
    done
    forge 'listing("src", "mnt")' >served
    grep -hE '^(model|types|legacy)\s' "$FIXTURES"/expected/{safetensors,gguf-kinds}.tsv >wanted
    grep -E '^legacy\s' "$FIXTURES/expected/torch-kinds.tsv" >>wanted
    diff <(sort served) <(sort wanted)
}

@test "formats that are not supported are refused by name" {
    beside_sound
    cd src/bad
    cp "$FIXTURES"/torch-unsupported/*.distcp .
    cat ./*.distcp ./*.distcp >joined.pt
    cp "$FIXTURES/gguf/model.gguf" big.gguf.part1of2
    touch model.mlmodel variables.data-00000-of-00001 empty.onnx
    touch sys_info pickle tensors storages
    tar -cf early.pth --remove-files sys_info pickle tensors storages
    printf 'tjgg\3\0\0\0' >ggml-model.bin
    echo '<!DOCTYPE html>' >page.safetensors
    lfs_pointer pointer.gguf
    forge 'gguf("v1.gguf", [], b"", version=1); write_zip("other.pt", {"a": b""})'
    printf '\x80\2}.' >plain.pt
    cd ../..
    mount_fs src mnt
    assert_sound_served
    assert_problem mnt .distcp torch.distributed
    assert_problem mnt joined.pt "several zips"
    assert_problem mnt part1of2 "byte cut" cat
    assert_problem mnt model.mlmodel "Core ML"
    assert_problem mnt variables.data "TensorFlow checkpoint"
    assert_problem mnt empty.onnx "is empty"
    assert_problem mnt early.pth "tar archive"
    assert_problem mnt ggml-model.bin "before GGUF"
    assert_problem mnt page.safetensors "web page"
    assert_problem mnt pointer.gguf "git lfs pull"
    assert_problem mnt v1.gguf "version 1"
    assert_problem mnt other.pt data.pkl
    assert_problem mnt plain.pt "plain pickle"
}

@test "a bad file alone ends the command with status 3 and its cause" {
    head -c 5000 "$FIXTURES/torch/model.ckpt" >model.ckpt
    run -3 weightfs ls model.ckpt
    assert_contains "$output" model.ckpt "cut short"
}

@test "tensor cache: a bad record or shard costs only its own tensors" {
    copy_fixture tvm
    edit_json src/tensor-cache.json '(.records[].records[] | select(.name == "param_1").nbytes) += 2
        | (.records[].records[] | select(.name == "param_2").byteOffset) = 9999
        | (.records[].records[] | select(.name == "param_4").dtype) = "handle"
        | (.records[] | select(any(.records[]; .name == "param_3")).format) = "compressed-shard"'
    mount_fs src mnt
    assert_tensor tvm param_0 mnt/params/param_0.u32
    assert_open_eio mnt/params/param_1.f16
    assert_problem mnt param_1 nbytes
    assert_open_eio mnt/params/param_2.f32
    assert_problem mnt param_2 "past the end"
    assert_open_eio mnt/params/param_3.f32
    assert_problem mnt compressed-shard
    [ ! -e mnt/params/param_4.f16 ]
    assert_problem mnt param_4 handle
}

@test "tensor cache: an md5sum that cannot be read is not passed over" {
    copy_fixture tvm-types
    edit_json src/tensor-cache.json '.records[0].md5sum = "12345"'
    mount_fs src mnt
    assert_open_eio mnt/params/of_f32.f32
    assert_problem mnt params_shard_0.bin md5sum
}

@test "safetensors: bad records are never served, and good ones beside them are" {
    mkdir src
    forge <<'PY'
safetensors("src/model.safetensors", [
    ("good", "U8", [2], 0, 2), ("size", "U8", [3], 2, 4), ("type", "Q9", [2], 4, 6),
    ("left", "U8", [2], 6, 8), ("right", "U8", [2], 7, 9), ("far", "U8", [2], 900, 902),
    ("backwards", "U8", [2], 2, 0), ("negative", "U8", [-2], 0, 0), ("vast", "U8", [2**40] * 2, 0, 0),
], b"abcdefghi")
PY
    mount_fs src mnt
    assert_lists mnt/params {good,size,left,right,far,backwards}.u8
    assert_holds mnt/params/good.u8 ab
    local name
    for name in size left right far backwards; do
        assert_open_eio "mnt/params/$name.u8"
    done
    for name in size type left right far backwards negative vast; do
        assert_problem mnt "\"$name\""
    done
    assert_open_eio mnt/safetensors/model.safetensors
}

@test "safetensors: bytes that belong to no tensor fail them all, as its own loader does" {
    copy_fixture safetensors
    echo >>src/model.safetensors
    mount_fs src mnt
    for file in mnt/params/*; do
        assert_open_eio "$file"
    done
    cmp src/model.safetensors mnt/files/model.safetensors
    assert_problem mnt model.safetensors "no tensor"
}

@test "GGUF: bad records" {
    mkdir src
    forge <<'PY'
gguf("src/model.gguf", [
    ("good", [2], 24, 0), ("fork", [32], 200, 32), ("after", [2], 24, 64),
    ("askew", [2], 24, 65), ("rows", [16, 2], 8, 96), ("far", [2], 24, 2**40),
], b"ab".ljust(64) + b"cd".ljust(96))
PY
    mount_fs src mnt
    assert_equal "$(cat mnt/params/{good,after}.i8)" abcd
    assert_problem mnt fork "type 200"
    assert_problem mnt askew "multiple of 32"
    assert_problem mnt rows "whole q8_0 blocks"
    assert_problem mnt far "past the end"
    assert_open_eio mnt/params/askew.i8
    assert_open_eio mnt/params/rows.q8_0
    assert_open_eio mnt/params/far.i8
}

@test "PyTorch: tensors that cannot be shown are named" {
    copy_fixture torch-unsupported
    mount_fs src mnt
    assert_serves torch-unsupported
    assert_problem mnt '"quantised" is a quantised tensor'
    assert_problem mnt '"sparse" is a sparse tensor'
    assert_problem mnt '"meta" is a meta tensor'
    assert_problem mnt half_complex complex32
    assert_problem mnt '"subclass" is a tensor subclass'
    assert_problem mnt frozen.pt "frozen TorchScript"
    assert_problem mnt packed.pt "quantised or prepacked weight"
    assert_problem mnt '"storage" is a bare storage'
}

@test "PyTorch: views that do not fit their storage" {
    mkdir src
    forge <<'PY'
checkpoint("src/model.pt", good=view(1, [2, 2], [1, 5]), past=view(2, [2, 2], [1, 5]),
           wraps=view(0, [5], [2**62]), absent=view(0, [1], [1], key="9"),
           longer=view(0, [1], [1], count=9), backwards=view(7, [2], [-1]), vast=view(0, [2**40], [0]))
PY
    mount_fs src mnt
    assert_lists mnt/params {good,past,wraps,absent,longer}.u8
    assert_holds mnt/params/good.u8 bgch
    local name
    for name in past wraps absent longer; do
        assert_open_eio "mnt/params/$name.u8"
        assert_problem mnt "\"$name\""
    done
    assert_problem mnt backwards stride
    assert_problem mnt vast limit
}

@test "PyTorch: damage to a local header or a stored length is found at the open" {
    mkdir src
    cp "$FIXTURES/torch-kinds/legacy-module.pt" src/legacy.pt
    forge <<'PY'
checkpoint("src/zip.pt", w=view(0, [8], [1]))
data = bytearray(Path("src/zip.pt").read_bytes())
data[data.index(b"a/data/0") - 2] = 3  # the length of the extra field
Path("src/zip.pt").write_bytes(data)
replace("src/legacy.pt", struct.pack("<Q", 4), struct.pack("<Q", 5))
PY
    mount_fs src mnt
    assert_open_eio mnt/checkpoints/zip/params/w.u8
    assert_open_eio mnt/checkpoints/legacy/params/weight.f32
    cat mnt/checkpoints/legacy/params/bias.f32 >/dev/null
}

@test "PyTorch: a pickle that differs from its CRC is reported, and not served" {
    copy_fixture torch
    forge 'replace("src/model.ckpt", b"ema_state", b"ema_stale")'
    mount_fs src mnt
    assert_problem mnt model.ckpt CRC-32
    for file in mnt/params/*; do
        assert_open_eio "$file"
    done
}

@test "ONNX: external data is checked against its checksum, and must fit" {
    mkdir src
    printf abcd | tee src/right src/wrong outside >/dev/null
    forge <<'PY'
sha1 = hashlib.sha1(b"abcd").hexdigest()
onnx("src/model.onnx",
     good=(2, [2], external(location="right", offset="2", checksum=sha1)),
     changed=(2, [2], external(location="wrong", checksum=sha1[::-1])),
     past=(2, [2], external(location="right", offset="3")),
     length=(2, [2], external(location="right", length="3")),
     absent=(2, [2], external(location="absent")),
     climbs=(2, [2], external(location="../outside")))
PY
    mount_fs src mnt
    assert_holds mnt/params/good.u8 cd
    local name
    for name in changed past length absent climbs; do
        assert_open_eio "mnt/params/$name.u8"
    done
    assert_state mnt right verified
    assert_state mnt wrong failed model.onnx
    assert_state mnt absent missing
    assert_problem mnt '"past"' "past the end of right"
}

@test "ONNX: values that do not fit their shape" {
    mkdir src
    forge <<'PY'
onnx("src/model.onnx", good=(2, [2], field(9, b"ab")), raw=(2, [3], field(9, b"ab")),
     few=(7, [2], field(7, b"\x81\x01")), misplaced=(1, [1], field(7, b"abcd")),
     words=(8, [1], field(6, b"word")), future=(99, [1], field(9, b"a")))
with open("src/model.onnx", "ab") as file:
    file.write(field(7, field(15, field(1, field(8, b"thin")))))
PY
    mount_fs src mnt
    assert_holds mnt/params/good.u8 ab
    assert_open_eio mnt/params/raw.u8
    assert_open_eio mnt/params/few.i64
    assert_open_eio mnt/params/misplaced.f32
    assert_problem mnt words strings
    assert_problem mnt thin sparse
    assert_problem mnt future "type 99"
}

@test "TensorFlow.js: a missing, short or pointer file shifts no later weight" {
    local damage
    for damage in rm "truncate -s 100" lfs_pointer; do
        rm -rf src
        copy_fixture tfjs
        $damage src/group1-shard2of4.bin
        mount_fs src mnt
        assert_open_eio mnt/params/wide%2Fkernel.f32
        assert_tensor tfjs first/bias mnt/params/first%2Fbias.f32
        assert_tensor tfjs last/kernel mnt/params/last%2Fkernel.f32
        cp "$FIXTURES/tfjs/group1-shard2of4.bin" src
        assert_serves tfjs
        unmount_fs mnt
    done
}

@test "TensorFlow.js: where the cuts cannot be told, later weights fail" {
    copy_fixture tfjs
    printf extra >>src/group1-shard2of4.bin
    mount_fs src mnt
    assert_tensor tfjs first/bias mnt/params/first%2Fbias.f32
    assert_open_eio mnt/params/third%2Fbias.f32
    assert_open_eio mnt/params/end.f32
    assert_problem mnt model.json "865 bytes" 860
}

@test "TensorFlow.js: a weight of an unknown type hides where the next ones start" {
    copy_fixture tfjs
    edit_json src/model.json '.weightsManifest[0].weights[2].dtype = "int128"'
    mount_fs src mnt
    assert_problem mnt third/bias type
    assert_open_eio mnt/params/last%2Fkernel.f32
}

@test "npz: bad members cost only themselves" {
    mkdir src
    forge <<'PY'
def array(descr, size, data):
    return npy(f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': ({size},), }}", data)

write_zip("src/weights.npz", {
    "good.npy": array("|u1", 2, b"ab"), "short.npy": array("|u1", 3, b"ab"),
    "objects.npy": array("|O", 1, b"."), "record.npy": array([("x", "<f4")], 1, b"abcd"),
    "garbage.npy": b"something else", "crc.npy": array("|u1", 300, bytes(300)),
}, zipfile.ZIP_DEFLATED)
with zipfile.ZipFile("src/weights.npz", "a") as file:
    file.writestr("bzip2.npy", array("|u1", 2, b"ab"), zipfile.ZIP_BZIP2)
    file.getinfo("crc.npy").CRC ^= 1
PY
    mount_fs src mnt
    assert_lists mnt/params {good,short,crc}.u8
    assert_holds mnt/params/good.u8 ab
    assert_open_eio mnt/params/short.u8
    assert_open_eio mnt/params/crc.u8
    assert_problem mnt '"objects"' "damaged pickle"
    assert_problem mnt '"record"' "unsupported type"
    assert_problem mnt '"garbage"' "not a .npy"
    assert_problem mnt '"bzip2"' "other than deflate"
}

@test "one file's many bad records do not crowd out another's problem" {
    beside_sound
    forge 'safetensors("src/bad/a.safetensors", [(str(n), "Q9", [], 0, 0) for n in range(2000)], b"")'
    touch src/bad/z.gguf
    mount_fs src mnt
    assert_problem mnt a.safetensors "1,950 more problems"
    assert_problem mnt z.gguf "is empty"
}
