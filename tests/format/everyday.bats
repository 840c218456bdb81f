#!/usr/bin/env bats
# TensorFlow Lite, plain pickles and older layouts; files under any name; and weights that are not read.

load ../helpers
load ../formats

# check FIXTURE
check() {
    copy_fixture "$1"
    mount_fs src mnt -o views=params
    assert_serves "$1"
    assert_no_problems mnt
}

# assert_incomplete SOURCE: it gives no safetensors file, since that would lack weights.
assert_incomplete() {
    run ! weightfs cat "$1" safetensors/model.safetensors
    weightfs cat "$1" index.json | jq -e '.tensors | length > 0'
}

@test "TensorFlow Lite: the converter's constants, and their values under dequantized/" {
    check tflite
    run -0 weightfs ls src/int8.tflite
    assert_contains "$output" 'graph constants and random states not shown: 1'
}

@test "TensorFlow Lite: 4 bits, blocks, early hybrid weights and equal names are as it computes them" {
    check tflite-kinds
}

@test "TensorFlow Lite: what cannot be shown or decoded is named" {
    copy_fixture tflite-unsupported
    mount_fs src/mixed.tflite mnt
    assert_tensor tflite-unsupported plain mnt/dequantized/params/plain.f32
    assert_tensor tflite-unsupported micro mnt/dequantized/params/micro.f32
    assert_open_eio mnt/params/short.f32
    assert_open_eio mnt/dequantized/params/custom.f32
    assert_open_eio mnt/safetensors/model.safetensors
    assert_problem mnt '"sparse" is sparse'
    assert_problem mnt '"two" has the unsupported type 19'
    assert_problem mnt 'custom or multi-axis quantisation'
    assert_incomplete src/compiled.tflite
    assert_contains "$output" 'in custom operators'
}

@test "TensorFlow Lite: subgraphs that share their tensors end at the limit" {
    forge <<'PY'
import struct
count = 5000
def vector(size):  # each item leads to the table after it, whose vtable is the 12 bytes before that
    return struct.pack(f"<{size + 1}I", size, *(4 * (size - i) + 12 for i in range(size)))
def table(*fields):
    return struct.pack("<6HiI", 12, 8, *fields, 12, 4)
Path("many.tflite").write_bytes(
    struct.pack("<I4s", 20, b"TFL3") + table(0, 0, 4, 0) + vector(count) + table(4, 0, 0, 0)
    + vector(count) + table(0, 0, 0, 0))
PY
    assert_refused many.tflite 'repeats itself, or is past the limit'
}

@test "pickles: NumPy's and JAX's arrays in each protocol, and a dict within an npz" {
    check pickles
    # Long arrays are slices of the file, and so take no memory.
    jq -e '.tensors[] | select(.name == "dense.kernel").offset' mnt/checkpoints/protocol4/index.json
}

@test "pickles: one that goes on, or is another library's is named" {
    cat "$FIXTURES"/pickles/protocol[45].pkl >two.pkl
    assert_incomplete two.pkl
    assert_contains "$output" 'goes on after its first pickle'
    printf '\x80\2cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81\xff' >forest.joblib
    assert_refused forest.joblib 'is a joblib file' pickle.dump
}

@test "pickles: a scikit-learn object beside a model is just a file, unless it is SOURCE" {
    mkdir src
    cp "$FIXTURES/safetensors/model.safetensors" src/best.safetensors
    # Its state is the fixture's dict, whose first two bytes are the protocol and last the end.
    { printf '\x80\2csklearn.preprocessing\nStandardScaler\n)\x81' &&
        head -c -1 "$FIXTURES/pickles/protocol2.pkl" | tail -c +3 && printf b.; } >src/norm.pkl
    weightfs cat src params/head.bias.f32 >/dev/null
    weightfs cat src/norm.pkl params/dense.bias.f32 >bias
    assert_equal "$(stat -c %s bias)" 12
}

@test "Orbax: aggregated arrays, beside _METADATA and from before it" {
    check orbax-early
    truncate -s 60 src/mixed/checkpoint
    assert_incomplete src/mixed
    assert_contains "$output" 'checkpoint: is cut short' '"dense.bias" should be in the file'
    rm -r src/bare/dense.kernel
    assert_incomplete src/bare
    assert_contains "$output" 'dense.kernel/.zarray, which is missing'
}

@test "Keras: names beyond ASCII, whose groups have checksums" {
    check hdf5-accents
    unmount_fs mnt
    flip_byte src/links.h5 "$(grep -aob 'clé7' src/links.h5 | tail -n 1 | cut -d: -f1)"
    assert_refused src 'links.h5: is damaged'
}

@test "TensorFlow: an index that Snappy compressed, and its prefix as SOURCE" {
    check tensorflow-snappy
    weightfs cat src/ckpt-1 params/rows.f32 >rows
    assert_tensor tensorflow-snappy rows rows
    assert_refused src/ckpt-2 'ckpt-2: No such file'
}

@test "a file's content decides what it is, whichever format its name suggests" {
    local path format name number=0
    mkdir src
    while read -r path format; do
        for name in ckpt h5 keras msgpack safetensors gguf onnx npz tflite bin pb hd5 flax mlmodel; do
            cp "$FIXTURES/$path" "src/$format$((number += 1)).$name"
        done
    done <<'END'
flax-kinds/checkpoint_7 flax
keras-2/tf_model.h5 keras
keras-archive/model.keras keras
tflite/half.tflite tflite
pickles/protocol4.pkl pickle
torch-kinds/bare.pt pytorch
npz/weights.npz npz
onnx-kinds/raw.onnx onnx
gguf/model.gguf gguf
safetensors/model.safetensors safetensors
END
    mount_fs src mnt
    assert_no_problems mnt
    jq -r '"\(.format) \(input_filename)"' mnt/checkpoints/*/index.json >found
    assert_equal "$(grep -cE '^([a-z]+) mnt/checkpoints/\1[0-9]' found)" "$number"
}

@test "a file that is not known to be of a format is not called damaged" {
    local name
    for name in a.ckpt a.h5 a.msgpack a.safetensors a.onnx a.tflite; do
        yes $'\x08\x01\x12\xff\xff' | head -c 999 | tail -c +2 >"$name"
        assert_refused "$name" 'does not start like any format'
        [[ $output != *damaged* ]]
    done
}

@test "weights that are not read are named, with a way out, beside a sound model" {
    copy_fixture safetensors
    cp "$FIXTURES"/tensorflow-unsupported/* src
    mkdir src/frozen
    cp "$FIXTURES/saved-model/saved_model.pb" src/frozen
    forge <<'PY'
def write(name, content):
    Path("src", name).write_bytes(content)
write("openvino.xml", b'<?xml version="1.0"?>\n<net name="a" version="11">')
write("openvino.bin", bytes(24))
write("translate.bin", b"\6\0\0\0\x10\0TransformerSpec\0" + bytes(20))
tensor = field(1, 3) + field(2, b"Float32") + field(3, bytes(12))
write("spore.ckpt", field(1, field(1, b"dense.bias") + field(2, tensor)))
header = "{'descr': '%s', 'fortran_order': False, 'shape': (), }"
write("weights.npy", npy(header % "<f4", bytes(4)))
write("vgg16.npy", npy(header % "|O", b"."))
write("mean.npy", npy(header % "<f4", bytes(4)))
write("net-0000.params", b"\x12\1" + bytes(30))
PY
    mount_fs src mnt
    assert_lists mnt/checkpoints model
    assert_problem mnt old.ckpt-9: 'in one file' tf.train.load_checkpoint
    assert_problem mnt frozen.pb: 'frozen TensorFlow graph' tf2onnx
    assert_problem mnt saved_model.pb: 'no variables/variables.index' tf2onnx
    assert_problem mnt openvino.bin: OpenVINO 'converted from'
    assert_problem mnt translate.bin: CTranslate2 'converted from'
    assert_problem mnt spore.ckpt: MindSpore ckpt_to_safetensors
    assert_problem mnt weights.npy: numpy.savez
    assert_problem mnt vgg16.npy: numpy.savez
    assert_problem mnt net-0000.params: MXNet
    assert_equal "$(status_query mnt '.problems | length')" 9
    assert_refused src/mean.npy 'is a lone NumPy array' numpy.savez
    assert_refused src/openvino.xml 'is an OpenVINO model'
}

@test "a weight that is left out, or left empty, fails safetensors/" {
    assert_incomplete "$FIXTURES/torch-left-out/lstm.pt"
    assert_incomplete "$FIXTURES/torch-left-out/frozen.pt"
    forge 'checkpoint("zero.pt", **{f"{n}.weight": view(0, [0], [1]) for n in "ab"})'
    assert_incomplete zero.pt
    assert_contains "$output" 'has 2 weights that are empty' 'ZeRO 3'
    # A plain attribute is no weight.
    weightfs cat "$FIXTURES/torch-left-out/extra.pt" safetensors/model.safetensors >/dev/null
}

@test "a step that is a difference from another is refused, and its shards are no checkpoints" {
    mkdir src
    forge 'named("src/model-00000-of-00001.safetensors", "w")'
    jq -n '{metadata: {delta_encoding: "xor"}, weight_map: {w: "model-00000-of-00001.safetensors"}}' \
        >src/model.safetensors.index.json
    assert_refused src 'a compressed difference' delta_encoding
    edit_json src/model.safetensors.index.json '.metadata.delta_encoding = null'
    weightfs cat src params/w.u8
}
