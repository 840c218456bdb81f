#!/usr/bin/env bats
# weightfs ls.

load ../helpers
load ../views

setup() {
    common_setup
    copy_example
}

@test "ls gives an aligned table of type, shape and size, with totals" {
    run -0 weightfs ls src
    grep -E 'embed\.weight +f32 +\[?16\W+4\]? +256 B' <<<"$output"
    grep -E 'layer\.0\.weight +f16 +\[?4\W+4\]? +32 B' <<<"$output"
    assert_contains "${lines[-1]}" '4 tensors' '432 B'
    assert_equal "$(grep ' B$' <<<"$output" | grep -v tensors | awk '{ print length }' | uniq | wc -l)" 1
}

@test "ls puts numbers in their natural order, and writes large sizes for people" {
    python3 - <<'END'
import json, struct
table, end = {}, 0
for name, size in [("h.10.w", 3 << 30), ("h.2.w", 5 << 20), ("h.1.w", 1)]:
    table[name] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
    end += size
header = json.dumps(table).encode()
with open("big.safetensors", "wb") as file:
    file.write(struct.pack("<Q", len(header)) + header)
    file.truncate(8 + len(header) + end)
END
    run -0 weightfs ls big.safetensors
    assert_equal "$(grep -o 'h\.[0-9]*\.w' <<<"$output" | xargs)" 'h.1.w h.2.w h.10.w'
    grep -E 'h\.10\.w.* 3\.[0-9]+ Gi?B' <<<"$output"
    grep -E 'h\.2\.w.* 5\.[0-9]+ Mi?B' <<<"$output"
}

@test "ls --json holds the records of index.json" {
    assert_equal "$(weightfs ls src --json | jq -c '.tensors | map(del(.checkpoint))')" \
        "$(weightfs cat src index.json | jq -c '.tensors | sort_by(.name)')"
    assert_contains "$(weightfs ls src --json)" head.weight
}

@test "ls names each checkpoint, and a bad file beside them" {
    mkdir -p many/first many/second
    cp src/model.safetensors many/first
    cp src/model.safetensors many/second
    head -c 20 src/model.safetensors >many/cut.safetensors
    run -0 weightfs ls many
    assert_contains "$output" first second cut.safetensors
    assert_equal "$(grep -c embed.weight <<<"$output")" 2
}

@test "ls honours select= and exclude=" {
    run -0 weightfs ls src -o select=layer.0.,exclude='*bias'
    assert_contains "$output" weight '1 tensor'
    assert_lacks "$output" layer
}

@test "a glob narrows the table, the totals and the JSON" {
    run -0 weightfs ls src '*.weight'
    assert_lacks "$output" bias
    assert_equal "${lines[-1]}" '3 tensors, 144 elements, 416 B'
    assert_json "$(weightfs ls src 'layer.*' --json)" '[.checkpoints[0].bytes, .tensors[].name]' \
        '[48, "layer.0.bias", "layer.0.weight"]'
}

@test "--summary gives a line for each checkpoint, in natural order" {
    for step in 100 20 3; do
        views_tool write run/step_$step/model.safetensors "w f16 [$step] 1" 'b f32 [1] 1'
    done
    run -0 weightfs ls run --summary
    assert_equal "$(tr -s ' ' <<<"$output")" 'CHECKPOINT FORMAT TENSORS ELEMENTS SIZE TYPES
step_3 safetensors 2 4 10 B f16 f32
step_20 safetensors 2 21 44 B f16 f32
step_100 safetensors 2 101 204 B f16 f32
in all: 6 tensors, 126 elements, 258 B'
    assert_json "$(weightfs ls run --summary --json)" '[has("tensors"), .checkpoints[].elements]' \
        '[false, 4, 21, 101]'
}

@test "SOURCE::NAME chooses one checkpoint, unless a path has that name" {
    views_tool write run/a/model.safetensors 'first f32 [1] 1'
    views_tool write run/b/model.safetensors 'second f32 [1] 1'
    assert_json "$(weightfs ls run::b --json)" '[.tensors[].name]' '["second"]'
    run -2 weightfs ls run::c
    run -2 weightfs ls run::merged
    assert_contains "$output" lora=
    cp -R run/a run::b
    assert_json "$(weightfs ls run::b --json)" '[.tensors[].name]' '["first"]'
}

@test "tables count constants and random state, and show them for a glob" {
    views_tool write run/step/model.safetensors 'w f32 [1] 1' 'rng_state.0 i64 [2] 1'
    views_tool write run/step/rng_state.safetensors 'cpu i8 [9] 1'
    for command in ls stats; do
        run -0 weightfs $command run
        assert_lacks "$output" rng_state
        assert_contains "$output" 'not shown: 2' '3 tensors'
        assert_contains "$(weightfs $command run '*')" rng_state.0 cpu
        assert_json "$(weightfs $command run --json)" '.tensors | length' 3
        assert_lacks "$(weightfs $command run --summary)" rng_state
    done
    assert_contains "$(weightfs ls "$FIXTURES/onnx-kinds/graphs.onnx")" 'not shown'
}
