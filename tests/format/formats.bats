#!/usr/bin/env bats
# Every format, compared with what its own library reads.

load ../helpers
load ../formats

# check FIXTURE FORMAT
check() {
    copy_fixture "$1"
    mount_fs src mnt -o views=params
    assert_serves "$1"
    assert_no_problems mnt
    assert_equal "$(find mnt/checkpoints -name index.json -exec jq -r .format {} + | sort -u)" "$2"
}

@test "tensor cache: records are sliced from their shards" {
    check tvm tensor-cache
    assert_metadata . '{"ParamSize":7}'
    assert_state mnt params_shard_0.bin verified
}

@test "tensor cache: f32-to-bf16 widens float32 alone" {
    check tvm-bf16 tensor-cache
    assert_equal "$(jq -c '[.tensors[] | select(.offset == null).dtype] | unique' mnt/index.json)" '["f32"]'
}

@test "tensor cache: every type" {
    check tvm-types tensor-cache
}

@test "tensor cache: the flat layout, old type names, vectors and 4-bit values" {
    mkdir src
    printf abcdefgh >src/eight.bin
    printf '\x12\x34' >src/packed.bin
    printf '\x01\x02\x0f' >src/spread.bin
    jq -n '{records: [
        {name: "old", shape: [8], dtype: "e4m3_float8", format: "raw", dataPath: "eight.bin"},
        {name: "vector", shape: [2], dtype: "float16x2", format: "raw", dataPath: "eight.bin"},
        {name: "narrow", shape: [4], dtype: "float32", format: "f32-to-bf16", dataPath: "eight.bin"},
        {name: "packed", shape: [4], dtype: "int4", format: "raw", dataPath: "packed.bin"},
        {name: "spread", shape: [3], dtype: "int4", nbytes: 3, dataPath: "spread.bin"}
    ]}' >src/ndarray-cache.json
    mount_fs src mnt
    assert_holds mnt/params/old.f8_e4m3fn abcdefgh
    assert_equal "$(jq -c '.tensors[] | select(.name == "vector").shape' mnt/index.json)" '[2,2]'
    cmp mnt/params/narrow.f32 <(printf '\0\0ab\0\0cd\0\0ef\0\0gh')
    cmp mnt/params/packed.i4 <(printf '\x21\x43')
    cmp mnt/params/spread.i4 <(printf '\x21\x0f')
    assert_no_problems mnt
}

@test "safetensors: one file, with its metadata" {
    check safetensors safetensors
    assert_metadata . '{"format":"pt"}'
}

@test "safetensors: every type" {
    check safetensors-types safetensors
}

@test "safetensors: shards" {
    check safetensors-sharded safetensors
}

@test "GGUF: key-values are metadata" {
    check gguf gguf
    assert_metadata '[."general.name", ."llama.block_count", ."llama.rope.freq_base"]' '["tiny",1,0.5]'
    assert_metadata '[."test.negative", ."test.large", ."test.nested"]' '[-3,9007199254740991,[[1,2],[3]]]'
    assert_metadata '[."tokenizer.ggml.add_bos_token", ."tokenizer.ggml.tokens"]' '[true,["a","é","\""]]'
}

@test "GGUF: every type, big-endian, another alignment, and a long array in brief" {
    check gguf-kinds gguf
    assert_equal "$(jq '.metadata."test.large"' mnt/checkpoints/big-endian/index.json)" 9007199254740991
    assert_equal "$(jq -c '.metadata."tokenizer.ggml.tokens"' mnt/checkpoints/vocabulary/index.json)" \
        '{"type":"array","of":"string","length":1025}'
    assert_equal "$(jq -c '[.metadata[]][-2:]' mnt/checkpoints/vocabulary/index.json)" \
        '[{"type":"array","of":"i32","length":1025},7]'
}

@test "GGUF: parts" {
    check gguf-split gguf
    assert_metadata '."general.architecture"' '"llama"'
}

@test "GGUF: version 2" {
    mkdir src
    forge 'gguf("src/model.gguf", [("w", [2, 1], 24, 0)], b"ab", version=2)'
    mount_fs src mnt
    assert_holds mnt/params/w.i8 ab
}

@test "PyTorch: a training checkpoint, with its scalars as metadata" {
    check torch pytorch
    assert_metadata . \
        '{"epoch":3,"global_step":5000000000,"pytorch-lightning_version":"2.5.0","best_loss":0.25,"stopped":false}'
}

@test "PyTorch: every container, protocol, type and view" {
    copy_fixture torch-kinds
    mount_fs src mnt -o views=params
    assert_serves torch-kinds
    assert_problem mnt module.pt: "outside any state_dict(): 0.unsaved, 0.plain_attribute"
    assert_problem mnt script.pt: "outside any state_dict(): 0.plain_attribute"
    assert_equal "$(status_query mnt '.problems | length')" 2
}

@test "PyTorch: compiled and traced modules, and the legacy layout in protocol 1" {
    check torch-rare pytorch
}

@test "PyTorch: attributes, activation checkpointing, a device's bfloat16 and a permuted array" {
    check torch-attributes pytorch
}

@test "ONNX: 6-bit floats, packed and one to a number" {
    check onnx-float6 onnx
}

@test "PyTorch: shards" {
    check torch-sharded pytorch
}

@test "PyTorch: a zip with a comment" {
    copy_fixture torch
    forge 'with zipfile.ZipFile("src/model.ckpt", "a") as file: file.comment = b"PK\5\6" * 999'
    mount_fs src mnt
    assert_serves torch
}

@test "PyTorch: a pickle is never run" {
    mkdir src
    forge <<'PY'
import pickle
command = b"cos\nmkdir\n" + text(str(Path("ran").absolute())) + b"\x85R"
pickle.loads(command + b".")
Path("ran").rmdir()  # so Python does run it
# Whoever made this call would have one tensor named "picked", and lose the other.
picked = b"coperator\ngetitem\n(" + view(0, [2], [1]) + view(2, [2], [1]) + b"tK\1\x86R"
checkpoint("src/model.pt", command=command, picked=picked)
PY
    mount_fs src mnt
    assert_lists mnt/params picked.0.0.u8 picked.0.1.u8
    assert_holds mnt/params/picked.0.0.u8 ab
    [ ! -e ran ]
}

@test "PyTorch: cycles hide nothing" {
    mkdir src
    forge <<'PY'
# a = {"b": b, "w": tensor} and b = {"a": a}: from b, the tensor is reached only through a.
a = b"}q\1(" + text("b") + b"}q\2" + text("a") + b"h\1s" + text("w") + view(0, [2], [1]) + b"u"
# 2^64 paths to no tensor.
maze = b"]" + b"2\x86" * 64
checkpoint("src/model.pt", a=a, b=b"h\2", maze=maze, last=view(6, [2], [1]))
PY
    mount_fs src mnt
    assert_lists mnt/params a.w.u8 b.a.w.u8 last.u8
    assert_holds mnt/params/last.u8 gh
}

@test "PyTorch: what Python 2 and the first versions wrote" {
    mkdir src
    forge <<'PY'
pairs = b"ccollections\nOrderedDict\n]](U\1w" + view(0, [2], [1]) + b"ea\x85R"
old_style = b"(cm\nOld\no}U\1w" + view(2, [2], [1]) + b"sb"
state = view(4, [2], [1]).split(b"\n", 2)[2].replace(b"\x89}tR", b"t")
checkpoint("src/model.pt", pairs=pairs, old=old_style, early=b"ctorch\nByteTensor\n)R" + state + b"b")
PY
    mount_fs src mnt
    assert_lists mnt/params pairs.w.u8 old.w.u8 early.u8
    assert_equal "$(cat mnt/params/{pairs.w,old.w,early}.u8)" abcdef
}

@test "ONNX: external data" {
    check onnx onnx
    assert_metadata '[.producer_name, .licence]' '["fixture","MIT"]'
}

@test "ONNX: every type, raw and in typed fields; constants, subgraphs and functions" {
    check onnx-kinds onnx
}

@test "ONNX: values that are not packed, and fields in another order" {
    mkdir src
    forge 'onnx("src/m.onnx", ints=(2, [3], field(5, 97) + field(5, b"bc")), floats=(1, [2], b"%abcd%efgh"))'
    mount_fs src mnt
    assert_holds mnt/params/ints.u8 abc
    assert_holds mnt/params/floats.f32 abcdefgh
}

@test "TensorFlow.js: weights that span files" {
    check tfjs tfjs
    assert_metadata .format '"graph-model"'
}

@test "TensorFlow.js: quantised weights, and weights after strings" {
    copy_fixture tfjs-quantised
    mount_fs src mnt
    assert_serves tfjs-quantised
    assert_problem mnt model.json labels strings
}

@test "TensorFlow.js: a bare manifest, with files cut unevenly" {
    copy_fixture tfjs
    cat src/*.bin >all
    head -c 100 all >src/a
    tail -c +101 all | head -c 700 >src/b
    tail -c +801 all >src/c
    jq '.weightsManifest | .[0].paths = ["a", "b", "c"]' src/model.json >src/weights_manifest.json
    rm src/model.json src/*.bin
    mount_fs src mnt
    assert_tensor tfjs wide/kernel mnt/params/wide%2Fkernel.f32
    assert_tensor tfjs end mnt/params/end.f32
}

@test "npz: stored" {
    check npz npz
}

@test "npz: every type and order, and deflated" {
    check npz-kinds npz
}

@test "npz: a header from Python 2" {
    mkdir src
    forge <<'PY'
header = "{'shape': (2L, 2L), 'fortran_order': True, 'descr': '|u1'}"
write_zip("src/old.npz", {"w.npy": npy(header, b"abcd"), "notes.txt": b"not an array"})
PY
    mount_fs src mnt
    assert_holds mnt/params/w.u8 acbd
    assert_no_problems mnt
}
