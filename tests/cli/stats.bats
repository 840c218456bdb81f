#!/usr/bin/env bats
# weightfs stats.

load ../helpers
load ../formats
load ../views

# figures SOURCE [ARG...]: [nan, inf, min, max, mean, rms] of each tensor, by name.
figures() {
    weightfs stats "$@" --json >stats.json
    jq -c '.tensors | map({(.name): [.nan, .inf, .min, .max, .mean, .rms]}) | add' stats.json
}

@test "NaNs and infinities are counted, and the rest is of the finite values" {
    views_tool write src/model.safetensors 'a f32 [2,3] -1 7 nan inf -inf nan' 'b f16 [16] 1 7' \
        'none f32 [1] nan' 'empty f32 [0]' 'scalar i8 [] -3' 'z c64 [2] 3 4 nan inf'
    assert_json "$(figures src)" . '{
        "a": [2, 2, -1, 7, 3, 5], "b": [0, 0, 1, 7, 4, 5], "none": [1, 0, null, null, null, null],
        "empty": [0, 0, null, null, null, null], "scalar": [0, 0, -3, -3, -3, 3],
        "z": [1, 0, 5, 5, 5, 5]}'
}

@test "the table is in natural order, and its last line names the first layer with a NaN" {
    views_tool write src/model.safetensors 'layer.10 f32 [1] nan' 'layer.9 f16 [2] inf 2' \
        'layer.1 f32 [1] 0.5'
    run -0 --separate-stderr weightfs stats src
    assert_equal "$(xargs <<<"${lines[0]}")" 'NAME TYPE SHAPE NAN INF MIN MAX MEAN RMS'
    assert_equal "$(xargs <<<"${lines[2]}")" 'layer.9 f16 [2] 0 1 2 2 2 2'
    assert_equal "${#lines[0]}" "${#lines[3]}"
    assert_equal "${lines[4]}" '3 tensors; NaN or infinity in 2, first in layer.9'
}

@test "extreme values neither overflow nor lose digits" {
    views_tool write src/model.safetensors 'huge f64 [16] 1.5e308' 'tiny f64 [16] 1e-200' \
        'id u64 [2] 18446744073709551615 18446744073709551614'
    assert_json "$(figures src)" '[.huge[4:][] / 1.5e308, .tiny[4:][] / 1e-200 | . * 1e12 | round]' \
        '[1e12, 1e12, 1e12, 1e12]'
    assert_contains "$(<stats.json)" '"min": 18446744073709551614, "max": 18446744073709551615'
}

@test "a tensor that is shared between threads gives the same figures on one" {
    views_tool write src/model.safetensors 'w f16 [3000,7000] 1 7 nan'
    assert_json "$(figures src)" .w '[7000000, 0, 1, 7, 4, 5]'
    weightfs stats "$FIXTURES/views-gguf" --json >all.json
    taskset -c "$(taskset -cp $$ | grep -o '[0-9]*$')" \
        weightfs stats "$FIXTURES/views-gguf" --json | cmp - all.json
}

@test "quantised tensors count by their decoded values" {
    extremes=$(weightfs cat "$FIXTURES/views-q4f16_1" f32/proj.weight.f32 | od -An -v -f -w4 |
        sort -g | sed -n '1p;$p' | xargs printf '%.4f ')
    assert_equal "$(figures "$FIXTURES/views-q4f16_1" | jq '."proj.weight"[2, 3]' |
        xargs printf '%.4f ')" "$extremes"
}

@test "a glob chooses tensors, by name or by checkpoint and name" {
    assert_json "$(figures "$FIXTURES/views-pickle" '[eh]*.weight')" keys \
        '["embed.weight", "head.weight"]'
    run -0 --separate-stderr weightfs stats "$FIXTURES/average" 'step_2*/steps'
    assert_equal "$(xargs <<<"${lines[1]}")" 'step_2000/steps i64 [] 0 0 2000 2000 2000 2000'
    assert_equal "${#lines[@]}" 3
    run -2 weightfs stats "$FIXTURES/average" 'nothing*'
    assert_contains "$output" 'no tensor matches "nothing*"'
}

@test "one tensor on a terminal gets a histogram" {
    need_program script
    views_tool write src/model.safetensors 'w f32 [8] 0 0 0 0 10.5 10.5 20 nan' 'i i8 [3] 1 3 3'
    run -0 script -qec 'weightfs stats src w' /dev/null
    bars=$(tr -d '\r' <<<"$output" | awk '$4 ~ /^[|]#/ { print $1, $3, length($4), $5 }')
    assert_equal "$(xargs <<<"$bars")" '0 1 41 4 10 11 21 2 19 20 11 1'
    run -0 script -qec 'weightfs stats src i' /dev/null
    assert_equal "$(grep -c '|' <<<"$output")" 3
    run -0 weightfs stats src w
    assert_lacks "$output" '#'
}

@test "a damaged shard costs only its tensors, and the exit status" {
    copy_fixture tvm
    flip_byte src/params_shard_0.bin 0
    run -1 --separate-stderr weightfs stats src --json
    assert_json "$output" '[.tensors[] | has("error") == has("mean")] | unique' '[false]'
    assert_json "$output" '[.tensors[] | has("error")] | unique' '[false, true]'
    run -1 weightfs stats src
    assert_contains "$output" params_shard_0.bin 'not read'
    assert_lacks "$output" 'all values are finite'
}

@test "a name cannot put an escape sequence on the terminal" {
    views_tool write src/model.safetensors $'\e[2Jw f32 [1] nan'
    run -0 weightfs stats src
    assert_contains "$output" '\x1b[2Jw'
    assert_lacks "$output" $'\e'
}

@test "--check lists only what is not finite, and then ends with 1" {
    views_tool write src/model.safetensors 'sound f32 [1] 1' 'bad f16 [2] 1 inf'
    run -1 --separate-stderr weightfs stats src --check
    assert_equal "$(xargs <<<"${lines[1]}")" 'bad f16 [2] 0 1 1 1 1 1'
    assert_lacks "$output" sound
    run -1 --separate-stderr weightfs stats src --check --json
    assert_json "$output" '[.tensors[].name]' '["bad"]'
    run -0 --separate-stderr weightfs stats src 's*' --check
    assert_equal "$output" '1 tensor; all values are finite'
    assert_json "$(weightfs stats src 's*' --check --json)" . '{"tensors": []}'
}

@test "--summary shows which step went bad, however long the run" {
    views_tool write run/step_1/model.safetensors 'a f32 [2] 1 7' 'count i64 [] 1000'
    mkdir run/step_{2..99}
    tee run/step_{2..99}/model.safetensors <run/step_1/model.safetensors >/dev/null
    views_tool write run/step_100/model.safetensors 'a f32 [2] nan 2' 'b f32 [1] inf'
    run -0 --separate-stderr weightfs stats run --summary
    assert_equal "$(awk 'NR > 1 && NR < 102 { print $1 }' <<<"$output")" "$(seq -f step_%g 100)"
    assert_equal "$(xargs <<<"${lines[99]} ${lines[100]}")" \
        'step_99 2 0 0 1 7 4 5 - step_100 2 1 1 2 2 2 2 a'
    run -1 --separate-stderr weightfs stats run --summary --check --json
    assert_json "$output" '.checkpoints[-1] | [.name, .nonfinite_tensors, .first_nonfinite]' \
        '["step_100", 2, "a"]'
}

@test "a run is held a few steps at a time" {
    ! sanitized || skip 'a sanitizer keeps what is freed'
    # A step takes 8 MiB once it is parsed, so all of them would take 192.
    mkdir -p run/step_{1..24}
    forge 'onnx("run/step_1/model.onnx", w=(1, [2], field(9, bytes(8))))
open("run/step_1/model.onnx", "ab").write(field(6, b"a" * (8 << 20)))'
    for step in {2..24}; do
        ln run/step_1/model.onnx "run/step_$step"
    done
    peak_kib=$(python3 -c 'import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=open("report", "w"), check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)' "$WEIGHTFS" stats run)
    assert_contains "$(<report)" '24 tensors; all values are finite'
    echo "$peak_kib KiB"
    ((peak_kib < 160 * 1024))
}
