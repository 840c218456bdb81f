#!/usr/bin/env bats
# names=hf and rename=. tests/interop compares each family with transformers.

load ../helpers
load ../views
load derive

@test "a Llama's queries and keys get their rows back in order, and its experts their own names" {
    tensors_tool gguf src/model.gguf general.architecture=llama llama.attention.head_count=2 \
        llama.attention.head_count_kv=1 'blk.10.attn_q.weight:[8,1]' 'blk.10.attn_k.bias:[8]' \
        'blk.10.ffn_up_exps.weight:[2,1,2]' 'rope_freqs.weight:[2]' 'output.weight:[1,1]'
    mount_fs src mnt -o names=hf,rename=model.layers.10.:,rename=block_sparse_moe.:
    assert_equal "$(entries mnt/params)" "$(echo experts.{0,1}.w3.weight.f32 lm_head.weight.f32 self_attn.{k_proj.bias,q_proj.weight}.f32)"
    assert_equal "$(floats mnt/params/self_attn.q_proj.weight.f32)" '0 2 1 3 4 6 5 7'
    assert_equal "$(floats mnt/params/self_attn.k_proj.bias.f32)" '0 2 4 6 1 3 5 7'
    assert_equal "$(floats mnt/params/experts.1.w3.weight.f32)" '2 3'
    assert_no_problems mnt
}

@test "Gemma's norms lose 1, GPT-2's layers are transposed, and Phi-2's attention is cut in three" {
    tensors_tool gguf src/gemma.gguf general.architecture=gemma2 'blk.0.ffn_norm.weight:[3]'
    tensors_tool gguf src/gpt2.gguf general.architecture=gpt2 'blk.0.ffn_up.weight:[3,2]'
    tensors_tool gguf src/phi.gguf general.architecture=phi2 'blk.0.attn_qkv.weight:[3,2]'
    mount_fs src mnt -o names=hf
    cd mnt/checkpoints
    assert_equal "$(floats gemma/params/model.layers.0.pre_feedforward_layernorm.weight.f32)" '-1 0 1'
    assert_equal "$(floats gpt2/params/transformer.h.0.mlp.c_fc.weight.f32)" '0 2 4 1 3 5'
    assert_equal "$(floats phi/params/model.layers.0.self_attn.v_proj.weight.f32)" '4 5'
}

@test "select= goes by the new names, and other formats are left alone" {
    tensors_tool gguf src/a.gguf general.architecture=qwen2 'blk.0.attn_q.weight:[2]' 'blk.1.attn_q.weight:[2]'
    views_tool write src/b.safetensors 'model.layers.1.blk.0.attn_q.weight f32 [1] 0'
    mount_fs src mnt -o names=hf,select=model.layers.1.
    assert_equal "$(entries mnt/checkpoints/a/params)" self_attn.q_proj.weight.f32
    assert_equal "$(entries mnt/checkpoints/b/params)" blk.0.attn_q.weight.f32
}

@test "another family is refused by name, and a tensor that cannot be translated keeps its own" {
    tensors_tool gguf other/model.gguf general.architecture=mamba 'output.weight:[2]'
    run -3 weightfs ls other -o names=hf
    assert_contains "$output" '"mamba"' gemma3
    tensors_tool gguf src/model.gguf general.architecture=llama 'blk.0.attn_q.weight:[2]' 'blk.0.new.weight:[2]'
    mount_fs src mnt -o names=hf
    assert_equal "$(entries mnt/params)" 'blk.0.attn_q.weight.f32 blk.0.new.weight.f32'
    assert_problem mnt blk.0.attn_q.weight heads
    assert_problem mnt blk.0.new.weight names=hf
}

@test "each rename= replaces its first match, in order, and names that meet are told apart" {
    views_tool write src/model.safetensors 'a.a f32 [1] 1' 'c.a f32 [1] 2' 'x f32 [1] 3'
    mount_fs src mnt -o rename=a.:b.,rename=b:c
    assert_equal "$(entries mnt/params)" 'c.a.f32 c.a~2.f32 x.f32'
}
