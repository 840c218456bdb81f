#!/usr/bin/env bats
# npy/, f32/, safetensors/ and views=.

load ../helpers
load ../views

# check_fixture NAME [ARG...]
check_fixture() {
    mount_fs "$FIXTURES/$1" mnt "${@:2}"
    assert_views mnt "$1"
    unmount_fs mnt
}

@test "plain types and every float8 code decode as in NumPy and ml_dtypes" {
    check_fixture views-types
    check_fixture views-float8
}

@test "4-bit types decode, with an odd number of elements too" {
    check_fixture views-four-bit
}

@test "GGUF blocks decode as in gguf-py" {
    check_fixture views-gguf
}

@test "MLC's words and scales become weights when the configuration names the scheme" {
    for scheme in q4f16_0 q4f16_1 q4f32_1 q4bf16_1 q3f16_1; do
        check_fixture "views-$scheme"
    done
}

@test "numbered MLC parameters become weights with quant=" {
    for scheme in q4f16_0 q3f16_0 q4f32_0; do
        check_fixture "views-$scheme-2023" -o "quant=$scheme"
    done
}

@test "an MLC scheme is never guessed" {
    mount_fs "$FIXTURES/views-q4f16_0-2023" mnt
    assert_equal "$(entries mnt/f32)" "$(echo param_{0..8}.f32)"
    assert_equal "$(stat -c %s mnt/f32/param_0.f32)" "$(stat -c %s mnt/params/param_0.u32)"
}

@test "an MLC pair that does not fit its scheme is left out of f32/ and named" {
    mount_fs "$FIXTURES/views-q4f16_0" mnt -o quant=q4f16_1
    assert_equal "$(entries mnt/f32)" 'embed.weight.f32 experts.weight.f32 norm.weight.f32'
    assert_problem mnt proj.q_weight 'do not fit q4f16_1'
    [ -f mnt/params/proj.q_weight.u32 ]
}

@test "an unsupported MLC scheme is refused by name" {
    run -2 weightfs ls "$FIXTURES/views-q4f16_1" -o quant=q4f16_ft
    assert_contains "$output" q4f16_ft q4f16_1

    copy_fixture views-q4f16_1
    edit_json src/mlc-chat-config.json '.quantization = "q4f16_ft"'
    mount_fs src mnt
    assert_problem mnt q4f16_ft
    [ ! -e mnt/f32/proj.weight.f32 ]
}

@test "a tensor that cannot be decoded is left out and named, never zeros" {
    mkdir src
    header='{"six":{"dtype":"F6_E2M3","shape":[4],"data_offsets":[0,3]},'
    header+='"one":{"dtype":"U8","shape":[1],"data_offsets":[3,4]}}'
    printf '\x80\0\0\0\0\0\0\0%-128sabcd' "$header" >src/model.safetensors
    mount_fs src mnt
    assert_equal "$(cat mnt/params/six.f6_e2m3)" abc
    assert_equal "$(entries mnt/f32) $(entries mnt/npy)" 'one.f32 one.npy'
    assert_problem mnt six f6_e2m3

    run -3 weightfs show src six
    run -0 weightfs stats src
    assert_lacks "$output" 'all values are finite'
    cp -R src other
    weightfs diff src other
    flip_byte other/model.safetensors 137
    run -1 weightfs diff src other
    assert_contains "$output" 'cannot be decoded'
}

@test "a pickled model is one safetensors file beside its configuration and tokenizer" {
    mount_fs "$FIXTURES/views-pickle" mnt
    assert_views mnt views-pickle
    assert_equal "$(entries mnt/safetensors)" 'config.json model.safetensors tokenizer.json'
    cmp mnt/safetensors/config.json "$FIXTURES/views-pickle/config.json"
    cmp mnt/safetensors/tokenizer.json "$FIXTURES/views-pickle/tokenizer.json"
}

@test "shards become one file, without their index" {
    mount_fs "$FIXTURES/safetensors-sharded" mnt
    assert_lacks "$(entries mnt/safetensors)" index
    assert_lacks "$(entries mnt/safetensors)" -of-
    diff <(views_tool list mnt safetensors | cut -f2- | sort) \
        <(cut -f2- "$FIXTURES/expected/safetensors-sharded.tsv" | sort)
}

@test "a configuration does not lead transformers to a file that the view lacks" {
    copy_fixture views-pickle
    edit_json src/config.json '.transformers_weights = "other.safetensors"'
    mount_fs src mnt
    name=$(jq -r '.transformers_weights // "model.safetensors"' mnt/safetensors/config.json)
    [ -f "mnt/safetensors/$name" ]
    assert_views mnt views-pickle
}

@test "an adapter keeps its name" {
    copy_fixture views-pickle
    mv src/pytorch_model.bin src/adapter_model.bin
    mv src/config.json src/adapter_config.json
    mount_fs src mnt
    assert_equal "$(entries mnt/safetensors)" \
        'adapter_config.json adapter_model.safetensors tokenizer.json'
    assert_views mnt views-pickle
}

@test "a training checkpoint gives its state_dict alone, unless select= chooses" {
    mount_fs "$FIXTURES/views-training/last.ckpt" mnt
    assert_views mnt views-training
    unmount_fs mnt
    mount_fs "$FIXTURES/views-training/last.ckpt" mnt -o select=optimizer_states.0.
    assert_equal "$(views_tool list mnt safetensors | cut -f2)" state.0.exp_avg
}

@test "a damaged shard fails its tensors in every view, and the safetensors file" {
    copy_fixture views-q4f16_1
    shard=$(weightfs cat src index.json | jq -r '.tensors[] | select(.name == "head.q_scale").source')
    flip_byte "src/$shard" 0
    mount_fs src mnt
    assert_open_eio mnt/npy/head.q_scale.npy
    assert_open_eio mnt/f32/head.weight.f32
    assert_open_eio mnt/safetensors/model.safetensors
    cat mnt/npy/head.q_weight.npy >/dev/null
}

@test "a missing shard fails the safetensors file, which would otherwise lack tensors" {
    copy_fixture safetensors-sharded
    rm src/model-00002-of-00003.safetensors
    mount_fs src mnt
    assert_open_eio mnt/safetensors/model.safetensors
}

@test "views= chooses the views, everywhere" {
    mount_fs "$FIXTURES/views-pickle" mnt -o views=npy:f32
    assert_equal "$(entries mnt)" 'checkpoints f32 files index.json latest npy status.json'
    assert_equal "$(entries mnt/checkpoints/pytorch_model)" 'f32 index.json npy pytorch_model.bin'
    unmount_fs mnt
    mount_fs "$FIXTURES/average" mnt -o views=safetensors
    assert_equal "$(entries mnt/average)" 'index.json safetensors'
    run -2 weightfs ls "$FIXTURES/average" -o views=numpy
}

@test "a tensor that safetensors cannot hold fails the file, until it is excluded" {
    run -1 weightfs cat "$FIXTURES/onnx-kinds/raw.onnx" safetensors/model.safetensors
    assert_contains "$output" of_c128 'cannot hold' exclude=
    weightfs cat "$FIXTURES/onnx-kinds/raw.onnx" safetensors/model.safetensors -o exclude=of_c128 >out
}

@test "in every view, a random range equals that range of a whole read" {
    views_tool large src
    cp -R "$FIXTURES"/{views-gguf,views-four-bit,views-q3f16_1,tfjs-quantised,onnx-kinds} src
    cp -R "$FIXTURES"/dataset/* src
    mount_fs src mnt -o 'exclude=*c128'
    for part in average/f32/w.f32 checkpoints/mlc/f32/a.weight.f32 dataset/summary.json \
        checkpoints/{blocks,strided,deflated}/safetensors/model.safetensors; do
        [ -s "mnt/$part" ]
    done
    views_tool ranges mnt
}

@test "the same holds when each block is checked" {
    views_tool large src
    weightfs seal src
    mount_fs src mnt
    SEED=2 views_tool ranges mnt
    assert_state mnt strided.pt verified
}
