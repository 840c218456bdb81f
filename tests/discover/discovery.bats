#!/usr/bin/env bats
# Which files are checkpoints, what they and their tensors are called, and select= and exclude=.

load ../helpers
load ../formats

# put FIXTURE-FILE PATH...: copies it to each path under src.
put() {
    local path
    for path in "${@:2}"; do
        install -D -m 644 "$FIXTURES/$1" "src/$path"
    done
}

put_safetensors() {
    put safetensors/model.safetensors "$@"
}

put_torch() {
    put torch/model.ckpt "$@"
}

# assert_checkpoints NAME=FORMAT...: exactly these are under mnt/checkpoints.
assert_checkpoints() {
    local found
    found=$(cd mnt/checkpoints && find . -name index.json -exec \
        jq -r '"\(input_filename[2:-11])=\(.format)"' {} + | sort)
    assert_equal "$found" "$(printf '%s\n' "$@" | sort)"
}

@test "a checkpoint is named by its folder and stem, and checkpoints/ is not repeated" {
    put gguf/model.gguf llama-Q4_K_M.gguf
    put_torch run1/epoch=3.ckpt checkpoints/run2/last.ckpt
    put_safetensors unet/diffusion_pytorch_model.fp16.safetensors
    mount_fs src mnt
    assert_checkpoints llama-Q4_K_M=gguf run1/epoch=3=pytorch run2/last=pytorch \
        unet/diffusion_pytorch_model.fp16=safetensors
}

@test "in a subfolder the first-ranked conventional checkpoint takes the folder's name" {
    put_safetensors {a/model,b/adapter_model,c/diffusion_pytorch_model,cache/model}.safetensors
    put_torch {a/pytorch_model,d/pytorch_model}.bin
    put onnx-kinds/raw.onnx d/model.onnx
    cp "$FIXTURES"/tvm/* src/cache
    mount_fs src mnt
    assert_checkpoints {a,b,c,cache/model}=safetensors {a/pytorch_model,d}=pytorch d/model=onnx \
        cache=tensor-cache
}

@test "of two with one name the lower-ranked keeps its extension, and other clashes get ~2" {
    put_safetensors best.safetensors run/x.safetensors checkpoints/run/x.safetensors
    put_torch best.pt
    put npz/weights.npz best.npz
    mount_fs src mnt
    assert_checkpoints {best,run/x,run/x~2}=safetensors best.pt=pytorch best.npz=npz
    assert_equal "$(jq -r '.tensors[0].source' mnt/checkpoints/run/x/index.json)" \
        checkpoints/run/x.safetensors
}

@test "a checkpoint shows its folder if it took that name, else its weight files; views win" {
    put_torch vae/model.ckpt run/last.ckpt
    mkdir src/vae/assets
    echo own | tee src/{vae,run}/config.yaml src/vae/assets/Mean.npy src/vae/index.json >/dev/null
    mount_fs src mnt -o views=params
    assert_lists mnt/checkpoints/vae model.ckpt config.yaml assets params index.json
    assert_lists mnt/checkpoints/run/last last.ckpt params index.json
    cmp mnt/checkpoints/vae/assets/Mean.npy src/vae/assets/Mean.npy
    assert_equal "$(jq -r .format mnt/checkpoints/vae/index.json)" pytorch
    cmp mnt/files/vae/index.json src/vae/index.json
}

# assert_main SOURCE-PATH: the root shows the checkpoint in that file; "" for none.
assert_main() {
    mount_fs src mnt
    if [ -n "$1" ]; then
        assert_equal "$(jq -r '.tensors[0].source' mnt/index.json)" "$1"
    else
        assert_lists mnt checkpoints files latest status.json
    fi
    unmount_fs mnt
}

@test "the main checkpoint is the only one, else the top's conventional one, else its only one" {
    put_torch deep/down/x.pt
    assert_main deep/down/x.pt
    put_torch deep/y.pt
    assert_main ""
    put_torch top.pt
    assert_main top.pt
    put_torch other.pt
    assert_main ""
    put_torch pytorch_model.bin
    assert_main pytorch_model.bin
    put_safetensors model.safetensors
    assert_main model.safetensors
}

@test "two names for one file count as one" {
    put_torch epoch=3.ckpt
    ln -s epoch=3.ckpt src/last.ckpt
    ln src/epoch=3.ckpt src/best.ckpt
    mount_fs src mnt
    assert_tensor torch state_dict.0.bias mnt/params/state_dict.0.bias.f32
}

@test "a name decides whether a file is looked at, and its content what it is" {
    put_safetensors a.bin b.ckpt ignored.dat
    put gguf/model.gguf c.bin
    put_torch d.safetensors e.pth.tar F.PT
    put npz/weights.npz g.pt
    mount_fs src mnt
    assert_equal "$(find mnt/checkpoints -name index.json -exec \
        jq -r '"\(.tensors[0].source)=\(.format)"' {} + | sort | xargs)" \
        "F.PT=pytorch a.bin=safetensors b.ckpt=safetensors c.bin=gguf d.safetensors=pytorch e.pth.tar=pytorch g.pt=npz"
    assert_no_problems mnt
}

@test "loose arrays, the -b16 twin, and files with no tensor are only files" {
    copy_fixture tvm-bf16
    forge <<'PY'
Path("src/Mean.npy").write_bytes(npy("{'descr': '|u1', 'fortran_order': False, 'shape': ()}", b"a"))
checkpoint("src/training_args.bin", epochs=b"K\3")
named("src/none.safetensors")
write_zip("src/archive.bin", {"a": b""})
PY
    echo '{"name": "not TensorFlow.js"}' >src/model.json
    echo /usr/lib/python3 >src/distutils.pth
    printf '\0\5\26\7' >src/._model.safetensors
    mount_fs src mnt
    assert_checkpoints tensor-cache=tensor-cache
    assert_no_problems mnt
    diff -r src mnt/files
}

@test "shards are taken from weight_map, and variants are never merged" {
    forge <<'PY'
named("src/first.safetensors", "a")
named("src/second.safetensors", "b")
named("src/model.fp16-00001-of-00001.safetensors", "a")
named("src/model-00001-of-00002.bf16.safetensors", "a")
named("src/model-00002-of-00002.bf16.safetensors", "b")
for index, files in {
    "model.safetensors.index.json": ["first", "second"],
    "model.safetensors.index.fp16.json": ["model.fp16-00001-of-00001"],
    "model.safetensors.bf16.index.json": [f"model-0000{n}-of-00002.bf16" for n in (1, 2)],
}.items():
    weights = {name: f"{file}.safetensors" for name, file in zip("ab", files)}
    Path("src", index).write_text(json.dumps({"weight_map": weights}))
PY
    mount_fs src mnt
    assert_checkpoints {model,model.fp16,model.bf16}=safetensors
    assert_lists mnt/params a.u8 b.u8
    assert_lists mnt/checkpoints/model.fp16/params a.u8
    assert_lists mnt/checkpoints/model.bf16/params a.u8 b.u8
    assert_no_problems mnt
}

@test "a missing shard is reported, the others are served, and the whole is not" {
    copy_fixture safetensors-sharded
    rm src/model-00003-of-00003.safetensors
    mount_fs src mnt
    assert_tensor safetensors-sharded transformer.wte.weight mnt/params/transformer.wte.weight.f32
    assert_state mnt model-00003-of-00003.safetensors missing
    assert_open_eio mnt/safetensors/model.safetensors
}

@test "a missing part of a GGUF is reported" {
    copy_fixture gguf-split
    rm src/tiny-Q8_0-00003-of-00003.gguf
    mount_fs src mnt
    assert_tensor gguf-split token_embd.weight mnt/params/token_embd.weight.q8_0
    assert_contains "$(cat mnt/status.json)" tiny-Q8_0-00003-of-00003.gguf
    assert_open_eio mnt/safetensors/model.safetensors
}

@test "SOURCE may be one file, which shows only what it holds or lists" {
    copy_fixture safetensors-sharded
    put_torch other.ckpt
    mount_fs src/model.safetensors.index.json mnt
    assert_serves safetensors-sharded
    [ ! -e mnt/files/other.ckpt ]
    mount_fs src/other.ckpt one
    assert_lists one/files other.ckpt
}

@test "names that a file cannot have are percent-encoded" {
    forge 'named("src/model.safetensors", "a/b", "50%", ".hidden", "..", "", "tab\t", "nul\0", "é", "\udc80")'
    mount_fs src mnt
    assert_lists mnt/params {a%2Fb,50%25,%2Ehidden,%2E.,%,tab%09,nul%00,é,%ED%B2%80}.u8
    assert_holds mnt/params/%.u8 e
    assert_equal "$(jq -r '.tensors[] | select(.file == "a%2Fb.u8").name' mnt/index.json)" a/b
}

@test "long names are cut and stay apart, and repeated ones get ~2" {
    forge 'named("src/model.safetensors", "é" * 200 + "1", "é" * 200 + "2", "w", "w", "w")'
    mount_fs src mnt
    assert_equal "$(cat mnt/params/{w,w~2,w~3}.u8)" cde
    local long=(mnt/params/éé*~*.u8)
    assert_equal "$(cat "${long[@]}" | grep -o . | sort | xargs)" "a b"
    printf %s "${long[@]}" | iconv -f UTF-8 >/dev/null
}

@test "select= keeps the names with a prefix, and strips it" {
    mount_fs "$FIXTURES/torch" mnt -o select=state_dict.
    assert_lists mnt/params {0,2}.{weight,bias}.f32
    assert_tensor torch state_dict.2.weight mnt/params/2.weight.f32
    assert_equal "$(jq -r '.tensors[0].name' mnt/index.json)" 0.weight
}

@test "a select= that matches nothing says so" {
    run weightfs ls "$FIXTURES/torch" -o select=nothing.
    assert_contains "$output" nothing.
}

@test "exclude= leaves out files, folders and tensors" {
    put_torch model.ckpt old/model.ckpt
    echo broken >src/draft.gguf
    mount_fs src mnt -o 'exclude=old,exclude=*.gguf,exclude=optimizer_states.*,exclude=ema_*'
    assert_lists mnt/files model.ckpt
    assert_lists mnt/params state_dict.{0,2}.{weight,bias}.f32
    assert_no_problems mnt
}

@test "unrelated files are never opened" {
    need_program strace
    put_safetensors model.safetensors
    mkdir src/images
    touch src/{notes.txt,data.csv} src/images/unrelated-{1..200}.{jpg,json,txt,npy}
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 strace -f -o trace -e trace=/open weightfs ls src
    grep -q model.safetensors trace
    run -1 grep -E 'unrelated|notes.txt|data.csv' trace
}

@test "a folder with nothing to show ends with status 3" {
    mkdir src
    echo hello >src/README
    run -3 weightfs ls src
    cp "$FIXTURES"/tvm/*.bin src
    run -3 weightfs ls src
    assert_contains "$output" cache.json
    echo '{"records": [' >src/tensor-cache.json
    run -3 weightfs ls src
    assert_contains "$output" tensor-cache.json "malformed JSON"
}
