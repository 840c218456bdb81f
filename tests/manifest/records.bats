#!/usr/bin/env bats
# What model managers write beside a model, and what an averaging record may say.
# shellcheck disable=SC2016 # quoted names are jq's variables

load ../helpers

# A site's downloads: two of them have the name of the file that is here.
OFFERS='[("ink", "ink", "training") | {name: "\(.).safetensors", sizeKB: 0.8,
    hashes: {AutoV2: "0A1B2C3D4E", SHA256: ("A" * 64), BLAKE3: ("B" * 64)}}]'

# record FILE FILTER: the filter has the $sha256 and $size of the example's weights.
record() {
    jq -n --arg sha256 "$(sha256_of src/ink.safetensors)" \
        --argjson size "$(stat -c %s src/ink.safetensors)" "$2" >"src/$1"
}

make_lora() {
    mkdir -p src/old
    cp "$TOP_DIR/contrib/example/model.safetensors" src/ink.safetensors
}

@test "a record vouches for the file beside it, wherever that was and whatever it was called" {
    make_lora
    cp "$FIXTURES/safetensors/model.safetensors" src/old/ink.safetensors
    for path in D:/models/old/ink.safetensors /models/first-name.safetensors loras/ink.safetensors; do
        record ink.metadata.json "{file_path: \"$path\", \$size, \$sha256, civitai: {files: $OFFERS}}"
        run -0 weightfs verify src
        assert_contains "$output" '1 verified'
    done
    chmod u+w src/ink.safetensors
    flip_byte src/ink.safetensors 750
    mount_fs src mnt
    assert_open_eio mnt/files/ink.safetensors
    cmp {src,mnt/files}/old/ink.safetensors
}

@test "a record that merely describes a model is no manifest" {
    make_lora
    for filter in "{modelId: 7, files: $OFFERS}" "{modelVersions: [{files: $OFFERS}]}" \
        '{ModelName: "Ink", Hashes: {SHA256: $sha256, BLAKE3: ("B" * 64), AutoV3: ("C" * 64)}}' \
        '{file_path: "/models/deleted.ckpt", $size, $sha256, base_model: "XL"}' \
        '{file_path: "/models/ink.safetensors", $size, sha256: "", note: ("a" * 32), civitai: null}' \
        '{hashes: {"lora/ink": {mtime: 1.5, $sha256}}}'; do
        echo "$filter"
        record ink.json "$filter"
        run -5 weightfs verify src
        assert_lacks "$output" problem
    done
}

@test "a manifest that also describes its model is still one" {
    make_lora
    record ink.json '{name: "ink", base_model: "XL", $sha256,
        files: [{path: ("ink.safetensors", "gone.json"), $size, $sha256}]}'
    run -1 weightfs verify src
    assert_contains "$output" '1 verified' '1 missing'
}

@test "Ollama's first stores name a blob with a colon" {
    mkdir -p src/blobs src/manifests/host/library/tiny
    digest=sha256:$(sha256_of "$FIXTURES/gguf/model.gguf")
    cp "$FIXTURES/gguf/model.gguf" "src/blobs/$digest"
    jq -n --arg digest "$digest" '{schemaVersion: 2,
        layers: [{mediaType: "application/vnd.ollama.image.model", $digest}]}' \
        >src/manifests/host/library/tiny/latest
    mount_fs src mnt
    assert_no_problems mnt
    cmp "src/blobs/$digest" mnt/checkpoints/tiny:latest/model.gguf
    assert_state mnt "blobs/$digest" verified
}

@test "an averaging record with a key that might change the result gives no average" {
    copy_fixture average
    cp src/average.json sound
    while IFS='|' read -r cause change; do
        echo "$change"
        jq "$change" sound >src/average.json
        run ! weightfs cat src average/params/f32.f32
        assert_contains "$output" "average.json: " "$cause"
    done <<'END'
"weights"|.weights = [1, 2, 3, 4]
"lossWeight"|.checkpoints[1].lossWeight = 2
"Weight"|.checkpoints[1].Weight = 2
"exclude"|.exclude = "head.*"
"options"|.options = {trim: 0.2}
"leave"|.leave = ["embed"]
not a finite number|.checkpoints[0].weight = "heavy"
add up to 0|.checkpoints[].weight = 0
has a decay|.decay = 0.9
needs a decay|.method = "ema"
needs a decay|.method = "ema" | .decay = 1.5
takes no weight|.method = "ema" | .decay = 0.5 | .checkpoints[0].weight = 2
END
    sed 's/"step": 1000/"weight": NaN/' sound >src/average.json
    run ! weightfs cat src average/params/f32.f32
    assert_contains "$output" 'not a finite number'
}

@test "keys that describe an average do not refuse it" {
    copy_fixture average
    weightfs cat src average/params/f32.f32 >plain
    edit_json src/average.json '.createdAt = 1700000000 | .experiment = "run 7" | .dtype = null |
        .metrics = {top1: 0.7} | .checkpoints[] += {val_loss: 0.3, epoch: 2, weight: null}'
    mount_fs src mnt
    assert_no_problems mnt
    cmp plain mnt/average/params/f32.f32
}
