#!/usr/bin/env bats
# ls, show, stats and diff of derived checkpoints: SOURCE::merged and the like.

load ../helpers
load ../views

setup() {
    common_setup
    views_tool write base/model.safetensors 'fc.weight f32 [2,2] 3 0 0 4' 'fc.bias f32 [2] 1'
}

@test "an adapter goes to the side that asks for it" {
    views_tool write lora/adapter_model.safetensors 'base_model.model.fc.lora_A.weight f32 [1,2] 1 0' \
        'base_model.model.fc.lora_B.weight f32 [2,1] 0 2'
    echo '{"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["fc"]}' \
        >lora/adapter_config.json
    assert_equal "$(weightfs show base 'fc.weight[1]' -o lora=lora:-0.5)" '-1 4'
    run -1 --separate-stderr weightfs diff base::merged base -o lora=lora --json
    assert_json "$output" '[.counts.equal, (.tensors[] | .name, .rel_l2)]' '[1, "fc.weight", 0.4]'

    views_tool write other/model.safetensors 'unrelated f32 [1] 1'
    run -1 weightfs diff other base::merged -o lora=lora
    run -2 weightfs diff base base -o lora=lora
    assert_contains "$output" base::merged
}

@test "a quantised model is compared with its original, layer by layer" {
    views_tool write run/int8/model.safetensors 'fc.weight i8 [2,2] 6 0 2 8' \
        'fc.weight_scale f32 [2,1] 0.5' 'fc.bias f32 [2] 1'
    jq -n '{torch_dtype: "float32", quantization_config: {quant_method: "compressed-tensors",
        format: "int-quantized", config_groups: {group_0: {targets: ["Linear"], weights:
        {num_bits: 8, type: "int", symmetric: true, strategy: "channel"}}}}}' >run/int8/config.json
    cp -R base run
    for operand in run/int8::dequantized run::int8/dequantized; do
        assert_json "$(weightfs ls $operand --json)" '[.tensors[].name]' '["fc.bias", "fc.weight"]'
        assert_json "$(weightfs stats $operand '*weight' --json)" '.tensors[0].max' 4
        run -1 --separate-stderr weightfs diff $operand base --json
        assert_json "$output" '[.counts.equal, .tensors[].rel_l2]' '[1, 0.2]'
    done
    run -2 weightfs ls base::dequantized
}

@test "an average is compared with one of its members" {
    for step in 1 3 8; do
        views_tool write run/step_$step/model.safetensors "w f32 [1] $step"
    done
    assert_equal "$(weightfs show run::average w -o 'average=step_*')" 4
    run -1 --separate-stderr weightfs diff run::{average,step_8} -o 'average=step_*,last=2' --json
    assert_json "$output" '.tensors[0].max_abs' 2.5
}
