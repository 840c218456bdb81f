#!/usr/bin/env bats
# Files as people really have them: oddly named, half downloaded, or with more inside than is shown.

load ../helpers
load ../formats

# assert_unfinished TEXT: beside a sound, listed file, verify fails src and says TEXT.
assert_unfinished() {
    echo {} >src/config.json
    (cd src && sha256sum config.json >SHA256SUMS)
    run -1 weightfs verify src
    assert_contains "$output" "$1"
}

@test "weights under an ambiguous name are checkpoints, and other files under one are just files" {
    mkdir src
    forge <<'PY'
for name in "best.tar", "net.th", "fuse.model", "policy.pkl", "epoch", "run.pt.1", "model.zip":
    checkpoint("src/" + name, w=view(0, [3], [1]))
named("src/lora.safetensors?download=true", "w")
onnx("src/graph.weights", w=(2, [2], field(9, b"xy")))
write_zip("src/photos.zip", {"photos/cat.jpg": b"x" * 999})
Path("src/cut.zip").write_bytes(Path("src/photos.zip").read_bytes()[:500])
Path("src/tokenizer.model").write_bytes(field(1, 3) + field(2, b"no graph"))
Path("src/labels.pkl").write_bytes(b"\x80\2].")
Path("src/LICENSE").write_text("<html>")
Path("src/empty.tar").touch()
PY
    mount_fs src mnt
    assert_lists mnt/checkpoints best net fuse policy epoch run.pt model lora graph
    assert_holds mnt/checkpoints/best/params/w.u8 abc
    assert_holds mnt/checkpoints/lora/params/w.u8 a
    assert_holds mnt/checkpoints/graph/params/w.u8 xy
    assert_no_problems mnt
}

@test "what lies in the place of the weights is named, and fails verify" {
    local name content cause
    while IFS='|' read -r name content cause; do
        rm -rf src && mkdir src
        printf %b "$content" >"src/$name"
        assert_unfinished "$name: $cause"
    done <<'END'
pytorch_model.bin|\xef\xbb\xbf<!DOCTYPE html><title>Acc\xc3\xa8s</title>|is a web page
model.pth|\n\n  <html>|is a web page
model.gguf?download=true|<html>|is a web page
model.bin||is empty
model.onnx|Entry not found|is not an ONNX model
model.safetensors|../../blobs/0123|is a symbolic link that was copied as text
model.safetensors.part|x|is an incomplete download
pytorch_model.bin.crdownload|x|is an incomplete download
END
}

@test "a file of any format that is cut short fails verify" {
    local path
    for path in safetensors/model.safetensors gguf/model.gguf torch/model.ckpt \
        torch-kinds/legacy.pt onnx-kinds/raw.onnx npz/weights.npz tflite/int8.tflite \
        pickles/protocol4.pkl; do
        rm -rf src && mkdir src
        head -c -40 "$FIXTURES/$path" >"src/${path#*/}"
        assert_unfinished "cut short"
    done
    rm -r src && copy_fixture onnx
    truncate -s -1 src/model.onnx.data
    assert_unfinished "ends past the end of model.onnx.data"
}

@test "what a finished download or an unpacking left behind is no problem" {
    copy_fixture safetensors
    touch src/model.safetensors.part
    gzip -k src/model.safetensors
    mount_fs src mnt
    assert_no_problems mnt
}

@test "a shard that aria2 is still filling serves nothing, and the others do" {
    forge 'named("src/model-00001-of-00002.safetensors", "done")
named("src/model-00002-of-00002.safetensors", "zeros")'
    touch src/model-00002-of-00002.safetensors.aria2
    mount_fs src mnt
    assert_holds mnt/params/done.u8 a
    assert_open_eio mnt/params/zeros.u8
    assert_unfinished "model-00002-of-00002.safetensors: is still being downloaded by aria2"
}

@test "a compressed, an unpacked and a plainly pickled checkpoint are each called that" {
    copy_fixture safetensors
    gzip -c "$FIXTURES/torch/model.ckpt" | tee src/a.pth.tar >src/b.ckpt.gz
    forge <<'PY'
checkpoint("whole.pt", w=view(0, [3], [1]))
with zipfile.ZipFile("whole.pt") as archive:
    archive.extractall("src")
Path("src/a/version").write_text("3\n")
Path("src/c.pkl").write_bytes(b"\x80\2" + view(0, [3], [1]) + b".")
PY
    mount_fs src mnt
    assert_problem mnt a.pth.tar: gzip
    assert_problem mnt b.ckpt.gz: gzip
    assert_problem mnt a/data.pkl: unpacked
    assert_problem mnt c.pkl: "plain pickle"
}

# write_index TENSOR=SHARD...
write_index() {
    printf '%s\n' "$@" | jq -Rn '{weight_map: [inputs | split("=") | {(.[0]): .[1]}] | add}' \
        >src/model.safetensors.index.json
}

@test "a stale index gives way to the files that hold its tensors" {
    forge 'named("src/model.safetensors", "a", "b")'
    write_index a=model-00001-of-00002.safetensors b=model-00002-of-00002.safetensors
    mount_fs src mnt
    assert_lists mnt/checkpoints model
    assert_holds mnt/params/b.u8 b
    assert_problem mnt model.safetensors.index.json: stale model.safetensors
    assert_lists mnt/files model.safetensors model.safetensors.index.json
}

@test "an index is not stale if the files beside it lack one of its tensors" {
    forge 'named("src/model.safetensors", "a")'
    write_index a=model-00001-of-00002.safetensors b=model-00002-of-00002.safetensors
    mount_fs src mnt
    assert_state mnt model-00002-of-00002.safetensors missing
}

@test "a shard that its index leaves out is named, and is no checkpoint of its own" {
    forge 'named("src/model-00001-of-00002.safetensors", "a")
named("src/model-00002-of-00002.safetensors", "b")'
    write_index a=model-00001-of-00002.safetensors
    mount_fs src mnt
    assert_lists mnt/checkpoints model
    assert_lists mnt/params a.u8
    assert_problem mnt model-00002-of-00002.safetensors: "does not list"
    assert_open_eio mnt/safetensors/model.safetensors
}

@test "PyTorch: every storage that is not shown is named" {
    copy_fixture torch-left-out
    mount_fs src mnt
    assert_serves torch-left-out
    assert_problem mnt jagged.pt: '"rows"' nested
    assert_problem mnt masked.pt: '"means"' masked
    assert_problem mnt quantised.pt: '"0._packed_params._packed_params"' quantised
    assert_problem mnt extra.pt: "16 B" statistics
    assert_open_eio mnt/checkpoints/quantised/safetensors/model.safetensors
}

@test "PyTorch: a parameter that knows its module does not list the module again" {
    mkdir src
    forge <<'PY'
state = b"}(" + text("_parameters") + b"}" + text("b") + view(0, [1], [1]) + b"s" + text("_modules") + b"}u"
module = b"ctorch.nn\nModule\n)\x81" + state + b"bq\1"
attributes = b"}(" + text("owner") + module + text("scale") + view(1, [1], [1]) + b"u"
weight = b"ctorch._utils\n_rebuild_parameter_with_state\n(" + view(2, [1], [1]) + b"\x89}" + attributes
checkpoint("src/model.pt", w=weight + b"tR", net=b"h\1")
PY
    mount_fs src mnt
    assert_lists mnt/params w.u8 w.scale.u8 net.b.u8
}

@test "GGUF: larger blocks than a type has fail their tensor, and any other hole is named" {
    mkdir src
    forge 'gguf("src/model.gguf", [("wide", [512], 9, 0), ("b", [4], 24, 640), ("c", [4], 24, 736)],
     bytes(736) + b"last")'
    mount_fs src mnt
    assert_open_eio mnt/params/wide.q8_1
    assert_holds mnt/params/c.i8 last
    assert_problem mnt '"wide"' "larger blocks"
    assert_problem mnt '"b"' "92 bytes that belong to no tensor"
}

@test "ONNX: omitted zeros, training graphs, references and tensors in attributes" {
    mkdir src
    forge <<'PY'
def node(operator, output, attribute, rest=b""):
    return field(2, output) + field(4, operator) + field(5, field(1, attribute) + rest)

def tensor(name, data):
    return field(1, len(data)) + field(2, 2) + field(8, name) + field(9, data)

graph = field(1, node(b"Constant", b"floor", b"value_float"))
graph += field(1, node(b"Constant", b"axis", b"value_int"))
graph += field(1, node(b"Custom", b"y", b"table", field(5, tensor(b"", bytes(100)))))
function = field(7, node(b"Constant", b"alpha", b"value_float", field(21, b"alpha")))
training = field(2, field(5, tensor(b"momentum", b"abc")))
model = field(1, 8) + field(7, graph) + field(20, training) + field(25, function)
Path("src/model.onnx").write_bytes(model)
PY
    mount_fs src mnt
    assert_lists mnt/params floor.f32 axis.i64 momentum.u8
    cmp mnt/params/floor.f32 <(head -c 4 /dev/zero)
    cmp mnt/params/axis.i64 <(head -c 8 /dev/zero)
    assert_holds mnt/params/momentum.u8 abc
    assert_problem mnt "attributes of its operators"
    assert_equal "$(status_query mnt '.problems | length')" 1
}

@test "npz: the magic number makes a member an array" {
    mkdir src
    forge <<'PY'
array = npy("{'descr': '|u1', 'fortran_order': False, 'shape': (2,)}", b"ab")
write_zip("src/model.npz", {"weight": array, "notes.txt": b"no array", "folder/": b""})
PY
    mount_fs src mnt
    assert_lists mnt/params weight.u8
    assert_holds mnt/params/weight.u8 ab
    assert_no_problems mnt
}

@test "tensor cache: 6-bit floats that have a byte each are packed" {
    mkdir src
    printf '\x01\x02\x03\x3f\x15' >src/shard.bin
    echo '{"records": [{"dataPath": "shard.bin", "nbytes": 5, "records": [{"name": "w",
        "shape": [5], "dtype": "float6_e2m3fn", "nbytes": 5, "byteOffset": 0}]}]}' \
        >src/tensor-cache.json
    mount_fs src mnt
    cmp mnt/params/w.f6_e2m3 <(printf '\x81\x30\xfc\x15')
}

bytes_read_by_daemon() {
    awk '$1 == "rchar:" { print $2 }' "/proc/$DAEMON_PID/io"
}

@test "a deflated member is not inflated again because another file has changed" {
    forge <<'PY'
import random
size = 4 << 20
header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({size},)}}"
named("src/other.safetensors", "w")
write_zip("src/big.npz", {"w.npy": npy(header, random.randbytes(size))}, zipfile.ZIP_DEFLATED)
PY
    mount_fs src mnt
    : <mnt/checkpoints/big/params/w.u8
    assert_holds mnt/checkpoints/other/params/w.u8 a
    forge 'replace("src/other.safetensors", b"}a", b"}z")'
    wait_until grep -q z mnt/checkpoints/other/params/w.u8
    local before
    before=$(bytes_read_by_daemon)
    : <mnt/checkpoints/big/params/w.u8
    (($(bytes_read_by_daemon) - before < 1 << 20))
}

@test "why a file is no checkpoint is said when there is nothing else to show" {
    mkdir src
    cp "$FIXTURES/tvm/params_shard_0.bin" src
    printf '\x80\2].' >src/labels.pkl
    forge 'checkpoint("src/last.pt", epoch=b"K\3")'
    run -3 weightfs ls src
    assert_contains "$output" "params_shard_0.bin: is a shard with no tensor-cache.json" \
        "labels.pkl: is a plain pickle" "last.pt: holds no tensor"
}
