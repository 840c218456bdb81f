#!/usr/bin/env bats
# export: a folder that appears whole or not at all.

load ../helpers
load ../views
load ../derive/derive

# model FOLDER VALUE: four tensors of 4 KiB, each full of VALUE, and the files that go with them.
model() {
    views_tool write "$1/model.safetensors" {a,b,c,d}" f32 [1024] $2"
    echo '{"model_type": "test", "dtype": "float32"}' >"$1/config.json"
    echo '{}' >"$1/tokenizer.json"
}

# first_value SOURCE TENSOR
first_value() {
    weightfs show "$1" "$2[0]"
}

entries() {
    find "$1" -mindepth 1 -printf '%P\n' | sort | xargs
}

@test "the folder is what a mount shows as safetensors/, and its contents are named" {
    model src 1
    mkdir src/additional_chat_templates
    echo tools >src/additional_chat_templates/tools.jinja
    weightfs export src new/out/
    mount_fs src mnt -o shard=4K,dtype=bf16
    weightfs export src out -o shard=4K,dtype=bf16 >said
    diff -r out mnt/safetensors
    assert_contains "$(<said)" model-00002-of-00002.safetensors tools.jinja 'out: 6 files'
    assert_equal "$(jq -r .dtype out/config.json)" bfloat16
    assert_equal "$(entries new | cut -d' ' -f1)" out
}

@test "it writes the last step that the options ask for" {
    for step in 1 2 6; do
        model "run/step_$step" "$step"
        touch -d "2024-01-0$step" "run/step_$step"/*
    done
    run -2 weightfs export run out
    assert_contains "$output" run::latest
    weightfs export run::latest latest
    weightfs export run::step_2 second
    weightfs export run mean -o 'average=step_*'
    assert_equal "$(first_value latest a) $(first_value second a) $(first_value mean a)" '6 2 3'
    run -2 weightfs export run::step_2 out -o 'average=step_*'
    assert_contains "$output" 'is not changed by average='

    copy_fixture adapters/plain
    mkdir steps && cp -r src/base steps/step_1 && cp -r src/base steps/step_2
    weightfs export steps::step_1 merged -o lora=src/adapter
    mount_fs merged mnt
    assert_close mnt adapters/plain
}

@test "a quantised model stays so, unless an option or its name asks for dequantized/" {
    copy_fixture quantised/gptq
    weightfs export src packed
    weightfs export src::dequantized named
    weightfs export src retyped -o dtype=f32
    assert_equal "$(jq -c 'has("quantization_config")' {packed,named,retyped}/config.json | xargs)" \
        'true false false'
    mount_fs retyped mnt
    assert_close mnt quantised/gptq
}

@test "nothing is written over, but an empty folder may be filled" {
    model src 1
    mkdir empty taken
    echo mine | tee taken/notes >file
    for dest in taken file; do
        run -2 weightfs export src "$dest" --force
        assert_contains "$output" "$dest: exists"
    done
    run -2 weightfs export src src/out
    assert_equal "$(entries taken) $(<file)" 'notes mine'
    weightfs export src empty
    assert_equal "$(entries empty)" 'config.json model.safetensors tokenizer.json'
}

@test "a NaN ends with 1, and no config.json with 3, unless --force" {
    mkdir out
    for type in F32:'\0\0\xc0\x7f' BF16:'\xc0\xff' F16:'\1\x7c' F8_E4M3:'\x7f'; do
        model src 1
        tensors_tool edit src/model.safetensors "nan = b'${type#*:}'" \
            "t['b'] = Tensor('${type%%:*}', [700001], bytes(700000 * len(nan)) + nan)"
        run -1 weightfs export src out/model
        assert_contains "$output" 'b: holds a NaN'
    done
    assert_equal "$(entries out)" ''
    weightfs export src forced --force
    model src inf
    run -0 weightfs export src infinite
    assert_contains "$output" 'holds an infinity'
    model src 1e6
    run -1 weightfs export src out/model -o dtype=f16
    assert_contains "$output" 'too large for f16'
    for text in '' '{"cut": ' '[]'; do
        printf %s "$text" >src/config.json
        run -3 weightfs export src out/model
    done
    rm src/config.json
    run -3 weightfs export src out/model
    assert_contains "$output" 'has no config.json' like=
    assert_equal "$(entries out)" ''
    weightfs export src out/model --force
}

@test "an adapter as SOURCE is told how to name its base" {
    copy_fixture adapters/plain
    edit_json src/adapter/adapter_config.json '.base_model_name_or_path = "owner/base"'
    run -3 weightfs export src/adapter out
    assert_contains "$output" 'BASE DEST -o lora=src/adapter' '"owner/base"'
    [ ! -e out ]
}

@test "a base with an adapter beside it is not exported without a choice" {
    copy_fixture adapters/plain
    cp src/adapter/* src/base
    run -2 weightfs export src/base out
    assert_contains "$output" lora=src/base src/base::model
    weightfs export src/base::model out
}

@test "parts of two adapters are never mixed" {
    copy_fixture adapters/plain
    weightfs export src/base out -o lora=src/adapter,shard=100 --part 1/2
    touch -d 2024-01-01 src/adapter/adapter_model.safetensors
    run -2 weightfs export src/base out -o lora=src/adapter,shard=100 --part 2/2
    assert_contains "$output" 'holds a part of another step'
}

@test "a failed claim or a full disk leaves nothing behind" {
    model src 1
    mkdir out
    run -6 bash -c 'ulimit -f 6 && exec weightfs export src out/deep/model -o shard=8K'
    assert_contains "$output" 'cannot be written'
    (cd src && sha256sum model.safetensors >SHA256SUMS)
    flip_byte src/model.safetensors 9000
    run -1 weightfs export src out/deep/model -o shard=4K
    run -1 weightfs export src out/parts -o shard=4K --part 1/2
    assert_equal "$(entries out)" ''
}

@test "nor does Ctrl-C" {
    model src 1
    mkdir out
    python3 - <<'END'
import glob, json, os, signal, struct, subprocess, time
size = 8 << 30
header = json.dumps({"w": {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size]}}).encode()
with open("src/model.safetensors", "wb") as file:
    file.write(struct.pack("<Q", len(header)) + header)
    file.truncate(file.tell() + size)
job = subprocess.Popen("weightfs export src out/model".split(),
                       preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
while not os.listdir("out") and job.poll() is None:
    time.sleep(0.01)
job.send_signal(signal.SIGINT)
assert job.wait() == -signal.SIGINT
END
    assert_equal "$(entries out)" ''
}

@test "--seal adds a seal that holds" {
    model src 1
    run -0 weightfs export src out --seal -o shard=8K
    weightfs verify out --strict -o "$(grep -o 'pin=sha256:.*' <<<"$output")"
    flip_byte out/model-00002-of-00002.safetensors 4000
    run -1 weightfs verify out
    run -2 weightfs export src parts --seal --part 1/2
}

@test "parts, in any order or at once, make the same folder" {
    model src 1
    weightfs export src whole -o shard=4K
    weightfs export src parts -o shard=4K --part 2/3
    assert_equal "$(ls parts)" model-00002-of-00004.safetensors
    run -2 weightfs export src parts -o shard=4K --part 2/3
    weightfs export src parts -o shard=4K --part 3/3
    weightfs export src parts -o shard=4K --part 1/3
    diff -r whole parts
    seq 6 | xargs -P 6 -I{} weightfs export src together -o shard=4K --part {}/6
    diff -r whole together
    for part in 0/2 3/2 1 a/b; do
        run -2 weightfs export src other --part "$part"
    done
}

@test "parts of two steps are never mixed" {
    model run/step_1 1
    touch -d 2024-01-01 run/step_1/*
    weightfs export run::latest out -o shard=4K --part 1/2
    model run/step_2 2
    run -2 weightfs export run::latest out -o shard=4K --part 2/2
    assert_contains "$output" 'holds a part of another step'
    run -2 weightfs export run::step_1 out -o shard=4K --part 2/3
    weightfs export run/step_2 own -o shard=4K --part 1/2
    run -2 weightfs export run/step_1 own -o shard=4K --part 2/2
    touch -d 2024-01-02 run/step_2/*
    run -2 weightfs export run/step_2 own -o shard=4K --part 2/2
    weightfs export run::step_1 out -o shard=4K --part 2/2
    assert_equal "$(first_value out b)" 1
    echo mine >out/notes
    run -2 weightfs export run::step_1 out -o shard=4K --part 2/2
    assert_contains "$output" 'out/notes: is no file of this export'
}

@test "more shards than it keeps open are written too" {
    model src 1
    tensors_tool edit src/model.safetensors "t.update({f'w{i}': t['a'] for i in range(300)})"
    weightfs export src out -o shard=4K
    assert_equal "$(find out -type f | wc -l)" 307
    weightfs diff src out
}
