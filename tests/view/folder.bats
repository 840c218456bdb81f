#!/usr/bin/env bats
# safetensors/ as a folder that loads: shard=, file names, and a config.json that follows dtype=.

load ../helpers
load ../views

write_model() {
    views_tool write src/model.safetensors 'a f32 [100] 1' 'b f32 [100] 2' 'big f32 [500] 3' \
        'c f32 [10] 1.00390625 1.01171875' 'steps i64 [1] 7'
}

@test "shard= fills numbered files in order, and the index says where each tensor is" {
    write_model
    mount_fs src whole
    mount_fs src mnt -o shard=800
    assert_equal "$(entries mnt/safetensors)" \
        "$(echo model-0000{1,2,3}-of-00003.safetensors) model.safetensors.index.json"
    assert_equal "$(jq -r '[.weight_map[][10:11]] | add' mnt/safetensors/*.json)" 11233
    views_tool list mnt safetensors | sort >sharded
    views_tool list whole safetensors | sort | diff - sharded
}

@test "a model that fits one shard has no number and no index" {
    write_model
    mount_fs src mnt -o shard=1M
    assert_equal "$(entries mnt/safetensors)" model.safetensors
}

@test "a configuration that a seal lists stays listed when it is lost, and fails" {
    write_model
    echo '{}' | tee src/{config,generation_config}.json >src/tokenizer.model.v3
    weightfs seal src
    rm src/generation_config.json
    mount_fs src mnt
    assert_open_eio mnt/safetensors/generation_config.json
    cmp mnt/safetensors/tokenizer.model.v3 src/tokenizer.model.v3
    run -1 weightfs export src out
}

@test "a diffusers component has the names that diffusers loads" {
    write_model
    echo '{"_class_name": "UNet2DModel", "_diffusers_version": "0.30.0"}' >src/config.json
    mount_fs src mnt
    cmp mnt/safetensors/{model,diffusion_pytorch_model}.safetensors
    mount_fs src cut -o shard=2500
    assert_equal "$(entries cut/safetensors)" \
        "config.json $(echo diffusion_pytorch_model{-0000{1,2}-of-00002.safetensors,.safetensors.index.json})"
}

@test "dtype= rounds a checkpoint's own floats, and changes only the types in config.json" {
    write_model
    config='{ "torch_dtype" :\t"%s", "x": 1.50,\n"vision_config": {"dtype": "%s"}, "y": {"dtype": "f"}}\n\n'
    # shellcheck disable=SC2059
    printf "$config" float32 float32 >src/config.json
    mount_fs src mnt -o dtype=bf16
    assert_equal "$(entries mnt/params)" 'a.bf16 b.bf16 big.bf16 c.bf16 steps.i64'
    assert_equal "$(od -An -tx2 -N4 mnt/params/c.bf16)" ' 3f80 3f82'
    # shellcheck disable=SC2059
    printf "$config" bfloat16 bfloat16 | cmp - mnt/safetensors/config.json
    weightfs cat src safetensors/config.json -o dtype=f32 | cmp - src/config.json
}

@test "dtype= decodes a GGUF's blocks" {
    mount_fs "$FIXTURES/views-gguf" plain
    mount_fs "$FIXTURES/views-gguf" mnt -o dtype=f32
    diff -r plain/f32 mnt/params
}

@test "dtype= leaves the members of an average as they are" {
    mount_fs "$FIXTURES/average" plain
    mount_fs "$FIXTURES/average" mnt -o dtype=f16
    diff -r plain/checkpoints mnt/checkpoints
}
