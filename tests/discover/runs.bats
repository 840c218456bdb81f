#!/usr/bin/env bats
# What trainers leave in their folders: the main checkpoint and latest are the model.

load ../helpers
load ../formats
load live

# put FIXTURE PATH: a file or a folder, modified later than all before it.
put() {
    mkdir -p "$(dirname "src/$2")"
    cp -RT "$FIXTURES/$1" "src/$2"
    CLOCK=$((${CLOCK:-1000000000} + 10))
    find "src/$2" -exec touch -d "@$CLOCK" {} +
}

main_format() {
    weightfs cat "${1:-src}" index.json | jq -r .format
}

has_format() {
    [ "$(jq -r .format "$1/index.json" 2>/dev/null)" = "$2" ]
}

# float NAME VALUE
float() {
    mkdir -p src
    forge "safetensors('src/$1.safetensors', [('w', 'F32', [1], 0, 4)], struct.pack('<f', $2))"
}

mean_of() {
    weightfs cat src average/params/w.f32 -o "$1" | od -An -f | xargs
}

@test "rank files that arrive in turn end as one checkpoint, which is the main one" {
    mkdir src
    mount_fs src mnt -o allow_empty
    cp "$FIXTURES"/sharded/sharded-tensor/*rank_0.pt src
    wait_until test -e mnt/params
    cp -n "$FIXTURES"/sharded/sharded-tensor/* src
    wait_until is_latest model
    wait_until has_format mnt pytorch-ranks
    assert_lists mnt/checkpoints model
    assert_equal "$(main_format src/model_world_size_4_rank_0.pt)" pytorch
}

@test "ZeRO's model file is a checkpoint only until its ranks arrive" {
    put sharded/zero2/mp_rank_00_model_states.pt mp_rank_00_model_states.pt
    mount_fs src mnt
    has_format mnt pytorch
    cp -n "$FIXTURES"/sharded/zero2/* src
    wait_until has_format mnt deepspeed-zero
    assert_lists mnt/checkpoints model
}

@test "neither training state nor loose arrays take the main place from a model" {
    put sharded/dcp .
    put torch/model.ckpt rng_state.pth
    assert_equal "$(main_format)" dcp
    weightfs cat src checkpoints/rng_state/index.json >/dev/null

    rm -r src
    put "keras-archive/$(basename "$FIXTURES"/keras-archive/*.keras)" model.keras
    put npz/weights.npz class_weights.npz
    assert_equal "$(main_format)" keras
}

@test "training state is the main checkpoint and latest only until there is a model" {
    save src/optimizer.safetensors o
    mount_fs src mnt
    serves mnt o
    is_latest optimizer
    save src/step/weights.safetensors m
    touch -d tomorrow src/optimizer.safetensors
    wait_until serves mnt m
    wait_until is_latest step/weights
}

@test "Megatron's pointer names the main checkpoint, and a mount follows it" {
    save src/iter_0000005/model.safetensors a
    save src/iter_0000010/mp_rank_00/model_optim_rng.safetensors b
    save src/release/model.safetensors c
    put torch/model.ckpt latest_train_state.pt
    printf 5 >src/latest_checkpointed_iteration.txt
    mount_fs src mnt
    serves mnt a
    printf '10\r\n' >src/latest_checkpointed_iteration.txt
    wait_until serves mnt b
    echo release >src/latest_checkpointed_iteration.txt
    wait_until serves mnt c
}

@test "latest is a step's model, and not the state that was saved after it" {
    put sharded/dcp trainer/checkpoint-500/pytorch_model_fsdp_0
    put sharded/dcp trainer/checkpoint-500/optimizer_0
    put torch/model.ckpt trainer/checkpoint-500/rng_state_1.pth
    put sharded/dcp verl/global_step_5/actor
    put sharded/dcp verl/global_step_5/critic
    put torch/model.ckpt verl/global_step_5/data.pt
    put safetensors/model.safetensors diffusers/checkpoint-5/unet/diffusion_pytorch_model.safetensors
    put torch/model.ckpt diffusers/checkpoint-5/optimizer.bin
    for expected in trainer/checkpoint-500/pytorch_model_fsdp_0 verl/global_step_5/actor \
        diffusers/checkpoint-5/unet; do
        mount_fs "src/${expected%%/*}" mnt
        is_latest "${expected#*/}"
        unmount_fs mnt
    done
}

@test "a step under a temporary name is latest only once it has been renamed" {
    for step in checkpoint-4 tmp-checkpoint-8 step_9-tmp 9.orbax-checkpoint-tmp-17/default; do
        put safetensors/model.safetensors $step/model.safetensors
    done
    mount_fs src mnt
    is_latest checkpoint-4
    mv src/{tmp-,}checkpoint-8
    wait_until is_latest checkpoint-8
}

@test "average= sums a member's weights, and passes over training state and temporary names" {
    float base 1
    float A 11
    assert_equal "$(mean_of average=base,average=A:0.5,average=base:-0.5)" 6
    float optimizer 100
    float A-tmp 100
    assert_equal "$(mean_of 'average=*')" 6
}

@test "each glob of average= must match, and a live mount waits for it" {
    float A 1
    run -3 weightfs cat src average/params/w.f32 -o average=A,average=Bee
    assert_contains "$output" average=Bee
    mount_fs src mnt -o average=A,average=Bee
    is_absent mnt/average
    assert_problem mnt average=Bee
    float Bee 3
    wait_until test -e mnt/average/params/w.f32
    assert_equal "$(od -An -f mnt/average/params/w.f32 | xargs)" 2
    assert_no_problems mnt
}

@test "a step joins a live mean once it has its configuration" {
    mkdir -p src/step_{1,2}
    float step_1/model 1
    echo '{}' >src/step_1/config.json
    mount_fs src mnt -o 'average=step_*,last=1'
    float step_2/model 2
    wait_until is_latest step_2
    assert_equal "$(od -An -f mnt/average/params/w.f32 | xargs)" 1
    cp src/step_{1,2}/config.json
    # shellcheck disable=SC2016 # expanded at each try
    wait_until eval '[ "$(od -An -f mnt/average/params/w.f32 | xargs)" = 2 ]'
}

@test "no other step stands in for the one that a pointer names, but a model at the top does" {
    save src/iter_0000005/model.safetensors a
    echo 10 >src/latest_checkpointed_iteration.txt
    run ! weightfs cat src params/w.u8
    assert_contains "$output" iter_0000010
    run ! weightfs export src out --force
    is_absent out
    mount_fs src mnt
    is_absent mnt/params
    assert_problem mnt iter_0000010
    save src/model.safetensors m
    wait_until serves mnt m
}

@test "a step that is damaged, or listed and missing, fails the mean and ::latest" {
    for step in 1 2 3; do float step_$step $step; done
    (cd src && sha256sum step_* >SHA256SUMS)
    : >src/step_2.safetensors
    run ! weightfs cat src average/params/w.f32 -o 'average=step_*'
    run -1 weightfs ls src::latest
    assert_contains "$output" step_2
    rm src/step_2.safetensors
    run -3 weightfs cat src average/params/w.f32 -o 'average=step_*'
    assert_contains "$output" 'step_2.safetensors is missing'
    assert_equal "$(mean_of 'average=step_*,last=1')" 3
}

@test "under a pin, damaging the model does not make a lesser checkpoint the main one" {
    save src/model.safetensors a
    save src/vae/model.safetensors b
    (cd src && sha256sum model.safetensors vae/*) >sums
    echo damaged >src/model.safetensors
    run ! weightfs cat src params/w.u8 -o manifest=sums
    assert_lacks "$output" bbb
}

@test "a tokenizer file that an adapter outside SOURCE lists, and has lost, fails" {
    mkdir src adapter
    forge <<'PYTHON'
safetensors("src/model.safetensors", [("w.weight", "F32", [1, 1], 0, 4)], bytes(4))
pair = [(f"base_model.model.w.lora_{'AB'[i]}.weight", "F32", [1, 1], 4 * i, 4 * i + 4) for i in (0, 1)]
safetensors("adapter/adapter_model.safetensors", pair, bytes(8))
PYTHON
    echo '{"peft_type": "LORA", "lora_alpha": 1}' >adapter/adapter_config.json
    echo template >adapter/chat_template.jinja
    weightfs seal adapter
    assert_equal "$(weightfs cat src merged/safetensors/chat_template.jinja -o lora=adapter)" template
    rm adapter/chat_template.jinja
    run -1 weightfs cat src merged/safetensors/chat_template.jinja -o lora=adapter
}

@test "lora= given a whole run names its last step" {
    save src/model.safetensors a
    save run/checkpoint-90/adapter_model.safetensors a
    save run/checkpoint-500/adapter_model.safetensors a
    run -3 weightfs ls src -o lora=run
    assert_contains "$output" run/checkpoint-500
}
