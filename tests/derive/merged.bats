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

# small_adapter FOLDER VALUE [MODULE]: adds VALUE to each element of w.weight, which is [2, 1].
small_adapter() {
    views_tool write "$1/adapter_model.safetensors" "base_model.model.${3:-m.w}.lora_A.weight f32 [1,1] $2" \
        "base_model.model.${3:-m.w}.lora_B.weight f32 [2,1] 1"
    echo '{"peft_type": "LORA", "lora_alpha": 1}' >"$1/adapter_config.json"
}

@test "every kind of adapter gives what its library merges" {
    for name in plain dora patterns replacements gpt2 untied tokens classifier experts stacked-experts; do
        mount_fs "$FIXTURES/adapters/$name/base" "$name" -o "lora=$FIXTURES/adapters/$name/adapter"
        assert_close "$name/merged" "adapters/$name"
    done
    cmp plain/merged/safetensors/config.json "$FIXTURES/adapters/plain/base/config.json"
}

# merged_config ADAPTER: the config.json of src/base with that adapter.
merged_config() {
    weightfs cat src/base merged/safetensors/config.json -o "lora=$1"
}

@test "config.json follows a pair that is untied, and a vocabulary that grows" {
    copy_fixture adapters/untied
    assert_json "$(merged_config "$FIXTURES/adapters/tokens/adapter")" '[.tie_word_embeddings, .vocab_size]' '[true, 8]'
    assert_json "$(merged_config src/adapter)" '[.tie_word_embeddings, .vocab_size]' '[false, 6]'
    edit_json src/base/config.json 'del(.tie_word_embeddings) | .text_config = {}'
    assert_json "$(merged_config src/adapter)" '[.tie_word_embeddings, .text_config.tie_word_embeddings]' '[false, false]'
    edit_json src/base/config.json '.is_encoder_decoder = true'
    refused 'cannot untie' lora=src/adapter
}

@test "config.json names a classifier's class and labels, which its folder may give" {
    copy_fixture adapters/classifier
    assert_json "$(merged_config src/adapter 2>said)" '[.architectures, .id2label["2"], .label2id.LABEL_1]' \
        '[["LlamaForSequenceClassification"], "LABEL_2", 1]'
    assert_contains "$(<said)" id2label
    echo '{"id2label": {"0": "no", "1": "maybe", "2": "yes"}, "pad_token_id": 5}' >src/adapter/config.json
    assert_json "$(merged_config src/adapter)" '[.id2label["2"], .pad_token_id]' '["yes", 5]'
    refused_with '.task_type = null' task_type
    refused_after 'del t["base_model.model.score.weight"]' 'holds no head'
}

@test "a vocabulary that the adapter's folder does not hold whole is refused" {
    copy_fixture adapters/tokens
    refused_with '.trainable_token_indices = [9, 2, 6]' 'trains token 9'
    refused_with '.trainable_token_indices = [2, 2, 6]' 'one token to each row'
    refused_with '.trainable_token_indices = [2]' 'one token to each row'
    tensors_tool edit src/base/model.safetensors 't["lm_head.weight"] = t["model.embed_tokens.weight"]'
    edit_json src/base/config.json '.tie_word_embeddings = false'
    refused 'from 6 to 8 tokens in model.embed_tokens.weight, but does not hold lm_head.weight' lora=src/adapter
    edit_json src/base/config.json 'del(.tie_word_embeddings)'
    refused 'does not say whether' lora=src/adapter
}

@test "a misfit names the cause that the shapes show, and the adapter's base" {
    copy_fixture adapters/untied
    local layer='base_model.model.model.layers.%d.self_attn.q_proj.lora_%s.weight' pair
    pair="for x, shape in ('A', [1, W]), ('B', [W, 1]): t['$layer' % (N, x)] = Tensor('F32', shape, bytes(4 * W))"
    refused_after "N, W = 1, 4"$'\n'"$pair" 'in 1 layer, so the adapter is for a deeper one. It names "maker/base"'
    refused_after "N, W = 0, 8"$'\n'"$pair" 'another width'
    refused_after 't["base_model.model.model.embed_tokens.lora_embedding_A"] = Tensor("F32", [2, 7], bytes(56))' 'another vocabulary size'
}

@test "a base that is known by another Hub name is said once" {
    copy_fixture adapters/untied
    edit_json src/base/config.json '._name_or_path = "Maker/Base"'
    run -0 weightfs cat src/base merged/index.json -o lora=src/adapter
    [[ $output != *'known as'* ]]
    mkdir -p models--maker--base-chat/copy && cp src/base/* models--maker--base-chat/copy
    run -0 weightfs cat models--maker--base-chat/copy merged/index.json -o lora=src/adapter
    assert_equal "$(grep -c 'trained on maker/base, but the base is known as maker/base-chat' <<<"$output")" 1
}

@test "the adapter's tokenizer replaces the base's as a set" {
    copy_fixture adapters/plain
    echo '"base"' | tee src/base/{vocab,tokenizer_config,generation_config}.json >src/base/chat_template.jinja
    echo '"own"' | tee src/adapter/tokenizer.json >src/adapter/tokenizer_config.json
    mount_fs src/base mnt -o lora=src/adapter
    assert_equal "$(entries mnt/merged/safetensors)" 'config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json'
    cmp {src/adapter,mnt/merged/safetensors}/tokenizer_config.json
}

@test "modules are found under the names that transformers gives them as it loads" {
    views_tool write src/model.safetensors 'language_model.model.w.weight f32 [2,1] 1 2' 'vision_tower.w.weight f32 [2,1] 0'
    echo '{"model_type": "gemma3"}' >src/config.json
    small_adapter one 1 model.language_model.w
    small_adapter bare 1 w
    assert_equal "$(floats <(weightfs cat src merged/f32/language_model.model.w.weight.f32 -o lora=one))" '2 3'
    # Without its prefix, a name that two tensors have is neither's.
    tensors_tool edit src/model.safetensors 't["audio_tower.w.weight"] = t["vision_tower.w.weight"]'
    assert_fails_with 'matches nothing' weightfs cat src merged/index.json -o lora=bare
}

# layers MODULE...: src and the adapter "one", which adds 1 to each of these modules' weights of 0.
layers() {
    local module weights=() pairs=()
    for module; do
        weights+=("$module.weight f32 [1,1] 0")
        pairs+=("$module.lora_"{A,B}".weight f32 [1,1] 1")
    done
    views_tool write src/model.safetensors "${weights[@]}"
    views_tool write one/adapter_model.safetensors "${pairs[@]}"
}

# merged_with SETTINGS: the weights, with these members in adapter_config.json.
merged_with() {
    echo "{\"peft_type\": \"LORA\", \"lora_alpha\": 1, $1}" >one/adapter_config.json
    weightfs cat src merged/safetensors/model.safetensors -o lora=one 2>said | tail -c 16 | floats -
}

@test "a pair that the configuration leaves out is not merged, and that is said" {
    layers model.layers.{0,1}.{k,q}_proj
    assert_equal "$(merged_with '"target_modules": ["q_proj", "0.k_proj", "_proj"]')" '1 1 0 1'
    assert_contains "$(<said)" 'target_modules leaves out model.layers.1.k_proj'
    assert_equal "$(merged_with '"target_modules": "(?!.*\\.0).*?_proj|model"')" '0 0 1 1'
    assert_equal "$(merged_with '"target_modules": "all-linear", "exclude_modules": ["k_proj"]')" '0 1 0 1'
    assert_equal "$(merged_with '"target_modules": ["q_proj", "model.layers.1.k_proj"], "layers_to_transform": 0')" '0 1 1 0'
    assert_equal "$(merged_with '"target_modules": ["k_proj"], "layers_to_transform": [1], "layers_pattern": ["h", "layers"]')" '0 0 1 0'
    merged_with '"target_modules": ["v_proj"]'
    assert_contains "$(<said)" 'target_modules leaves out every module'
    merged_with '"target_modules": "(.*)*(.*)*(.*)*\\d"'
    assert_contains "$(<said)" 'more steps than the limit'
    echo '{"model_type": "llama"}' >src/config.json
    assert_equal "$(merged_with '"target_modules": null')" '0 1 0 1'
}

@test "settings may have a module's old name or its new one, unless that decides" {
    layers {language_model.model,vision_tower}.{k,q}_proj
    echo '{"model_type": "llava"}' >src/config.json
    assert_equal "$(merged_with '"target_modules": "language_model.*"')" '1 1 0 0'
    assert_equal "$(merged_with '"target_modules": "model.vision_tower.*"')" '0 0 1 1'
    merged_with '"target_modules": ".*", "exclude_modules": "model.vision_tower.*"'
    assert_contains "$(<said)" 'vision_tower.k_proj, which exclude_modules leaves out under some versions'
    layers encoder.layer.{0,1}.attention.attention.{key,query}
    echo '{"model_type": "vit"}' >src/config.json
    assert_equal "$(merged_with '"target_modules": ["q_proj"]')" '0 1 0 1'
}

@test "a pair is not merged into a module that the model never calls" {
    layers model.layers.{0,1}.mamba.{dt,x}_proj
    assert_equal "$(merged_with '"target_modules": "all-linear"')" '1 1 1 1'
    echo '{"model_type": "jamba"}' >src/config.json
    assert_equal "$(merged_with '"target_modules": "all-linear"')" '0 1 0 1'
    assert_contains "$(<said)" 'model.layers.0.mamba.dt_proj without calling'
    layers {text,vision}_model.embeddings.{patch,position}_embedding
    echo '{"vision_config": {"model_type": "siglip2_vision_model"}}' >src/config.json
    assert_equal "$(merged_with '"target_modules": ".*"')" '1 1 1 0'
}

@test "a square linear layer beside GPT-2's is not transposed" {
    views_tool write src/model.safetensors 'm.w.weight f32 [2,2] 0' 'h.c_attn.weight f32 [2,6] 0'
    views_tool write one/adapter_model.safetensors 'm.w.lora_A.weight f32 [1,2] 0 1' 'm.w.lora_B.weight f32 [2,1] 1 0'
    echo '{"peft_type": "LORA", "lora_alpha": 1, "fan_in_fan_out": true, "target_modules": ["w"]}' >one/adapter_config.json
    assert_equal "$(floats <(weightfs cat src merged/f32/m.w.weight.f32 -o lora=one))" '0 1 0 0'
    # Nor is one in an architecture that has no such layers.
    tensors_tool edit src/model.safetensors 'del t["h.c_attn.weight"]'
    echo '{"model_type": "llama"}' >src/config.json
    assert_equal "$(floats <(weightfs cat src merged/f32/m.w.weight.f32 -o lora=one))" '0 1 0 0'
}

@test "a tensor that its configuration has switched off is refused" {
    copy_fixture adapters/dora
    refused_with '.use_dora = false' 'would ignore'
    rm -r src && copy_fixture adapters/replacements
    refused_with '.lora_bias = false' 'would ignore'
}

@test "a diffusers file is scaled by 1, by its header or by its alphas, and only for the base's component" {
    views_tool write src/model.safetensors 'w.weight f32 [1,1] 1'
    echo '{"_class_name": "UNet2DConditionModel"}' >src/config.json
    views_tool write one/lora.safetensors 'unet.w.lora.down.weight f32 [2,1] 1' 'unet.w.lora.up.weight f32 [1,2] 1' \
        'text_encoder.w.lora_A.weight f32 [1,1] 9' 'text_encoder.w.lora_B.weight f32 [1,1] 9'
    merged() {
        floats <(weightfs cat src merged/f32/w.weight.f32 -o lora=one/lora.safetensors 2>said)
    }
    assert_equal "$(merged)" 3
    assert_contains "$(<said)" 'text_encoder.* too'
    tensors_tool edit one/lora.safetensors 'meta["lora_adapter_metadata"] = {"unet.lora_alpha": 6, "text_encoder.lora_alpha": 1}'
    assert_equal "$(merged)" 7
    tensors_tool edit one/lora.safetensors 't["unet.w.alpha"] = Tensor("F32", [], struct.pack("f", 1))'
    assert_equal "$(merged)" 2
    views_tool write other/lora.safetensors 'lora_unet_w.lora_down.weight f32 [1,1] 1'
    assert_fails_with kohya weightfs cat src merged/index.json -o lora=other
}

@test "a GGUF weight takes its scale before an adapter is added, and a rotated one takes none" {
    local adapter=(general.type=adapter adapter.type=lora 'w.weight.lora_a:[1,2]' 'w.weight.lora_b:[2,1]')
    tensors_tool gguf lora.gguf "${adapter[@]}"
    tensors_tool gguf model.gguf 'w.weight:[2,2]' 'w.scale:[1]' 'w.input_scale:[1]'
    mount_fs model.gguf mnt -o lora=lora.gguf
    assert_equal "$(entries mnt/merged/params) $(floats mnt/merged/f32/w.weight.f32)" 'w.weight.f32 0 0 0 1'
    tensors_tool gguf rotated.gguf prism.hadamard.version=1 'w.weight:[2,2]'
    assert_fails_with Hadamard weightfs cat rotated.gguf merged/index.json -o lora=lora.gguf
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
    refused_with '.alpha_pattern = {"p{,2}roj": 1}' 'p{,2}roj'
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
