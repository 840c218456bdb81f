#!/usr/bin/env bats
# like=. The fixtures come from the trainers' own models; see make_like.py.

load ../helpers
load ../views
load derive

STEP=src/run/iter_0000003

# assert_expected FOLDER: its safetensors/ has the fixture's tensors and MODEL's configuration.
assert_expected() {
    views_tool list "$1" safetensors | sort | diff - <(sort src/expected.tsv)
    cmp "$1/safetensors/config.json" src/base/config.json
}

# refuses SOURCE TEXT...: with like=src/base, it ends with 3 and says each TEXT.
refuses() {
    run -3 weightfs ls "$1" -o like=src/base
    assert_contains "$output" 'does not fit like=src/base' "${@:2}"
}

# with_config FILTER TEXT...: the same for the Megatron step, with a MODEL that is changed for once.
with_config() {
    cp src/base/config.json saved.json
    edit_json src/base/config.json "$1"
    refuses "$STEP" "${@:2}"
    mv saved.json src/base/config.json
}

# small_model [SPEC...]: src/base, with two tensors and these.
small_model() {
    views_tool write src/base/model.safetensors 'model.embed_tokens.weight f16 [2,2] 9' \
        'model.norm.weight f32 [2] 9' "$@"
    echo '{"model_type": "llama", "dtype": "float16"}' >src/base/config.json
}

# small_run FOLDER VALUE [SPEC...]: the same two in float32 under "net.", and these.
small_run() {
    views_tool write "$1/model.safetensors" "net.model.embed_tokens.weight f32 [2,2] $2" \
        "net.model.norm.weight f32 [2] $2" "${@:3}"
}

@test "each trainer's step gives its own model, in MODEL's shards" {
    for name in megatron-{llama,qwen2,qwen3_moe} titan-{llama,qwen3_moe} lightning; do
        rm -rf src
        copy_fixture "like/$name"
        mount_fs src/run mnt -o like=src/base
        assert_expected mnt
        assert_equal "$(entries mnt/safetensors)" "$(entries src/base)"
        if [ -f src/base/model.safetensors.index.json ]; then
            diff <(jq -S .weight_map mnt/safetensors/*.index.json) <(jq -S .weight_map src/base/*.index.json)
        fi
        assert_no_problems mnt
        unmount_fs mnt
    done
}

@test "export writes the same, also from a sealed step, and shard= overrides MODEL's files" {
    copy_fixture like/titan-qwen3_moe
    weightfs seal src/run
    mkdir out
    weightfs export src/run out/safetensors -o like=src/base,shard=1M
    assert_expected out
    [ -f out/safetensors/model.safetensors ]
}

@test "settings that no shape shows are compared with Megatron's arguments" {
    copy_fixture like/megatron-llama
    with_config '.num_attention_heads = 2 | .num_key_value_heads = 1 | .head_dim = 8' \
        'num_attention_heads is 4' 'kv_channels is 4'
    with_config '.rope_parameters.rope_theta = 5e5' 'rotary_base is 10000' 500000
    with_config 'del(.rope_parameters) | .rope_theta = 1e6' rotary_base
    with_config '.rms_norm_eps = 1e-6' layernorm_epsilon
    with_config '.model_type = "gemma"' "Megatron's layout" 'not for "gemma"'
    truncate -s 100 "$STEP/common.pt"
    refuses "$STEP" common.pt
}

@test "and with run_config.yaml, under model or under its transformer" {
    copy_fixture like/megatron-llama
    rm "$STEP/common.pt"
    printf 'model:\n  num_attention_heads: 4\n  activation_func: {_target_: torch.nn.functional.silu}\n' \
        >"$STEP/run_config.yaml"
    run -0 weightfs ls "$STEP" -o like=src/base
    assert_lacks "$output" assumes
    for setting in 'num_query_groups: 4' 'layernorm_zero_centered_gamma: True' 'rotary_percent: 0.5' \
        'rotary_interleaved: true' 'moe_mlp_glu_interleave_size: 32' 'attention_output_gate: true' \
        'multi_latent_attention: true' 'share_embeddings_and_output_weights: true' 'num_layers: 3' \
        'gated_linear_unit: false' 'normalization: LayerNorm' 'position_embedding_type: "none"' \
        'activation_func: {_target_: torch.nn.functional.gelu}' 'rope_scaling: true'; do
        printf 'model:\r\n  transformer:\r\n    %s\r\n' "$setting" >"$STEP/run_config.yaml"
        refuses "$STEP" "${setting%%:*}"
    done
    echo 'model: [' >"$STEP/run_config.yaml"
    refuses "$STEP" 'run_config.yaml: is not YAML'
    printf '[%.0s' {1..1000} >"$STEP/run_config.yaml"
    refuses "$STEP" 'nested deeper than the limit'
}

@test "with no settings, what is assumed is said once, and a stack must still be used up" {
    copy_fixture like/megatron-llama
    rm "$STEP/common.pt"
    cp -R "$STEP" src/run/iter_0000002
    run -0 weightfs ls src/run --summary -o like=src/base
    assert_equal "$(grep -c assumes <<<"$output")" 1
    tensors_tool edit src/base/model.safetensors "[t.pop(n) for n in list(t) if '.layers.1.' in n]"
    refuses "$STEP" 'part of decoder.layers.' 'more layers'
}

@test "a file of settings that a seal lists is not taken for none when it is lost" {
    copy_fixture like/megatron-llama
    weightfs seal src/run
    rm "$STEP/common.pt"
    for trust in cache=none manifest=src/run/weightfs.seal; do
        run -1 weightfs export src/run out -o "like=src/base,$trust"
        assert_contains "$output" 'common.pt: is missing'
        assert_lacks "$output" assumes
    done
    small_model
    small_run run 1
    cp src/base/config.json run
    weightfs seal run
    rm run/config.json
    run -1 weightfs cat run params/model.norm.weight.f32 -o like=src/base
    assert_contains "$output" 'config.json: is missing'
}

@test "a missing, left-over or misshapen tensor is named, with the likely cause" {
    small_model
    small_run run 1 'net.score.weight f32 [1,2] 1'
    refuses run 'no place for net.score.weight' exclude=
    weightfs ls run -o 'like=src/base,exclude=*score*'
    small_run run 1 'ema.model.norm.weight f32 [2] 1'
    refuses run ema.model.norm.weight select=
    small_run run 1 'optimizer.model.norm.weight f32 [2] 1' 'step i64 [] 7'
    weightfs ls run -o like=src/base
    small_model 'model.extra.weight f32 [1] 9'
    refuses run 'lacks model.extra.weight'
    small_run run 1 'net.model.extra.weight f32 [2] 1'
    refuses run 'f32 [2] for' 'f32 [1]'
    small_run run 1 'net.model.extra.weight i8 [1] 1'
    refuses run 'i8 [1] for'
}

@test "a run's own config.json is compared, and MODEL must have one" {
    small_model
    small_run run 1
    echo '{"model_type": "llama", "rope_scaling": {"type": "yarn", "factor": 4}}' >run/config.json
    refuses run "rope scaling factor is 4 where MODEL's is 1"
    echo '{"model_type": "gemma"}' >run/config.json
    refuses run '"gemma"' '"llama"'
    edit_json src/base/config.json '. + {n_head: 4, sliding_window: 9, kinds: ["a", 1], vision_config: {act: "gelu"}}'
    for change in .n_head=8 .sliding_window=null '.kinds=["a"]' '.vision_config.act="relu"' .text_config.n_head=2; do
        jq "$change" src/base/config.json >run/config.json
        key=${change%=*}
        refuses run "its ${key##*.} is"
    done
    jq -c '. + {dtype: "float32", use_cache: false, n_head: 4.0, new: 1}' src/base/config.json >run/config.json
    weightfs ls run -o like=src/base
    run -3 weightfs ls run -o like=src/base/model.safetensors
    assert_contains "$output" 'name its folder'
    rm src/base/config.json
    refuses run "MODEL's config.json is missing"
}

@test "a stored copy of a tied tensor is dropped only if it is equal" {
    small_model
    small_run run 1 'net.lm_head.weight f32 [2,2] 1'
    weightfs cat run safetensors/model.safetensors -o like=src/base >/dev/null
    small_run run 1 'net.lm_head.weight f32 [2,2] 1 1 1 2'
    mount_fs run mnt -o like=src/base
    assert_open_eio mnt/safetensors/model.safetensors
    assert_problem mnt net.lm_head.weight differs tie_word_embeddings
    edit_json src/base/config.json '.tie_word_embeddings = false'
    refuses run 'no place for net.lm_head.weight'
}

@test "a tied MODEL that stores its output layer gets the run's embedding, and no stale buffer" {
    small_model 'lm_head.weight f16 [2,2] 9' 'model.rotary_emb.inv_freq f32 [1] 9'
    small_run run 1
    refuses run 'lacks lm_head.weight'
    edit_json src/base/config.json '.tie_word_embeddings = true'
    mount_fs run mnt -o like=src/base
    assert_equal "$(entries mnt/f32)" "$(echo {lm_head,model.embed_tokens,model.norm}.weight.f32)"
    assert_equal "$(floats mnt/f32/lm_head.weight.f32)" '1 1 1 1'
}

@test "a routing bias that is not zero is refused" {
    copy_fixture like/titan-qwen3_moe
    refuses src/biased layers.1.moe.expert_bias 'routing bias'
}

@test "the names that transformers changes as it loads are found" {
    views_tool write src/base/model.safetensors 'language_model.model.norm.weight f32 [1] 9' \
        'language_model.lm_head.weight f32 [1,1] 9' 'vision_tower.vision_model.post.bias f32 [1] 9'
    echo '{"model_type": "llava"}' >src/base/config.json
    views_tool write run/model.safetensors 'model.language_model.norm.weight f32 [1] 1' \
        'lm_head.weight f32 [1,1] 2' 'model.vision_tower.post.bias f32 [1] 3'
    mount_fs run mnt -o like=src/base
    cat mnt/params/* >all
    assert_equal "$(floats all)" '2 1 3'
}

@test "a GGUF is translated, and its keys and architecture are compared" {
    views_tool write src/base/model.safetensors 'model.layers.0.self_attn.q_proj.weight f16 [8,1] 9'
    echo '{"model_type": "mistral", "num_attention_heads": 2}' >src/base/config.json
    tensors_tool gguf run/model.gguf general.architecture=llama llama.attention.head_count=2 \
        'blk.0.attn_q.weight:[8,1]'
    for options in like=src/base like=src/base,names=hf; do
        weightfs cat run f32/model.layers.0.self_attn.q_proj.weight.f32 -o "$options" >q
        assert_equal "$(floats q)" '0 2 1 3 4 6 5 7'
    done
    edit_json src/base/config.json '.num_attention_heads = 4'
    refuses run 'llama.attention.head_count is 2'
    edit_json src/base/config.json '.model_type = "qwen2"'
    refuses run '"llama" as a MODEL of "qwen2"'
}

@test "on a live run each step follows MODEL, a misfit fails alone, and the average follows too" {
    small_model
    echo '{}' >src/base/tokenizer.json
    small_run run/step-1 1
    small_run run/step-2 2
    mount_fs run mnt -o 'like=src/base,average=step-?,dtype=f32'
    small_run new 6
    mv new run/step-3
    wait_until test -e mnt/checkpoints/step-3
    assert_equal "$(floats mnt/checkpoints/step-3/params/model.embed_tokens.weight.f32)" '6 6 6 6'
    assert_equal "$(floats mnt/average/params/model.norm.weight.f32)" '3 3'
    assert_equal "$(entries mnt/average/safetensors)" 'config.json model.safetensors tokenizer.json'
    assert_equal "$(jq -r .dtype mnt/average/safetensors/config.json)" float32

    views_tool write new/model.safetensors 'other f32 [1] 1'
    mv new run/other
    wait_until test -e mnt/checkpoints/other
    for file in index.json params/model.norm.weight.f32 safetensors/model.safetensors; do
        assert_open_eio "mnt/checkpoints/other/$file"
    done
    assert_problem mnt other 'does not fit'
    cat mnt/checkpoints/step-1/safetensors/model.safetensors >/dev/null
}

@test "an adapter is merged into the result" {
    copy_fixture adapters/patterns
    cp -R src/base run
    rm run/config.json
    tensors_tool edit run/model.safetensors "for n in list(t): t['app.' + n] = t.pop(n)"
    mount_fs run mnt -o like=src/base,lora=src/adapter
    assert_close mnt/merged adapters/patterns
    cmp mnt/merged/safetensors/config.json src/base/config.json
}

@test "a quantised run is made like MODEL under dequantized/" {
    copy_fixture quantised/fp8 run
    weightfs extract run plain dequantized/safetensors
    mount_fs run mnt -o like=plain/dequantized/safetensors,dtype=f32
    assert_close mnt/dequantized quantised/fp8
    compgen -G 'mnt/params/*scale*'
}

@test "one layer of a stack needs no other layer's chunk, and MODEL's weights are not read" {
    copy_fixture like/megatron-llama
    layer=params/model.layers.N.self_attn.q_proj.weight.f32
    weightfs cat "$STEP" "${layer/N/0}" -o like=src/base >first
    weightfs cat "$STEP" "${layer/N/1}" -o like=src/base >second
    read -r file at < <(python3 -c 'import sys
row = open("second", "rb").read(32)
print(*max(((path, open(path, "rb").read().find(row)) for path in sys.argv[1:]), key=lambda x: x[1]))' \
        "$STEP"/*.distcp)
    flip_byte "$file" "$at"
    (cd src/base && sha256sum model.safetensors >SHA256SUMS)
    flip_byte src/base/model.safetensors $(($(stat -c %s src/base/model.safetensors) - 1))
    mount_fs "$STEP" mnt -o like=src/base
    cmp "mnt/${layer/N/0}" first
    assert_open_eio "mnt/${layer/N/1}"
}
