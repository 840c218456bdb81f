#!/usr/bin/env bats
# average/, from an averaging record or from average=.

load ../helpers
load ../views
load derive

# Three steps whose w is 1, 2 and 8, in natural order.
write_steps() {
    for step in 9:1 10:2 11:8; do
        views_tool write "src/step_${step%:*}/model.safetensors" "w f32 [1] ${step#*:}" "n i64 [1] ${step%:*}"
    done
}

# mean_of OPTIONS: the w of src's average.
mean_of() {
    weightfs cat src average/f32/w.f32 -o "$1" >mean.f32 && floats mean.f32
}

@test "the mean is rounded once, has every view, and takes integers from the last member" {
    mount_fs "$FIXTURES/average" mnt
    assert_views mnt/average average
    assert_equal "$(entries mnt)" 'average checkpoints files latest status.json'
    assert_equal "$(entries mnt/checkpoints)" "$(echo step_{1..4}000)"
    assert_json "$(<mnt/average/index.json)" '[.format, (.tensors | length)]' '["average", 5]'
    assert_no_problems mnt
}

@test "map= finds members outside SOURCE" {
    copy_fixture average runs
    mkdir src
    mv runs/average.json src
    mount_fs src mnt -o "map=/elsewhere/run:$WORK/runs"
    assert_views mnt/average average
    assert_equal "$(entries mnt/checkpoints)" "$(echo step_{1..4}000)"
}

@test "members may be of different formats" {
    copy_fixture views-training
    mkdir src/{a,b}
    mv src/export.safetensors src/a/model.safetensors
    cp "$FIXTURES/views-pickle/pytorch_model.bin" src/b
    echo '{"method": "simple", "checkpoints": [{"path": "a"}, {"path": "b"}]}' >src/average.json
    mount_fs src mnt
    cmp mnt/{average,checkpoints/a}/params/proj.weight.f32
}

@test "there is no average of the rest when a member is missing" {
    copy_fixture average
    rm -r src/step_2000
    mount_fs src mnt
    for file in params/f32.f32 params/steps.i64 npy/f16.npy safetensors/model.safetensors; do
        assert_open_eio "mnt/average/$file"
    done
    assert_contains "$(<mnt/status.json)" step_2000
    cat mnt/checkpoints/step_1000/params/f32.f32 >/dev/null
}

@test "a member that fails its digest fails the average" {
    copy_fixture average
    (cd src && sha256sum step_*/*) >sums
    mv sums src/SHA256SUMS
    flip_byte src/step_3000/model.safetensors 800
    mount_fs src mnt
    assert_open_eio mnt/average/params/f64.f64
    assert_state mnt step_3000/model.safetensors failed
}

@test "a tensor that a member lacks, or has in another shape, fails alone" {
    views_tool write src/a/model.safetensors 'w f32 [2] 1 2' 'shape f32 [2] 0' 'first f32 [1] 0'
    views_tool write src/b/model.safetensors 'w f32 [2] 2 6' 'shape f32 [1,2] 0' 'last f32 [1] 0'
    echo '{"method": "simple", "checkpoints": [{"path": "a"}, {"path": "b"}]}' >src/average.json
    mount_fs src mnt
    assert_equal "$(od -An -f mnt/average/params/w.f32 | xargs)" '1.5 4'
    for name in shape first last; do
        assert_open_eio "mnt/average/params/$name.f32"
    done
}

@test "a count or a range that is wrong is a problem, and the average is still served" {
    copy_fixture average
    edit_json src/average.json '.num_checkpoints = 5 | .step_range = [1000, 5000]'
    mount_fs src mnt
    assert_problem mnt average.json num_checkpoints
    assert_problem mnt average.json step_range
    assert_views mnt/average average
}

@test "another method is refused by name" {
    copy_fixture average
    edit_json src/average.json '.method = "slerp" | .decay = 0.9'
    mount_fs src mnt
    assert_problem mnt average.json '"slerp"'
    [ ! -e mnt/average ]
    [ -d mnt/checkpoints/step_4000/params ]
}

@test "a stored average is one more checkpoint, to compare with" {
    copy_fixture average
    weightfs cat src average/safetensors/model.safetensors >stored
    mv stored src/model.safetensors
    mount_fs src mnt
    diff -r mnt/average/params mnt/checkpoints/model/params
    [ ! -e mnt/params ]
    run -0 weightfs diff src/average.json src/model.safetensors
}

@test "average= takes weights, a decay, and the last members in natural order" {
    write_steps
    assert_equal "$(mean_of 'average=step_*,last=2')" 5
    assert_equal "$(mean_of 'average=step_9:3,average=step_1?:0.5')" 2
    assert_equal "$(mean_of 'average=step_9:2,average=step_11:-1')" -6
    assert_equal "$(mean_of 'average=step_*,decay=0.75')" 2.9375
    assert_fails_with sum mean_of 'average=step_9,average=step_11:-1'
}

@test "a record's weights and decay are heeded" {
    write_steps
    echo '{"method": "simple", "checkpoints": [{"path": "step_9", "weight": 3}, {"path": "step_11"}]}' >src/average.json
    assert_equal "$(mean_of cache=none)" 2.75
    edit_json src/average.json '.method = "ema" | .decay = 0.5 | del(.checkpoints[0].weight)'
    assert_equal "$(mean_of cache=none)" 4.5
}

@test "dtype= sets the type of the means, whatever the members' own" {
    write_steps
    views_tool write src/step_12/model.safetensors 'w f16 [1] 1' 'n i64 [1] 12'
    mount_fs src mnt -o 'average=step_*,dtype=bf16'
    assert_equal "$(entries mnt/average/params)" 'n.i64 w.bf16'
    assert_equal "$(floats mnt/average/f32/w.f32) $(floats mnt/average/f32/n.f32)" '3 12'
}

@test "quantised members are dequantised first" {
    mkdir src
    copy_fixture quantised/awq src/a
    copy_fixture quantised/awq src/b
    mount_fs src mnt -o 'average=*'
    assert_close mnt/average quantised/awq
}

@test "on a live mount the mean rolls on, and an open descriptor keeps its members" {
    write_steps
    mv src/step_11 .
    mount_fs src mnt -o 'average=step_*,last=2'
    exec {before}<mnt/average/params/w.f32
    mv step_11 src
    is_five() { [ "$(floats mnt/average/params/w.f32)" = 5 ]; }
    wait_until is_five
    assert_equal "$(floats - <&"$before")" 1.5
    exec {before}<&-
}

@test "members that are still quantised have no average, nor have adapters" {
    mkdir src
    for member in a b; do
        copy_fixture quantised/awq "src/packed-$member"
        copy_fixture adapters/plain/adapter "src/adapter-$member"
    done
    weightfs cat src average/index.json -o 'average=packed-*' >/dev/null
    edit_json src/packed-a/config.json '.quantization_config.quant_method = "hqq"'
    assert_fails_with 'packed-a is still quantised' weightfs cat src average/index.json -o 'average=packed-*'
    rm src/packed-*/config.json
    assert_fails_with 'no configuration names' weightfs cat src average/index.json -o 'average=packed-*'
    assert_fails_with lora=PATH:0.5 weightfs cat src average/index.json -o 'average=adapter-*'
}

@test "GGUF blocks are decoded and averaged, with their scales" {
    mkdir src
    cp "$FIXTURES/adapters/llama-cpp/base/model.gguf" src/blocks.gguf
    tensors_tool gguf src/counts.gguf 'output.weight:[5,32]' 'output.scale:[1]' 'output.input_scale:[1]'
    mount_fs src mnt -o average=blocks:2,average=counts:-1
    # That scale is 0, so the mean is twice the blocks.
    assert_equal "$(entries mnt/average/params)" "$(echo {blk.0.attn_v,output,token_embd}.weight.f32)"
    paste <(od -An -v -f -w4 mnt/average/f32/output.weight.f32) <(od -An -v -f -w4 mnt/checkpoints/blocks/f32/output.weight.f32) |
        awk '($1 - 2 * $2) ^ 2 > 1e-10 { far = 1 } END { exit far || NR != 160 }'
}

@test "members whose rows are cut into other heads have no average" {
    write_steps
    echo '{"num_attention_heads": 4}' | tee src/step_9/config.json >src/step_11/config.json
    assert_equal "$(mean_of 'average=step_*,last=2')" 5
    echo '{"num_attention_heads": 8}' >src/step_10/config.json
    assert_fails_with 'step_10 has 8 attention heads' weightfs cat src average/index.json -o 'average=step_*'
}
