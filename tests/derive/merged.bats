#!/usr/bin/env bats
# merged/. The values in fixtures/adapters are what PEFT merges.

load ../helpers
load ../views
load derive

# refused TEXT OPTIONS: merging into src/base ends the command with status 3, and says why.
refused() {
    run -3 weightfs cat src/base merged/index.json -o "$2"
    assert_contains "$output" "$1"
}

# refused_with FILTER TEXT: the same for src/adapter, with its configuration so changed.
refused_with() {
    rm -rf changed && cp -r src/adapter changed
    edit_json changed/adapter_config.json "$1"
    refused "$2" lora=changed
}

# refused_after STATEMENT TEXT: the same with its tensors changed, in which m starts each name.
refused_after() {
    rm -rf changed && cp -r src/adapter changed
    tensors_tool edit changed/adapter_model.safetensors 'm = "base_model.model.body."' "$1"
    refused "$2" lora=changed
}

# small_adapter FOLDER VALUE: adds VALUE to each element of w.weight, which is [2, 1].
small_adapter() {
    views_tool write "$1/adapter_model.safetensors" "base_model.model.m.w.lora_A.weight f32 [1,1] $2" \
        'base_model.model.m.w.lora_B.weight f32 [2,1] 1'
    echo '{"peft_type": "LORA", "lora_alpha": 1}' >"$1/adapter_config.json"
}

@test "every kind of adapter gives what its library merges" {
    for name in plain dora patterns replacements gpt2; do
        mount_fs "$FIXTURES/adapters/$name/base" "$name" -o "lora=$FIXTURES/adapters/$name/adapter"
        assert_close "$name/merged" "adapters/$name"
    done
    cmp plain/merged/safetensors/config.json "$FIXTURES/adapters/plain/base/config.json"
}

@test "a GGUF adapter makes floats of the blocks that it touches, and of no others" {
    copy_fixture adapters/llama-cpp
    mount_fs src/base mnt -o lora=src/adapter/lora.gguf
    assert_close mnt/merged adapters/llama-cpp
    assert_equal "$(entries mnt/merged/params)" 'blk.0.attn_v.weight.f32 output.weight.q8_0 token_embd.weight.f32'
    refused 'no LoRA adapter' lora=src/base/model.gguf
    refused names=hf "lora=$FIXTURES/adapters/plain/adapter"
    sed -i s/llama/gemma/ src/adapter/lora.gguf
    refused '"gemma"' lora=src/adapter/lora.gguf
}

@test "adapters are weighted and added to a quantised base before anything is rounded" {
    views_tool write src/model.safetensors 'w.weight i8 [2,1] 127' 'w.SCB f32 [2] 257 8'
    echo '{"dtype": "bfloat16", "quantization_config": {"quant_method": "bitsandbytes"}}' >src/config.json
    small_adapter one 1
    small_adapter two 0.25
    mount_fs src mnt -o lora=one:0.75,lora=two:-1
    assert_equal "$(entries mnt/merged/params)" w.weight.bf16
    # Rounded first, 257 would be 256, and stay so.
    assert_equal "$(floats mnt/merged/f32/w.weight.f32)" '258 8.5'
    assert_json "$(<mnt/merged/safetensors/config.json)" . '{"dtype": "bfloat16"}'
}

@test "an adapter is added to the average" {
    views_tool write src/a/model.safetensors 'w.weight f32 [2,1] 1 2' 'b f32 [1] 1'
    views_tool write src/b/model.safetensors 'w.weight f32 [2,1] 3 6' 'b f32 [1] 2'
    small_adapter one 1
    mount_fs src mnt -o 'average=*,lora=one,dtype=f16'
    assert_equal "$(entries mnt/merged/params)" 'b.f16 w.weight.f16'
    assert_equal "$(floats mnt/merged/f32/w.weight.f32)" '3 5'
}

@test "a tensor that matches nothing, or has the wrong shape, is named" {
    copy_fixture adapters/plain
    refused_after 't[m + "gone.weight"] = t[m + "proj.lora_A.weight"]' 'body.gone.weight matches nothing'
    refused_after 'del t[m + "proj.lora_B.weight"]' 'body.proj does not have one whole pair'
    refused_after 't[m + "proj.lora_A.weight"].shape = [6, 3]' 'body.proj.weight (f32 [5,6]) does not fit'
    refused_after 't[m + "conv.lora_A.weight"].shape = [3, 2, 2, 3]' body.conv.weight
    refused_after 't[m + "other.bias"] = Tensor("F32", [3], bytes(12))' body.other.bias
}

@test "an adapter whose sum would be wrong is refused by its setting" {
    copy_fixture adapters/plain
    refused_with '.peft_type = "IA3"' IA3
    refused_with '.init_lora_weights = "pissa_niter_4"' pissa_niter_4
    refused_with '.use_sideways = 2' ignore_key=use_sideways
    weightfs cat src/base merged/index.json -o lora=changed,ignore_key=use_sideways >/dev/null
    refused_with '.init_lora_weights = "tomorrow"' tomorrow
    refused_with '.use_qalora = true' use_qalora
    refused_with '.use_dora = true' lora_magnitude_vector
    refused_with '.alpha_pattern = {"(?!k)proj": 1}' '(?!k)proj'
    refused_with '.alpha_pattern = {"proj(": 1}' 'proj('
    refused_with '.alpha_pattern = {"((a{99}){99}){99}": 1}' alpha_pattern
    rm src/adapter/adapter_config.json
    refused adapter_config.json lora=src/adapter/adapter_model.safetensors
}

@test "DoRA and replacements are merged only alone, and at a weight of 1" {
    copy_fixture adapters/replacements
    refused 'weight of 1' lora=src/adapter:0.5
    refused 'weight of 1' "lora=$FIXTURES/adapters/dora/adapter:0.5"
    refused 'one at a time' "lora=src/adapter,lora=src/adapter"
    rm -r src && copy_fixture adapters/plain
    refused 'one at a time' "lora=src/adapter,lora=$FIXTURES/adapters/dora/adapter"
    refused 'one at a time' "lora=$FIXTURES/adapters/dora/adapter,lora=src/adapter"
}

@test "an adapter that fails its digest fails all of merged/, and nothing else" {
    copy_fixture adapters/plain
    (cd src/adapter && sha256sum adapter_* >../sums && mv ../sums SHA256SUMS)
    cp -r src/adapter other
    flip_byte src/adapter/adapter_model.safetensors $(($(stat -c %s src/adapter/adapter_model.safetensors) - 1))
    sed -i 's/"lora_alpha": 5/"lora_alpha": 6/' other/adapter_config.json
    mount_fs src/base weights -o lora=src/adapter
    mount_fs src/base settings -o lora=other
    for point in weights settings; do
        assert_open_eio "$point/merged/params/body.proj.weight.f32"
        assert_open_eio "$point/merged/params/body.other.weight.f32"
        cat "$point/params/body.proj.weight.f32" >/dev/null
    done
}

@test "under a trusted manifest, an adapter and its configuration need digests there" {
    copy_fixture adapters/plain
    mv src/base/* src
    (cd src && sha256sum model.safetensors config.json adapter/*) >all
    mount_fs src mnt -o manifest=all,lora=src/adapter
    assert_close mnt/merged adapters/plain
    for left_out in adapter_config adapter_model; do
        grep -v "$left_out" all >some
        assert_fails_with "$left_out" weightfs cat src merged/index.json -o manifest=some,lora=src/adapter
    done
}
