#!/usr/bin/env bats
# weightfs diff.

load ../helpers
load ../views

# compare STATUS [ARG...]: runs diff on a/ and b/, and leaves its JSON in $output.
compare() {
    run "-$1" --separate-stderr weightfs diff a b --json "${@:2}"
}

write_a() {
    views_tool write a/model.safetensors "$@"
}

write_b() {
    views_tool write b/model.safetensors "$@"
}

@test "format and sharding make no difference" {
    for fixture in safetensors-sharded torch-sharded tvm-types; do
        mkdir -p b
        weightfs cat "$FIXTURES/$fixture" safetensors/model.safetensors >b/model.safetensors
        run -0 --separate-stderr weightfs diff "$FIXTURES/$fixture" b
        [[ ${lines[-1]} =~ ^([0-9]+)\ tensors:\ ([0-9]+)\ equal$ ]]
        assert_equal "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}"
    done
}

@test "each kind of difference is told apart" {
    write_a 'same f32 [1] 1' 'gone f32 [3] 1' 'shape f32 [2,3] 1' 'type f32 [2] 1 2' 'v f32 [3] 1 5 3'
    write_b 'same f32 [1] 1' 'new i8 [1] 1' 'shape f32 [3,2] 1' 'type f16 [2] 1 2' 'v f32 [3] 2 8 3'
    compare 1
    assert_json "$output" '[.same, .counts.equal, (.tensors | map({(.name): .status}) | add)]' \
        '[false, 1, {"gone": "only_a", "new": "only_b", "shape": "shape", "type": "type", "v": "values"}]'
    assert_json "$output" '.tensors[-1] | [.differing, .max_abs, .max_rel]' '[2, 3, 0.5]'
    run -1 --separate-stderr weightfs diff a b
    assert_equal "$(head -n 5 <<<"$output" | tr -s ' ')" "only in A gone f32[3]
only in B new i8[1]
shape shape f32[2,3] -> f32[3,2]
type type f32 -> f16; the same values
values v rel_l2 0.3604 rmse 1.826 cosine 0.982406 2 of 3 differ; max abs 3, max rel 0.5"
}

@test "tolerances add up, and the relative one is of B" {
    write_a 'w f32 [2] 100 0.25'
    write_b 'w f32 [2] 128 0'
    compare 1 --atol 0.25
    compare 1 --rtol 0.25
    compare 0 --atol 0.25 --rtol 0.217
    assert_json "$output" '.tensors[0] | [.status, .max_abs, .max_rel]' '["close", 28, 0.21875]'
    compare 1 --atol 0.25 --rtol 0.216
    compare 2 --atol -1
    compare 2 --rtol nan
}

@test "NaN equals NaN, and no tolerance covers a NaN or an infinity" {
    write_a 'w f32 [4] nan inf 0 1'
    write_b 'w f32 [4] -nan inf -0 1'
    compare 0
    write_b 'w f32 [4] 1 -inf 0.5 inf'
    compare 1 --atol 1e300 --rtol 1e300
    assert_json "$output" '.tensors[0] | [.differing, .nonfinite, .max_abs]' '[3, 3, 0.5]'
}

@test "doubles, 64-bit integers and complex numbers are compared exactly" {
    write_a 'c c64 [1] 1 2' 'd f64 [1] 1.0000000000000002' 'i i64 [1] -9223372036854775807' \
        'mixed i64 [1] 9007199254740993' 'signs i64 [1] -1' 'u u64 [1] 18446744073709551615'
    write_b 'c c64 [1] 4 6' 'd f64 [1] 1' 'i i64 [1] -9223372036854775808' \
        'mixed f64 [1] 9007199254740992' 'signs u64 [1] 18446744073709551615' \
        'u u64 [1] 18446744073709551613'
    compare 1
    assert_json "$output" '[.tensors[].max_abs]' \
        '[5, 2.220446049250313e-16, 1, 1, 18446744073709551616, 2]'
}

@test "one changed element at the end of a large tensor is found" {
    write_a 'w f16 [3001,7001] 1'
    cp -R a b
    flip_byte b/model.safetensors $(($(stat -c %s a/model.safetensors) - 2))
    compare 1
    assert_json "$output" '.tensors[0] | [.differing, .max_abs]' '[1, 0.2490234375]'
}

@test "quantised tensors equal their decoded copies in all but type" {
    copy_fixture views-gguf a
    mkdir b
    weightfs cat a safetensors/model.safetensors >b/model.safetensors
    compare 1
    assert_json "$output" '[.tensors[] | [.status, .max_abs]] | unique' '[["type", 0]]'
}

@test "a training checkpoint equals its export, which stores a tied weight once" {
    copy_fixture views-training
    run -0 weightfs diff src/last.ckpt src/export.safetensors -o select=state_dict.
    assert_contains "$output" 'head.weight' 'B stores it once, as embed.weight' '2 equal, 1 tied'
    run -0 weightfs diff src/export.safetensors src/last.ckpt -o select=state_dict.
    assert_contains "$output" 'A stores it once'
    run -1 weightfs diff src/last.ckpt src/export.safetensors
    assert_contains "$output" 'would match with -o select=state_dict.'
}

@test "a copy is tied only if the files say so and the values agree" {
    write_a 'embed f32 [2] 1 2' 'head f32 [2] 1 2'
    write_b 'embed f32 [2] 1 2'
    compare 1
    assert_json "$output" '.tensors[0] | [.status, .equals]' '["only_a", "embed"]'
    write_b 'embed f32 [2] 1 2' 'head __metadata__ embed'
    compare 0
    assert_json "$output" '.tensors[0] | [.status, .equals]' '["tied", "embed"]'
    write_a 'embed f32 [2] 1 2' 'head f32 [2] 1 3'
    compare 1
    assert_json "$output" '.tensors[0] | [.status, .equals]' '["only_a", null]'
}

@test "folders of several checkpoints are compared checkpoint by checkpoint" {
    views_tool write a/unet/model.safetensors 'w f32 [1] 1'
    views_tool write a/vae/model.safetensors 'w f32 [1] 2'
    cp -R a b
    compare 0
    views_tool write b/vae/model.safetensors 'w f32 [1] 3'
    run -1 --separate-stderr weightfs diff a b
    assert_contains "$output" 'vae/w' '1 equal'
    run -2 weightfs diff a b/unet
    assert_contains "$output" 'several checkpoints'
}

@test "what cannot be read is never called equal" {
    copy_fixture tvm a
    flip_byte a/params_shard_0.bin 0
    cp -R a b
    compare 1
    assert_json "$output" '[.tensors[].status] | unique' '["unread"]'

    rm -r a b
    copy_fixture safetensors-sharded a
    rm a/model-00002-of-00003.safetensors
    cp -R a b
    compare 1
    assert_json "$output" .same false
    run -3 weightfs diff a missing
}

@test "rel_l2, rmse and cosine cover the equal parts too, and neither overflow nor vanish" {
    write_a 'w f32 [2] 4 3' 'huge f64 [2] 4e300 3e300' 'tiny f64 [2] 4e-300 3e-300' 'zero f32 [2] 1'
    write_b 'w f32 [2] 4 0' 'huge f64 [2] 4e300 0' 'tiny f64 [2] 4e-300 0' 'zero f32 [2] 0'
    compare 1
    assert_json "$output" '[.tensors[:3][] | [.rel_l2, .cosine] | map(. * 1e9 | round)] | unique' \
        '[[750000000, 800000000]]'
    assert_json "$output" '.tensors[3] | [.rel_l2, .rmse, .cosine]' '[null, 1, null]'

    write_a 'w f32 [1000,1000] 1'
    cp a/model.safetensors b
    flip_byte a/model.safetensors $(($(stat -c %s a/model.safetensors) - 2))
    compare 1
    assert_json "$output" '.tensors[0] | [.max_abs / (.rel_l2, .rmse) | round]' '[1000, 1000]'
}

@test "a glob chooses tensors, and --sort error puts the worst first" {
    write_a 'l.1 f32 [1] 11' 'l.2 f32 [1] 30' 'l.3 f32 [1] nan' 'l.0 f32 [1] 1' 'other f32 [1] 2'
    write_b 'l.1 f32 [1] 10' 'l.2 f32 [1] 10' 'l.3 f32 [1] 10' 'other f32 [1] 2'
    compare 1 'l.*' --sort error
    assert_json "$output" '[.counts.equal, .tensors[].name]' '[0, "l.3", "l.2", "l.1", "l.0"]'
    compare 0 'o*'
    run -0 weightfs diff "$FIXTURES"/views-training/{last.ckpt,export.safetensors} 'head.*' \
        -o select=state_dict.
    assert_contains "$output" '1 tied'
}

@test "names that match but for a prefix get the option that would match them" {
    write_a 'net.enc.0.w f32 [1] 1' 'net.enc.1.w f32 [1] 2' 'step i64 [] 1'
    write_b 'model.enc.0.w f32 [1] 1' 'model.enc.1.w f32 [1] 2'
    run -1 weightfs diff a b
    assert_contains "$output" '2 names would match with -o rename=net.:model.'
    write_b 'enc.0.w f32 [1] 1' 'enc.1.w f32 [1] 2'
    run -1 weightfs diff b a
    assert_contains "$output" '2 names would match with -o select=net.'
    compare 0 'enc.*' -o select=net.
}

@test "two checkpoints of one source are named after it" {
    run -1 --separate-stderr weightfs diff "$FIXTURES"/average::step_{1000,3000} steps --json
    assert_json "$output" '.tensors[0].max_abs' 2000
    weightfs diff "$FIXTURES/average::average" "$FIXTURES/average/average.json"
}
