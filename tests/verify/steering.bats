#!/usr/bin/env bats
# Under a pin, what the manifest does not vouch for changes no name, member, scheme or value.
# docs/integrity.md lists all that could.

load ../helpers
load ../formats
load ../stress/common
load ../discover/live

# pin_all: lists everything that is in src so far, and sets PIN.
pin_all() {
    (cd src && find . -type f | sort | xargs sha256sum) >sums
    mv sums src/SHA256SUMS
    PIN=pin=sha256:$(sha256_of src/SHA256SUMS)
}

# assert_pinned PATH LETTER [OPTIONS]
assert_pinned() {
    assert_equal "$(weightfs cat src "$1/params/w.u8" -o "$PIN${3:+,$3}")" "$2$2$2$2$2$2$2$2"
}

two_steps() {
    save src/step_1/model.safetensors a
    save src/step_2/model.safetensors b
}

record() {
    echo "{\"method\": \"simple\", \"checkpoints\": [{\"path\": \"$1\", \"step\": 1},
        {\"path\": \"$2\", \"step\": 2}]}"
}

float() {
    mkdir -p "$(dirname "$1")"
    forge "safetensors('$1', [('w', 'F32', [1], 0, 4)], struct.pack('<f', $2))"
}

@test "an added averaging record does not swap two names" {
    two_steps
    pin_all
    record step_2 step_1 >src/average.json
    assert_pinned checkpoints/step_1 a
    assert_pinned checkpoints/step_2 b
    run -0 weightfs ls src -o "$PIN"
    assert_contains "$output" 'average.json: is not used'
}

@test "nor does a listed record that has been edited" {
    two_steps
    record step_1 step_2 >src/average.json
    pin_all
    record step_2 step_1 >src/average.json
    assert_pinned checkpoints/step_1 a
}

@test "an added release manifest does not choose a folder's checkpoint, or take the main place away" {
    save src/model.safetensors m
    save src/x/model.safetensors a
    save src/x/ema.safetensors b
    pin_all
    jq -n --arg sum "$(sha256_of src/x/ema.safetensors)" --argjson size "$(stat -c %s src/x/ema.safetensors)" \
        '{checkpoints: [{checkpoint: {path: "x/ema.safetensors", bytes: $size, sha256: $sum}}]}' >src/release.json
    assert_pinned checkpoints/x a
    assert_pinned . m
}

@test "an added checkpoint takes neither a name nor the main place, and is not served" {
    cp -R "$FIXTURES/torch" src
    save src/x/ema.safetensors a
    pin_all
    weightfs cat src index.json -o "$PIN" >want
    save src/model.safetensors b
    save src/x/ema/model.safetensors b
    save src/checkpoints/x/ema.safetensors b
    weightfs cat src index.json -o "$PIN" | cmp want -
    weightfs cat src checkpoints/model/index.json -o "$PIN" | cmp want -
    assert_pinned checkpoints/x/ema a
    run -1 weightfs cat src checkpoints/model.safetensors/params/w.u8 -o "$PIN"
}

@test "an added index does not clear the main place for another checkpoint" {
    save src/model.safetensors a
    save src/ema.safetensors b
    pin_all
    echo '{"weight_map": {"w": "model.safetensors"}}' >src/planted.safetensors.index.json
    assert_pinned . a
}

@test "deleting the main checkpoint does not make another the main one" {
    save src/model.safetensors a
    save src/ema.safetensors b
    pin_all
    rm src/model.safetensors
    run ! weightfs cat src params/w.u8 -o "$PIN"
    assert_lacks "$output" bbb
}

@test "an added store of layers gives no pinned file another name" {
    save src/model.safetensors a
    mkdir -p src/blobs src/manifests/host/library/x
    cp "$FIXTURES/gguf/model.gguf" blob
    mv blob "src/blobs/sha256-$(sha256_of "$FIXTURES/gguf/model.gguf")"
    pin_all
    jq -n --arg sum "sha256:$(sha256_of "$FIXTURES/gguf/model.gguf")" \
        '{schemaVersion: 2, layers: [{mediaType: "application/vnd.ollama.image.model", digest: $sum}]}' \
        >src/manifests/host/library/x/tag
    assert_contains "$(weightfs ls src --summary)" x:tag
    assert_lacks "$(weightfs ls src --summary -o "$PIN" 2>&1)" x:tag
}

@test "an added configuration names no scheme, and a loader cannot open it" {
    cp -R "$FIXTURES/views-q4f16_1" src
    mv src/mlc-chat-config.json .
    pin_all
    weightfs extract src before f32 -o "$PIN"
    mv mlc-chat-config.json src/
    echo '{"quantization_config": {"quant_method": "gptq", "bits": 4}}' >src/config.json
    echo 'import os' >src/modeling.py
    weightfs extract src after f32 -o "$PIN"
    diff -r before after
    run -1 weightfs cat src safetensors/config.json -o "$PIN"
    run -1 weightfs cat src safetensors/modeling.py -o "$PIN"
}

@test "an added checkpoint does not join an average, nor push a member out" {
    float src/step_1.safetensors 1
    float src/step_2.safetensors 3
    pin_all
    float src/step_3.safetensors 100
    mean=$(weightfs cat src average/params/w.f32 -o "$PIN,average=step_*,last=2" | od -An -f | xargs)
    assert_equal "$mean" 2
}

@test "an added folder does not pass for a record's member" {
    float src/run/step_1/model.safetensors 1
    float src/run/step_2/model.safetensors 3
    record step_1 step_2 >src/average.json
    pin_all
    float src/other/step_2/model.safetensors 100
    assert_equal "$(weightfs cat src average/params/w.f32 -o "$PIN" | od -An -f | xargs)" 2
}

@test "an added dataset manifest gives no dataset/" {
    cp -R "$FIXTURES/dataset" src
    mv src/dataset-cache.json .
    (cd src && find . -type f -exec sha256sum {} +) >sums
    mv dataset-cache.json src/
    mount_fs src mnt -o manifest=sums
    assert_lists mnt files status.json
}

@test "an added reference does not choose a repository's snapshot" {
    save src/models--o--n/snapshots/1111/model.safetensors a
    save src/models--o--n/snapshots/2222/model.safetensors b
    pin_all
    mkdir src/models--o--n/refs
    echo 2222 >src/models--o--n/refs/main
    assert_pinned checkpoints/models--o--n/snapshots/1111 a
}

@test "deleting a pinned configuration fails what it would have decoded" {
    cp -R "$FIXTURES/views-q4f16_1" src
    pin_all
    rm src/mlc-chat-config.json
    run -1 weightfs extract src out f32 -o "$PIN"
    assert_contains "$output" 'mlc-chat-config.json: is missing'
}
