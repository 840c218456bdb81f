/* The table of families. */
#include "derive/hf/families.h"

#include "util/checked.h"
#include "util/text.h"

/* clang-format off */
static const struct translation llama_outer[] = {
    {"token_embd",         "model.embed_tokens", UNDO_NOTHING},
    {"output_norm",        "model.norm",         UNDO_NOTHING},
    {"output",             "lm_head",            UNDO_NOTHING},
    {"rope_freqs",         "",                   UNDO_ADDED},
    {"rope_factors_long",  "",                   UNDO_ADDED},
    {"rope_factors_short", "",                   UNDO_ADDED},
    {0},
};

/* What most families call the parts of a layer. */
static const struct translation usual[] = {
    {"attn_norm",   "input_layernorm",          UNDO_NOTHING},
    {"attn_q",      "self_attn.q_proj",         UNDO_NOTHING},
    {"attn_k",      "self_attn.k_proj",         UNDO_NOTHING},
    {"attn_v",      "self_attn.v_proj",         UNDO_NOTHING},
    {"attn_q_norm", "self_attn.q_norm",         UNDO_NOTHING},
    {"attn_k_norm", "self_attn.k_norm",         UNDO_NOTHING},
    {"attn_output", "self_attn.o_proj",         UNDO_NOTHING},
    {"ffn_norm",    "post_attention_layernorm", UNDO_NOTHING},
    {"ffn_gate",    "mlp.gate_proj",            UNDO_NOTHING},
    {"ffn_up",      "mlp.up_proj",              UNDO_NOTHING},
    {"ffn_down",    "mlp.down_proj",            UNDO_NOTHING},
    {0},
};

static const struct translation llama[] = {
    {"attn_q", "self_attn.q_proj", UNDO_ROTARY_QUERIES},
    {"attn_k", "self_attn.k_proj", UNDO_ROTARY_KEYS},
    {0},
};

static const struct translation mixtral[] = {
    {"ffn_gate_inp",  "block_sparse_moe.gate",         UNDO_NOTHING},
    {"ffn_gate_exps", "block_sparse_moe.experts.*.w1", UNDO_STACK},
    {"ffn_down_exps", "block_sparse_moe.experts.*.w2", UNDO_STACK},
    {"ffn_up_exps",   "block_sparse_moe.experts.*.w3", UNDO_STACK},
    {0},
};

static const struct translation qwen[] = {
    {"attn_norm",   "ln_1",        UNDO_NOTHING},
    {"attn_qkv",    "attn.c_attn", UNDO_NOTHING},
    {"attn_output", "attn.c_proj", UNDO_NOTHING},
    {"ffn_norm",    "ln_2",        UNDO_NOTHING},
    {"ffn_up",      "mlp.w1",      UNDO_NOTHING},
    {"ffn_gate",    "mlp.w2",      UNDO_NOTHING},
    {"ffn_down",    "mlp.c_proj",  UNDO_NOTHING},
    {0},
};

static const struct translation qwen_experts[] = {
    {"ffn_gate_inp",       "mlp.gate",                    UNDO_NOTHING},
    {"ffn_gate_exps",      "mlp.experts.*.gate_proj",     UNDO_STACK},
    {"ffn_up_exps",        "mlp.experts.*.up_proj",       UNDO_STACK},
    {"ffn_down_exps",      "mlp.experts.*.down_proj",     UNDO_STACK},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate",      UNDO_UNSQUEEZE},
    {"ffn_gate_shexp",     "mlp.shared_expert.gate_proj", UNDO_NOTHING},
    {"ffn_up_shexp",       "mlp.shared_expert.up_proj",   UNDO_NOTHING},
    {"ffn_down_shexp",     "mlp.shared_expert.down_proj", UNDO_NOTHING},
    {0},
};

static const struct translation gemma2[] = {
    {"post_attention_norm", "post_attention_layernorm",   UNDO_NOTHING},
    {"ffn_norm",            "pre_feedforward_layernorm",  UNDO_NOTHING},
    {"post_ffw_norm",       "post_feedforward_layernorm", UNDO_NOTHING},
    {0},
};

static const struct translation phi2_outer[] = {
    {"token_embd",  "model.embed_tokens",    UNDO_NOTHING},
    {"output_norm", "model.final_layernorm", UNDO_NOTHING},
    {"output",      "lm_head",               UNDO_NOTHING},
    {0},
};

static const struct translation phi2[] = {
    {"attn_qkv",    "self_attn.*_proj", UNDO_JOINED_QKV},
    {"attn_output", "self_attn.dense",  UNDO_NOTHING},
    {"ffn_up",      "mlp.fc1",          UNDO_NOTHING},
    {"ffn_down",    "mlp.fc2",          UNDO_NOTHING},
    {0},
};

static const struct translation phi3[] = {
    {"attn_qkv", "self_attn.qkv_proj", UNDO_NOTHING},
    {"ffn_up",   "mlp.gate_up_proj",   UNDO_NOTHING},
    {0},
};

static const struct translation gpt2_outer[] = {
    {"token_embd",    "transformer.wte",  UNDO_NOTHING},
    {"position_embd", "transformer.wpe",  UNDO_NOTHING},
    {"output_norm",   "transformer.ln_f", UNDO_NOTHING},
    {"output",        "lm_head",          UNDO_NOTHING},
    {0},
};

static const struct translation gpt2[] = {
    {"attn_norm",   "ln_1",        UNDO_NOTHING},
    {"attn_qkv",    "attn.c_attn", UNDO_TRANSPOSE},
    {"attn_output", "attn.c_proj", UNDO_TRANSPOSE},
    {"ffn_norm",    "ln_2",        UNDO_NOTHING},
    {"ffn_up",      "mlp.c_fc",    UNDO_TRANSPOSE},
    {"ffn_down",    "mlp.c_proj",  UNDO_TRANSPOSE},
    {0},
};

static const struct family families[] = {
    {"llama mistral3", "llama mistral mixtral ministral3",
     "model.layers.",  llama_outer, {llama, mixtral, usual}, false},
    {"qwen", "qwen",
     "transformer.h.", gpt2_outer,  {qwen},                  false},
    {"qwen2 qwen2vl qwen3", "qwen2 qwen3",
     "model.layers.",  llama_outer, {usual},                 false},
    {"qwen2moe qwen3moe", "qwen2_moe qwen3_moe",
     "model.layers.",  llama_outer, {qwen_experts, usual},   false},
    {"gemma", "gemma",
     "model.layers.",  llama_outer, {usual},                 true},
    {"gemma2 gemma3", "gemma2 gemma3_text",
     "model.layers.",  llama_outer, {gemma2, usual},         true},
    {"phi2", "phi",
     "model.layers.",  phi2_outer,  {phi2, usual},           false},
    {"phi3", "phi3",
     "model.layers.",  llama_outer, {phi3, usual},           false},
    {"phimoe", "phimoe",
     "model.layers.",  llama_outer, {mixtral, usual},        false},
    {"gpt2", "gpt2",
     "transformer.h.", gpt2_outer,  {gpt2},                  false},
};
/* clang-format on */

const struct family *family_of(const char *architecture)
{
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (is_one_of(architecture, families[i].architectures))
            return &families[i];
    }
    return NULL;
}

void families_list(struct buf *out)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buf_printf(out, "%s%s", i ? " " : "", families[i].architectures);
}
