#!/usr/bin/env bats
# How MLC's words and scales are paired. view/views.bats compares each scheme's values with NumPy's.

load ../helpers
load ../views
load derive

# cache FOLDER NAME:TYPE:SHAPE:WORD...: a tensor cache, each tensor filled with a 32-bit word.
cache() {
    python3 -S - "$@" <<'END'
import json, math, pathlib, sys
folder, records, data = pathlib.Path(sys.argv[1]), [], b""
for name, dtype, shape, word in (spec.split(":") for spec in sys.argv[2:]):
    size = math.prod(json.loads(shape)) * int(dtype[-2:]) // 8
    records.append({"name": name, "dtype": dtype, "shape": json.loads(shape), "format": "raw",
                    "nbytes": size, "byteOffset": len(data)})
    data += (int(word, 16).to_bytes(4, "little") * size)[:size]
folder.mkdir(parents=True)
(folder / "params_shard_0.bin").write_bytes(data)
shard = {"dataPath": "params_shard_0.bin", "format": "raw-shard", "nbytes": len(data)}
(folder / "tensor-cache.json").write_text(json.dumps({"records": [shard | {"records": records}]}))
END
}

shapes() {
    jq -r '[.tensors[] | "\(.name)\(.shape)"] | join(" ")' "$1/index.json"
}

@test "numbered pairs are found in any order, and dequantized/ has the scheme's own type" {
    cache src 'param_10:float32:[2,5]:0' 'param_0:uint32:[7,8]:98' 'param_2:float16:[1,3]:0' \
        'param_9:uint32:[8,5]:0' 'param_1:float16:[7,2]:38003800'
    mount_fs src mnt -o quant=q4f16_0
    assert_equal "$(shapes mnt/dequantized)" 'param_0[7,64] param_2[1,3] param_9[5,64]'
    assert_equal "$(entries mnt/dequantized/params)" "$(echo param_{0,2,9}.f16)"
    assert_equal "$(floats mnt/f32/param_0.f32 | cut -d' ' -f1-3)" '0.5 1 -3.5'
    cmp mnt/{,dequantized/}f32/param_0.f32
}

@test "in 2023, both q4f32 schemes kept a scale and a minimum in one word" {
    cache src 'param_1:uint32:[4,4]:bf804000' 'param_3:uint32:[1,1]:0' 'param_2:uint32:[1,4]:0' 'param_0:uint32:[4,16]:30'
    for scheme in q4f32_0 q4f32_1; do
        mount_fs src "$scheme" -o "quant=$scheme"
        assert_equal "$(shapes "$scheme/dequantized")" 'param_2[1,32] param_0[4,128]'
        assert_equal "$(floats "$scheme/f32/param_0.f32" | cut -d' ' -f1-2)" '-1 5'
    done
}

@test "named pairs become weights, those that were cut for several devices too" {
    cache src 'a.q_scale:float16:[3,2]:0' 'n:uint32:[1,1]:0' 'a.q_weight:uint32:[3,8]:0' \
        'b.q_weight_shard-0:uint32:[1,4]:4' 'b.q_scale_shard-1:float16:[1,1]:4000' \
        'b.q_weight_shard-1:uint32:[1,4]:4' 'b.q_scale_shard-0:float16:[1,1]:3c00'
    mount_fs src mnt -o quant=q3f16_1
    assert_equal "$(entries mnt/f32)" "$(echo a.weight.f32 b.q_weight_shard-{0,1}.f32 n.f32)"
    assert_equal "$(floats mnt/f32/b.q_weight_shard-1.f32 | cut -d' ' -f1-2)" '2 -6'
    mount_fs src plain -o quant=q0f16
    assert_problem plain a.q_weight a.q_scale
}

@test "numbered pairs that were cut for several devices go by their shard" {
    cache src 'param_0_shard-1-of-2:uint32:[1,4]:8' 'param_0_shard-2-of-2:uint32:[1,4]:8' \
        'param_1_shard-1-of-2:float16:[1,1]:3c00' 'param_1_shard-2-of-2:float16:[1,1]:4000'
    mount_fs src mnt -o quant=q4f16_1
    assert_equal "$(entries mnt/f32)" "$(echo param_0_shard-{1,2}-of-2.f32)"
    assert_equal "$(floats mnt/f32/param_0_shard-2-of-2.f32 | cut -d' ' -f1-2)" '2 -14'
}

@test "what does not fit is left out of f32/, and fails in dequantized/, with a reason" {
    cache src 'a.q_weight:uint32:[8,3]:0' 'a.q_scale:float16:[2,3]:0' 'b.q_weight:uint32:[1,4]:0' \
        'c.q_scale:float16:[1,1]:0' 'd.q_weight:float32:[1,4]:0' 'd.q_scale:float16:[1,1]:0' 'n:uint32:[1]:0'
    mount_fs src mnt -o quant=q4f16_1
    assert_equal "$(entries mnt/f32)" n.f32
    assert_open_eio mnt/dequantized/params/a.weight.f16
    assert_problem mnt a.q_weight 'u32 words [8,3] and f16 scales [2,3] do not fit q4f16_1'
    assert_problem mnt b.q_weight 'without their scales'
    assert_problem mnt c.q_scale 'without their packed words'
    assert_problem mnt d.q_weight 'do not fit'
}
