#!/usr/bin/env bats
# dequantized/. The values in fixtures/quantised come from each scheme's own library.

load ../helpers
load ../views
load derive

# refuses FIXTURE FILTER TEXT: with its settings so changed, there is no dequantized/, and why.
refuses() {
    rm -rf src
    copy_fixture "quantised/$1"
    edit_json src/config.json "(.quantization // .quantization_config) |= ($2)"
    run --separate-stderr weightfs cat src dequantized/index.json
    [ "$status" -ne 0 ] && [ -z "$output" ] || fail "$1 with $2 is shown" || return
    # shellcheck disable=SC2154
    assert_contains "$stderr" config.json "$3"
}

# damage FIXTURE STATEMENT BROKEN SOUND: one more checkpoint, in which the edit breaks one weight.
damage() {
    mkdir -p src
    copy_fixture "quantised/$1" "src/$3"
    tensors_tool edit "src/$3/model.safetensors" "$2"
    broken+=("$3")
    sound+=("$4")
}

@test "every scheme gives its library's values, and lists no part" {
    mount_fs "$FIXTURES/quantised" mnt
    for folder in "$FIXTURES"/quantised/*/; do
        name=$(basename "$folder")
        assert_close "mnt/checkpoints/$name/dequantized" "quantised/$name"
    done
    assert_equal "$(entries mnt/checkpoints | wc -w)" "$(find "$FIXTURES/quantised" -name '*.f32' | wc -l)"
    assert_no_problems mnt
}

@test "values are rounded once to the model's type, and what passes through keeps its own" {
    mkdir src
    echo '{"text_config": {"torch_dtype": "bfloat16"}, "quantization_config": {"quant_method": "BitsAndBytes"}}' >src/config.json
    # 257 and 259 lie halfway between two bfloat16 values, and go to the even ones.
    views_tool write src/model.safetensors 'w.weight i8 [2,1] 127' 'w.SCB f32 [2] 257 259' 'w.bias f32 [1] 257'
    mount_fs src mnt
    assert_equal "$(entries mnt/dequantized/params)" 'w.bias.f32 w.weight.bf16'
    assert_equal "$(floats mnt/dequantized/f32/w.weight.f32)" '256 260'
    mount_fs src halves -o dtype=f16
    assert_equal "$(entries halves/dequantized/params)" 'w.bias.f16 w.weight.f16'
    assert_equal "$(floats halves/dequantized/f32/w.weight.f32)" '257 259'
}

@test "without a configured type, it is that of the largest tensor that passes through" {
    copy_fixture quantised/gptq
    edit_json src/config.json 'del(.dtype)'
    weightfs cat src dequantized/params/two.weight.f16 >/dev/null
    tensors_tool edit src/model.safetensors 'del t["four.bias"]'
    weightfs cat src dequantized/params/two.weight.f32 >/dev/null
}

@test "safetensors/ names no quantisation, in config.json or beside it" {
    copy_fixture quantised/awq
    mv src/config.json config
    jq '{quantization: 1, a: 1.50, text_config: {b: "é", quantization_config}, dtype}' config >src/config.json
    for name in quantize_config quant_config hf_quant_config tokenizer; do
        echo '{}' >"src/$name.json"
    done
    mount_fs src mnt
    assert_close mnt/dequantized quantised/awq
    assert_equal "$(entries mnt/dequantized/safetensors)" 'config.json model.safetensors tokenizer.json'
    assert_json "$(<mnt/dequantized/safetensors/config.json)" . '{"a": 1.5, "text_config": {"b": "é"}, "dtype": "float32"}'
    cmp src/config.json mnt/safetensors/config.json
}

@test "a quantiser's own file names the scheme, and tensors alone do not" {
    mkdir src
    copy_fixture quantised/gptq src/gptq
    copy_fixture quantised/awq src/awq
    copy_fixture quantised/awq src/unnamed
    echo '{"dtype": "float32"}' | tee src/{gptq,awq,unnamed}/config.json
    echo '{"bits": 4, "group_size": 64}' >src/gptq/quantize_config.json
    echo '{"w_bit": 4, "q_group_size": 32, "version": "GEMM"}' >src/awq/quant_config.json
    mount_fs src mnt
    assert_close mnt/checkpoints/gptq/dequantized quantised/gptq
    assert_close mnt/checkpoints/awq/dequantized quantised/awq
    [ ! -e mnt/checkpoints/unnamed/dequantized ]
    assert_no_problems mnt
}

@test "what is not supported is refused with its value" {
    refuses gptq '.quant_method = "hqq"' '"hqq"'
    refuses gptq 'del(.quant_method)' quant_method
    refuses gptq '.checkpoint_format = "marlin"' '"marlin"'
    refuses gptq '.is_marlin_format = true' is_marlin_format
    refuses gptq '.pack_dtype = "int16"' int16
    refuses gptq '.bits = 5' '"bits": 5'
    refuses gptq '.rotation = "hadamard"' '"rotation": "hadamard"'
    refuses fp8 '.weight_scale_semantics = "square"' square
    refuses modelopt-mixed '.quantized_layers.w.quant_algo = "INT4_AWQ"' INT4_AWQ
    refuses awq '.version = "gemv"' gemv
    refuses awq '.bits = 8' '"bits": 8'
    refuses fp8 '.weight_block_size = [0, 16]' '[0,16]'
    refuses compressed-tensors '.format = "marlin-24"' marlin-24
    refuses compressed-tensors '.config_groups.int2.weights.num_bits = 3' '"num_bits": 3'
    refuses compressed-tensors '.sparsity_config.format = "sparse-bitmask"' sparse-bitmask
    refuses compressed-tensors '.transform_config = {"v": 1}' transform_config
    refuses modelopt '{quant_method: "modelopt", quant_algo: "W4A8_AWQ"}' W4A8_AWQ
    refuses mlx '.affine2.mode = "ternary"' ternary
}

@test "a setting that is in no table refuses the checkpoint, unless it is unset or ignore_key= names it" {
    refuses gptq '.dynamic.two.twist = 1' ignore_key=twist
    refuses compressed-tensors '.config_groups.int2.weights.twist = "left"' ignore_key=twist
    refuses mlx '.twist = true' ignore_key=twist
    refuses awq '. + {twist: [0], a: 0, b: false, c: null, d: "", e: {}, zero_point: false, iters: 200}' ignore_key=twist
    mount_fs src mnt -o ignore_key=twist
    assert_close mnt/dequantized quantised/awq
}

@test "a file that names its own scheme is refused for a format or a key that is not known" {
    copy_fixture quantised/fp8-header
    tensors_tool edit src/model.safetensors 'meta["_quantization_metadata"] = {"layers": {"w": {"format": "nvfp4"}}}'
    assert_fails_with nvfp4 weightfs cat src dequantized/index.json
    tensors_tool edit src/model.safetensors 'meta["_quantization_metadata"] = {"layers": {"w": {"format": "float8_e4m3fn", "convrot": True}}}'
    assert_fails_with convrot weightfs cat src dequantized/index.json
}

@test "codes fail to open if the scheme has no use for a scale that is named after them" {
    local broken=() sound=()
    damage gptq 't["left.weight"] = Tensor("I8", [1, 1], b"x"); t["left.scale"] = t["two.scales"]' left two
    damage fp8 't["rows.weight_scale_2"] = t["tensor.weight_scale"]' rows blocks
    mount_fs src mnt
    for i in 0 1; do
        assert_open_eio "mnt/checkpoints/${broken[i]}/dequantized/f32/${broken[i]}.weight.f32"
        assert_problem mnt "${broken[i]}.weight" 'has no use for'
        cat "mnt/checkpoints/${broken[i]}/dequantized/f32/${sound[i]}.weight.f32" >/dev/null
    done
}

@test "an empty config.json is a problem beside codes alone, and Transformers.js's file is not GPTQ's" {
    views_tool write src/plain/model.safetensors 'w.weight f32 [1] 1'
    echo '{"per_channel": true, "reduce_range": true}' >src/plain/quantize_config.json
    : >src/plain/config.json
    mount_fs src plain
    assert_no_problems plain
    copy_fixture quantised/awq packed
    : >packed/config.json
    mount_fs packed mnt
    assert_problem mnt config.json 'no dequantized/'
}

@test "a model that mlx-lm rearranges is said not to be transformers'" {
    copy_fixture quantised/mlx
    edit_json src/config.json '.model_type = "qwen3_next"'
    mount_fs src mnt
    assert_problem mnt "MLX's model" norms
}

@test "a part that would change the result, and is not understood, refuses the checkpoint" {
    local cases=(awq:act.scales modelopt:w.pre_quant_scale mlx:nvfp4.global_scale)
    mkdir src
    for case in "${cases[@]}"; do
        copy_fixture "quantised/${case%:*}" "src/${case%:*}"
        tensors_tool edit "src/${case%:*}/model.safetensors" "t['${case#*:}'] = Tensor('F32', [1], bytes(4))"
    done
    mount_fs src mnt
    for case in "${cases[@]}"; do
        [ ! -e "mnt/checkpoints/${case%:*}/dequantized" ]
        assert_problem mnt "${case#*:}" 'not supported'
    done
}

@test "a weight with a missing or misshapen part is listed, named, and fails alone" {
    local broken=() sound=()
    damage gptq 'del t["two.scales"]' two four
    damage gptq 't["four.scales"].shape = [4, 16]' four two
    damage gptq 't["eight.g_idx"].data[4] = 2' eight two
    damage fp8 'del t["rows.weight_scale"]' rows blocks
    damage fp8 't["blocks.weight_scale_inv"].shape = [4, 1]' blocks rows
    damage bitsandbytes 't["nf4.weight.quant_state.bitsandbytes__nf4"].data[0] = 0' nf4 fp4
    damage bitsandbytes 't["int8.weight_format"].data[0] = 1' int8 fp4
    damage compressed-tensors 't["int2.weight_shape"].data[8] = 99' int2 int4
    damage mlx 'del t["affine3.biases"]' affine3 affine2
    mount_fs src mnt
    for i in "${!broken[@]}"; do
        assert_open_eio "mnt/checkpoints/${broken[i]}/dequantized/f32/${broken[i]}.weight.f32"
        assert_open_eio "mnt/checkpoints/${broken[i]}/dequantized/safetensors/model.safetensors"
        assert_problem mnt "${broken[i]}/model.safetensors" ": ${broken[i]}."
        cat "mnt/checkpoints/${broken[i]}/dequantized/f32/${sound[i]}.weight.f32" >/dev/null
    done
}

@test "a GPTQ zero of 0 has borrowed from its neighbour" {
    mkdir src
    echo '{"bits": 4, "group_size": -1}' >src/quantize_config.json
    views_tool write src/model.safetensors 'w.scales f32 [1,8] 1'
    tensors_tool edit src/model.safetensors 't["w.qweight"] = Tensor("I32", [1, 8], bytes(32))' \
        't["w.qzeros"] = Tensor("I32", [1, 1], struct.pack("<I", 0x88888850 - 0x11111111))'
    mount_fs src mnt
    assert_equal "$(floats mnt/dequantized/f32/w.weight.f32 | cut -d' ' -f1,9,17)" '0 -5 -8'
}

@test "a weight rests on each shard that has a part of it, and on the configuration" {
    copy_fixture quantised/gptq
    cp src/model.safetensors src/b.safetensors
    mv src/{model,a}.safetensors
    tensors_tool edit src/a.safetensors 'del t["two.scales"]'
    tensors_tool edit src/b.safetensors 'for name in set(t) - {"two.scales"}: del t[name]'
    weightfs cat src/a.safetensors index.json |
        jq '{weight_map: (.tensors | map({(.name): .source}) | add | .["two.scales"] = "b.safetensors")}' >src/model.safetensors.index.json
    (cd src && sha256sum -- * >../sums && mv ../sums SHA256SUMS)
    cp -r src other
    flip_byte src/b.safetensors $(($(stat -c %s src/b.safetensors) - 1))
    mount_fs src mnt
    assert_open_eio mnt/dequantized/params/two.weight.f32
    cat mnt/dequantized/{params/four.weight.f32,index.json} >/dev/null

    sed -i 's/"bits": 4/"bits": 8/' other/config.json
    mount_fs other changed
    assert_open_eio changed/dequantized/params/four.weight.f32
    cat changed/params/four.qweight.i32 >/dev/null
}

@test "a configuration that the trusted manifest leaves out names no scheme" {
    copy_fixture quantised/awq
    (cd src && sha256sum model.safetensors) >sums
    mount_fs src mnt -o manifest=sums
    [ -d mnt/params ]
    [ ! -e mnt/dequantized ]
}

@test "select=, exclude= and rename= apply to the weights, and take no part from them" {
    mount_fs "$FIXTURES/quantised/gptq" all
    mount_fs "$FIXTURES/quantised/gptq" mnt -o 'select=t,exclude=*g_idx,exclude=two.*,rename=hree:3,rename=:_'
    assert_equal "$(entries mnt/dequantized/params)" _3.weight.f32
    cmp mnt/dequantized/params/_3.weight.f32 all/dequantized/params/three.weight.f32
}
