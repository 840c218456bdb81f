#!/usr/bin/env bats
# What all commands share: SOURCE::NAME, options that would change nothing, and --json on failure.

load ../helpers
load ../views
load ../derive/derive

make_run() {
    for step in 1 2 6; do
        views_tool write "run/step_$step/model.safetensors" "w f32 [2] $step"
        touch -d "2024-01-0$step" "run/step_$step"/*
    done
}

@test "cat and extract take SOURCE::NAME, and every command ::latest" {
    make_run
    assert_equal "$(weightfs cat run::step_2 params/w.f32 | floats -)" '2 2'
    assert_equal "$(weightfs cat run::latest params/w.f32 | floats -)" '6 6'
    assert_equal "$(weightfs cat run::average params/w.f32 -o 'average=*' | floats -)" '3 3'
    weightfs extract run::latest out
    weightfs extract run::step_1 out 'npy/*'
    weightfs extract run out 'latest/f32/*'
    assert_equal "$(find out -type f | sort | xargs)" 'out/latest/f32/w.f32 out/npy/w.npy out/params/w.f32'
    assert_equal "$(floats out/params/w.f32)" '6 6'
    assert_equal "$(weightfs show run::latest w)" '6 6'
    assert_equal "$(weightfs ls run::latest --json | jq -r '.checkpoints[].name')" step_6
    assert_equal "$(weightfs stats run::latest --json | jq '.tensors[].max')" 6
    weightfs diff run::latest run::step_6
    run -2 weightfs cat run::step_3 index.json
    assert_contains "$output" 'run: has no "step_3"'
}

@test "lora= or average= with paths that it does not change is wrong usage" {
    copy_fixture adapters/plain
    run -2 weightfs extract src/base out safetensors -o lora=src/adapter
    assert_contains "$output" 'not changed by lora=' '"merged/safetensors'
    run -2 weightfs extract src/base out -o lora=src/adapter
    assert_contains "$output" '"merged/params'
    run -2 weightfs cat src/base index.json -o lora=src/adapter
    [ ! -e out ]
    weightfs extract src/base::merged out safetensors -o lora=src/adapter
    weightfs extract src/base out merged/safetensors files -o lora=src/adapter
    diff -r out/safetensors out/merged/safetensors
    mv src/adapter 12:30
    weightfs diff src/base::merged out/safetensors -o lora=12:30

    make_run
    run -2 weightfs cat run checkpoints/step_1/params/w.f32 -o 'average=*'
    assert_contains "$output" '"average/params/w.f32"'
    run -2 weightfs ls run::step_1 -o 'average=*'
    views_tool write run/model.safetensors 'w f32 [2] 9'
    assert_equal "$(weightfs show run w -o 'average=step_*')" '3 3'
}

@test "so is dtype= with only the codes of a quantised model" {
    copy_fixture quantised/gptq
    run -2 weightfs extract src out safetensors -o dtype=bf16
    assert_contains "$output" '"dequantized/safetensors'
}

@test "so are last=, decay= and shard= with nothing to act on" {
    make_run
    for option in last=2 decay=0.5 shard=1G; do
        run -2 weightfs ls run -o "$option"
        assert_contains "$output" "${option%=*}="
    done
    run -2 weightfs cat run latest/params/w.f32 -o shard=1G
    run -2 weightfs run mnt -o shard=1G,views=params
    weightfs cat run latest/safetensors/model.safetensors -o shard=1G >/dev/null
}

@test "with --json, a failure is one document with its cause" {
    make_run
    while read -r wanted cause words; do
        # shellcheck disable=SC2086 # the words are a command line
        run "-$wanted" --separate-stderr weightfs $words --json
        assert_contains "$(jq -rs 'if length == 1 then .[0].error else "" end' <<<"$output")" "$cause"
    done <<'END'
3 absent ls absent
3 absent verify absent
2 --wrong stats run --wrong
2 usage show run
2 nothing show run::step_1 nothing
2 step_3 diff run::step_3 run::step_1
2 lora= diff run::step_1 run::step_2 -o lora=run
END
    (cd run/step_1 && sha256sum model.safetensors >SHA256SUMS && flip_byte model.safetensors $(($(stat -c %s model.safetensors) - 1)))
    run -1 --separate-stderr weightfs show run::step_1 w --json
    assert_contains "$(jq -r .error <<<"$output")" step_1/model.safetensors
}

@test "a command that other tools have is told the way" {
    run -2 weightfs merge base adapter
    assert_contains "$output" 'export BASE DEST -o lora=ADAPTER'
    run -2 weightfs average a b
    assert_contains "$output" "-o 'average="
    make_run
    echo '{}' >run/config.json
    run -2 weightfs cat run config.json
    assert_contains "$output" '"files/config.json"'
    views_tool write hub/models--owner--repo/snapshots/abc/model.safetensors 'w f32 [1] 1'
    mkdir hub/models--owner--repo/{refs,blobs} && printf abc >hub/models--owner--repo/refs/main
    run -2 weightfs ls hub::owner/repo
    assert_contains "$output" 'hub::models--owner--repo?'
}

@test "and a quantised model that cannot be decoded is not exported as if it had been" {
    copy_fixture quantised/gptq
    edit_json src/config.json '.quantization_config.quant_method = "unheard-of"'
    run -3 weightfs export src out -o dtype=bf16
    assert_contains "$output" unheard-of
    run -3 weightfs extract src out safetensors -o dtype=bf16
    run -3 weightfs ls src::dequantized
    [ ! -e out ]
}
