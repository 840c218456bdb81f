/* torchtitan 0.2, 0.3 and 0.5, which record no settings. */
#include "derive/like/layout.h"

#define LAYER "layers.#."
#define QKV LAYER "attention.qkv_linear."
#define DENSE LAYER "feed_forward."
#define EXPERT_2 LAYER "moe.experts.#."
#define EXPERT_3 LAYER "moe.routed_experts.inner_experts.#."
#define EXPERT_5 DENSE "routed_experts.#."

/* clang-format off */
static const struct rule rules[] = {
    {EMBEDDING,                            "tok_embeddings.*",         CUT_NOTHING},
    {FINAL_NORM,                           "norm.*",                   CUT_NOTHING},
    {HEAD,                                 "output.*",                 CUT_NOTHING},
    {HEAD,                                 "lm_head.*",                CUT_NOTHING},
    {IN_LAYER("input_layernorm"),          LAYER "attention_norm.*",   CUT_NOTHING},
    {IN_LAYER("post_attention_layernorm"), LAYER "ffn_norm.*",         CUT_NOTHING},
    {ATTENTION("q_proj"),                  LAYER "attention.wq.*",     CUT_NOTHING},
    {ATTENTION("q_proj"),                  QKV "wq.*",                 CUT_NOTHING},
    {ATTENTION("q_proj"),                  QKV "wqkv.*",               CUT_QUERIES},
    {ATTENTION("k_proj"),                  LAYER "attention.wk.*",     CUT_NOTHING},
    {ATTENTION("k_proj"),                  QKV "wk.*",                 CUT_NOTHING},
    {ATTENTION("k_proj"),                  QKV "wqkv.*",               CUT_KEYS},
    {ATTENTION("v_proj"),                  LAYER "attention.wv.*",     CUT_NOTHING},
    {ATTENTION("v_proj"),                  QKV "wv.*",                 CUT_NOTHING},
    {ATTENTION("v_proj"),                  QKV "wqkv.*",               CUT_VALUES},
    {ATTENTION("o_proj"),                  LAYER "attention.wo.*",     CUT_NOTHING},
    {ATTENTION("q_norm"),                  LAYER "attention.q_norm.*", CUT_NOTHING},
    {ATTENTION("k_norm"),                  LAYER "attention.k_norm.*", CUT_NOTHING},
    {IN_LAYER("mlp.gate_proj"),            DENSE "w1.*",               CUT_NOTHING},
    {IN_LAYER("mlp.gate_proj"),            DENSE "w13.*",              CUT_GATE},
    {IN_LAYER("mlp.up_proj"),              DENSE "w3.*",               CUT_NOTHING},
    {IN_LAYER("mlp.up_proj"),              DENSE "w13.*",              CUT_UP},
    {IN_LAYER("mlp.down_proj"),            DENSE "w2.*",               CUT_NOTHING},
    {ROUTER,                               LAYER "moe.router.gate.*",  CUT_NOTHING},
    {ROUTER,                               DENSE "router.gate.*",      CUT_NOTHING},
    {EXPERT_GATE,                          EXPERT_2 "w1",              CUT_NOTHING},
    {EXPERT_GATE,                          EXPERT_3 "w1_EFD",          CUT_NOTHING},
    {EXPERT_GATE,                          EXPERT_5 "w13.*",           CUT_GATE},
    {EXPERT_UP,                            EXPERT_2 "w3",              CUT_NOTHING},
    {EXPERT_UP,                            EXPERT_3 "w3_EFD",          CUT_NOTHING},
    {EXPERT_UP,                            EXPERT_5 "w13.*",           CUT_UP},
    {EXPERT_DOWN,                          EXPERT_2 "w2",              CUT_NOTHING},
    {EXPERT_DOWN,                          EXPERT_3 "w2_EDF",          CUT_NOTHING},
    {EXPERT_DOWN,                          EXPERT_5 "w2.*",            CUT_NOTHING},
    {0},
};
/* clang-format on */

/* It has no Qwen2 or Mixtral, so nothing tells how a port of them would order q and k. */
const struct trainer_layout torchtitan_layout = {
    .name = "torchtitan",
    .layers = "layers.",
    .mark = ".attention.wo.weight",
    .model_types = "llama mistral qwen3 qwen3_moe",
    .rules = rules,
    .paired = "llama mistral",
    .zeros = ".expert_bias .expert_bias_E",
};
