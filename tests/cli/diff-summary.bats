#!/usr/bin/env bats
# weightfs diff: the summary, the gate, the files beside the weights, advice, and runs.

load ../helpers
load ../views
load ../derive/derive

# model FOLDER LAYERS Q-VALUE [SPEC...]: all is 2 but q_proj.
model() {
    local specs=('model.embed_tokens.weight f32 [1024,2] 2') i
    for ((i = 0; i < $2; i++)); do
        specs+=("model.layers.$i.self_attn."{"q_proj.weight f32 [1024] $3",'k_proj.weight f32 [3072] 2'})
    done
    views_tool write "$1/model.safetensors" "${specs[@]}" "${@:4}"
}

@test "--summary groups by kind and by layer, on one screen" {
    model a 126 3 'model.layers.70.mlp.experts.5.up.weight f32 [1] 1000'
    model b 126 2 'model.layers.70.mlp.experts.5.up.weight f32 [1] 0'
    run -1 --separate-stderr weightfs diff a b --summary
    ((${#lines[@]} <= 24))
    assert_contains "$(tr -s ' ' <<<"$output")" 'model.layers.*.self_attn.q_proj 126 of 126 0.5' \
        'model.layers.*.self_attn.k_proj 0 of 126 0' 'model.layers.*.mlp.experts.*.up 1 of 1' \
        'model.layers.0-10 11 of 22 0.25' 'most in 70' '254 tensors'
    run -1 --separate-stderr weightfs diff a b --summary --json
    assert_json "$output" '[(.layers | length), .layers[4], has("tensors")]' \
        '[127, {"name": "model.layers.3", "tensor_count": 2, "differing": 1, "rel_l2": 0.25}, false]'
}

@test "a number inside a module's name counts no layer" {
    views_tool write a/model.safetensors {h.{0,1}.ln_{1,2}.weight,params/layers_{0,1}/dense/kernel}' f32 [1] 1'
    run -0 weightfs diff a a --summary --json
    assert_json "$output" '[[.kinds[].name], [.layers[].name]]' \
        '[["h.*.ln_1", "h.*.ln_2", "params/layers_*/dense"], ["h.0", "h.1", "params/layers_0", "params/layers_1"]]'
}

@test "--max-rel-l2 passes what is within it, whatever its type, and never a NaN" {
    views_tool write a/model.safetensors 'w f16 [2] 4 1' 'same f16 [1] 3'
    views_tool write b/model.safetensors 'w f32 [2] 4 0' 'same f32 [1] 3'
    run -0 weightfs diff a b --max-rel-l2 0.25
    assert_contains "$output" '2 equal; rel_l2 0.2 in all'
    run -1 --separate-stderr weightfs diff a b --max-rel-l2 0.249 --json
    assert_json "$output" '[.counts.equal, .tensors[].name, has("error")]' '[1, "w", false]'
    run -0 weightfs diff a b same --max-rel-l2 0
    views_tool write a/model.safetensors 'w f32 [2] 4 nan' 'same f16 [1] 3'
    run -1 weightfs diff a b --max-rel-l2 1e9
    views_tool write a/model.safetensors 'w f32 [1,2] 4 0' 'same f16 [1] 3'
    run -1 weightfs diff a b --max-rel-l2 1e9
}

@test "keys of config.json and tokenizer files that differ are named, and change no status" {
    model a 1 2
    model b 1 2
    echo '{"same": [1], "rope": {"theta": 1e4, "kind": "a"}, "gone": null}' >a/config.json
    echo '{"rope": {"kind": "a", "theta": 5e5}, "same": [1.0], "new": "\u001b"}' >b/config.json
    echo 1 | tee a/tokenizer.json {a,b}/merges.txt a/chat_template.jinja a/notes.txt >b/vocab.json
    echo 2 >b/tokenizer.json
    run -0 --separate-stderr weightfs diff a b
    assert_equal "$output" 'config.json: rope.theta is 10000 in A, 500000 in B
config.json: gone is null in A, absent in B
config.json: new is absent in A, "\u001b" in B
files that differ: tokenizer.json
files only in A: chat_template.jinja
files only in B: vocab.json
3 tensors: 3 equal'
    run -0 weightfs diff a b --json
    assert_json "$output" '[.same, .config[:2], (.files | length)]' \
        '[true, [{"key": "rope.theta", "a": 10000, "b": 500000}, {"key": "gone", "a": null}], 3]'
}

@test "the advice is the option that matches most names, or none" {
    tensors_tool gguf a/model.gguf general.architecture=llama llama.attention.head_count=1 \
        'output_norm.weight:[4]' 'token_embd.weight:[8,4]' 'blk.0.attn_norm.weight:[4]'
    views_tool write b/model.safetensors model.{norm,layers.0.input_layernorm}'.weight f32 [4] 1' \
        'model.embed_tokens.weight f32 [8,4] 1'
    run -1 weightfs diff a b
    assert_contains "$output" 'would match with -o names=hf'
    assert_lacks "$output" rename=

    views_tool write c/model.safetensors 'x.weight f32 [4] 1' 'y f32 [5] 1' 'z f32 [6] 1'
    run -1 weightfs diff c b
    assert_lacks "$output" ' -o '

    echo '{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 4, "vocab_size": 8,
        "num_attention_heads": 1, "intermediate_size": 4}' >b/config.json
    views_tool write c/model.safetensors {norm,layers.0.attention_norm}'.weight f32 [4] 1' \
        'tok_embeddings.weight f32 [8,4] 1' 'layers.0.attention.wo.weight f32 [4,4] 1'
    run -1 weightfs diff c b
    assert_contains "$output" 'would match with -o like=b'
}

make_run() {
    model run/step_8 2 2
    model run/step_9 2 3 'optimizer_states.0.state.0.exp_avg f32 [1] 1'
    model run/step_10 2 3 'extra f32 [1] 1' 'optimizer_states.0.state.0.exp_avg f32 [1] 9'
    model run/step_11 2 nan
    model run/best 2 7
    views_tool write run/step_9/optimizer.safetensors 'exp_avg f32 [1] 1'
}

@test "diff RUN gives each layer's move from each step to the next" {
    make_run
    run -0 --separate-stderr weightfs diff run
    assert_equal "$(head -n 5 <<<"$output" | tr -s ' ')" 'LAYER step_9 step_10 step_11
model.embed_tokens 0 0 0
model.layers.0 0.25 0 inf
model.layers.1 0.25 0 inf
in all 0.224 0 inf'
    # shellcheck disable=SC2154 # run sets it
    assert_contains "$stderr" 'such as best, are left out' 'step_10: 1 of its tensors'
    run -0 --separate-stderr weightfs diff run --json
    assert_json "$output" '[.steps[0], .layers[1]]' \
        '["step_8", {"name": "model.layers.0", "rel_l2": [0.25, 0, null]}]'
    views_tool write stacked/iter_1/model.safetensors 'decoder.layers.mlp.weight f32 [2,2] 1'
    cp -R stacked/iter_{1,2}
    run -0 weightfs diff stacked
    assert_contains "$output" 'like=MODEL shows each'
    run -2 weightfs diff run/best
    run -2 weightfs diff run --summary
    (cd run/step_9 && sha256sum model.safetensors >SHA256SUMS && flip_byte model.safetensors 5000)
    run -1 weightfs diff run
}

@test "a step whose header cannot be read is named, and fails the command" {
    for step in 1 2 3 4; do
        views_tool write "run/step_$step/model.safetensors" "w f32 [1] $step"
    done
    # No step, so it fails nothing.
    echo other >run/rust_model.ot
    run -0 weightfs stats run --check
    truncate -s 30 run/step_2/model.safetensors

    run -1 --separate-stderr weightfs diff run
    assert_contains "$(tr -s ' ' <<<"$output")" 'LAYER step_2 step_3 step_4' 'w - - 0.333' \
        'could not be read whole: step_2'
    assert_lacks "$stderr" 'no match'
    run -1 --separate-stderr weightfs diff run --json
    assert_json "$output" '[.steps[1], .unread, .rel_l2[:2], (.error | contains("step_2"))]' \
        '["step_2", ["step_2"], [null, null], true]'

    run -1 --separate-stderr weightfs stats run --check
    assert_lacks "$output" 'all values are finite'
    run -1 --separate-stderr weightfs stats run --summary --json
    assert_json "$output" '.error | contains("step_2")' true
    run -1 weightfs diff run run
    run -1 weightfs extract run out
    assert_equal "$(ls out/checkpoints)" $'step_1\nstep_3\nstep_4'
    run -0 --separate-stderr weightfs ls run --summary
    assert_contains "$(tr -s ' ' <<<"$output")" 'step_2 cannot be read'
}

@test "--png draws them, with labels" {
    make_run
    run -2 weightfs diff run --png run/moves.png
    run -2 weightfs diff run::step_8 run::step_9 --png moves.png
    run -6 weightfs diff run --png absent/moves.png
    weightfs diff run --png moves.png
    # Whole cells of the largest move and of NaN, and ink to the left of the first cell.
    views_tool pixels moves.png | python3 -c '
import collections, json, sys
picture = json.load(sys.stdin)
pixels = [tuple(pixel) for row in picture["rows"] for pixel in row]
counts = collections.Counter(pixels)
assert counts[0, 230, 0] > 2 * 64 * 20 and sum(n for c, n in counts.items() if c[0] > 250 > c[1] > 220) > 2 * 64 * 20
assert (0, 0, 0) in pixels[60 * picture["width"] :][:200]'
}

@test "NaNs and 64-bit integers among many values leave the figures exact" {
    views_tool write a/model.safetensors 'w f32 [4100] 1 nan 3 inf' \
        'i i64 [2049] 9223372036854775807 -9223372036854775807 5'
    views_tool write b/model.safetensors 'w f32 [4100] 1 nan 2 -inf' \
        'i i64 [2049] 9223372036854775806 -9223372036854775807 5'
    run -0 weightfs stats a --json
    assert_contains "$output" '"min": -9223372036854775807, "max": 9223372036854775807'
    assert_json "$output" '[.tensors[] | select(.name == "w") | .nan, .inf, .min, .max, .mean]' \
        '[1025, 1025, 1, 3, 2]'
    assert_json "$output" '.tensors[] | select(.name == "i") | .mean * 2049 | round' 3415
    run -1 weightfs diff a b --json
    assert_json "$output" '[.tensors[] | .differing, .nonfinite, .max_abs]' '[683, 0, 1, 2050, 1025, 1]'
}
