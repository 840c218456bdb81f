/* Megatron-LM and Megatron-Bridge. */
#include <string.h>

#include "derive/like/layout.h"
#include "format/settings/settings.h"

#define ARGUMENTS_FILE "common.pt"
#define YAML_FILE "run_config.yaml"
#define LAYER "decoder.layers.#."
#define QKV LAYER "self_attention.linear_qkv."
#define EXPERT LAYER "mlp.experts.experts.#."

/* clang-format off */
static const struct rule rules[] = {
    {EMBEDDING,                            "embedding.word_embeddings.*",        CUT_PADDING},
    {HEAD,                                 "output_layer.*",                     CUT_PADDING},
    {FINAL_NORM,                           "decoder.final_layernorm.*",          CUT_NOTHING},
    {IN_LAYER("input_layernorm"),          QKV "layer_norm_*",                   CUT_NOTHING},
    {IN_LAYER("input_layernorm"),          LAYER "input_layernorm.*",            CUT_NOTHING},
    {ATTENTION("q_proj"),                  QKV "*",                              CUT_QUERIES},
    {ATTENTION("k_proj"),                  QKV "*",                              CUT_KEYS},
    {ATTENTION("v_proj"),                  QKV "*",                              CUT_VALUES},
    {ATTENTION("o_proj"),                  LAYER "self_attention.linear_proj.*", CUT_NOTHING},
    {ATTENTION("q_norm"),                  LAYER "self_attention.q_layernorm.*", CUT_NOTHING},
    {ATTENTION("k_norm"),                  LAYER "self_attention.k_layernorm.*", CUT_NOTHING},
    {IN_LAYER("post_attention_layernorm"), LAYER "mlp.linear_fc1.layer_norm_*",  CUT_NOTHING},
    {IN_LAYER("post_attention_layernorm"), LAYER "pre_mlp_layernorm.*",          CUT_NOTHING},
    {IN_LAYER("mlp.gate_proj"),            LAYER "mlp.linear_fc1.*",             CUT_GATE},
    {IN_LAYER("mlp.gate_proj"),            LAYER "mlp.linear_fc1.*_w",           CUT_NOTHING},
    {IN_LAYER("mlp.up_proj"),              LAYER "mlp.linear_fc1.*",             CUT_UP},
    {IN_LAYER("mlp.up_proj"),              LAYER "mlp.linear_fc1.*_v",           CUT_NOTHING},
    {IN_LAYER("mlp.down_proj"),            LAYER "mlp.linear_fc2.*",             CUT_NOTHING},
    {ROUTER,                               LAYER "mlp.router.*",                 CUT_NOTHING},
    {EXPERT_GATE,                          EXPERT "linear_fc1.*",                CUT_GATE},
    {EXPERT_GATE,                          EXPERT "linear_fc1.*_w",              CUT_NOTHING},
    {EXPERT_UP,                            EXPERT "linear_fc1.*",                CUT_UP},
    {EXPERT_UP,                            EXPERT "linear_fc1.*_v",              CUT_NOTHING},
    {EXPERT_DOWN,                          EXPERT "linear_fc2.*",                CUT_NOTHING},
    {0},
};

/* Under one name in the pickled arguments and in run_config.yaml. */
static const struct setting shared_settings[] = {
    {"num_attention_heads",                      .fact = FACT_HEADS},
    {"kv_channels",                              .fact = FACT_HEAD_WIDTH},
    {"num_layers",                               .fact = FACT_LAYERS},
    {"layernorm_zero_centered_gamma",            .fact = FACT_OFF},
    {"rotary_interleaved",                       .fact = FACT_OFF},
    {"moe_mlp_glu_interleave_size",              .fact = FACT_OFF},
    {"attention_output_gate",                    .fact = FACT_OFF},
    {"multi_latent_attention",                   .fact = FACT_OFF},
    {"normalization",                            .word = "RMSNorm"},
    {"position_embedding_type",                  .word = "rope"},
    {"rotary_percent",                           .fact = FACT_ON},
    {"rotary_base",                              .fact = FACT_ROPE_BASE},
    {"layernorm_epsilon",                        .fact = FACT_EPSILON},
    {"moe_router_topk",                          .fact = FACT_EXPERTS_USED},
    {"moe_router_pre_softmax",                   .fact = FACT_ROUTES_RAW},
    {"moe_router_score_function",                .word = "softmax"},
    {"moe_router_topk_scaling_factor",           .fact = FACT_ON},
    {"moe_router_group_topk",                    .fact = FACT_OFF},
    {"apply_residual_connection_post_layernorm", .fact = FACT_OFF},
    {"activation_func_clamp_value",              .fact = FACT_OFF},
    {"glu_linear_offset",                        .fact = FACT_OFF},
    {"softmax_type",                             .word = "vanilla"},
    {"no_rope_freq",                             .fact = FACT_OFF},
    {"softmax_scale",                            .fact = FACT_OFF},
    {"qk_l2_norm",                               .fact = FACT_OFF},
    {"use_mup",                                  .fact = FACT_OFF},
    {0},
};

/* Without group_query_attention, num_query_groups holds a 1 that is not used. */
static const struct setting argument_settings[] = {
    {"num_query_groups",    .fact = FACT_KEY_HEADS,   .when = "group_query_attention"},
    {"num_attention_heads", .fact = FACT_KEY_HEADS,   .when = "!group_query_attention"},
    {"rope_scaling_factor", .fact = FACT_ROPE_FACTOR, .when = "use_rope_scaling"},
    {"rotary_seq_len_interpolation_factor", .fact = FACT_ROPE_FACTOR},
    {"use_rope_scaling",                    .fact = FACT_ROPE_LLAMA3},
    {"apply_layernorm_1p",                  .fact = FACT_OFF},
    {"num_experts",                         .fact = FACT_EXPERTS},
    {"untie_embeddings_and_output_weights", .fact = FACT_UNTIED},
    {"swiglu",                              .fact = FACT_ON},
    {"norm_epsilon",                        .fact = FACT_EPSILON},
    {0},
};

static const struct setting yaml_settings[] = {
    {"num_query_groups",                    .fact = FACT_KEY_HEADS},
    {"rope_scaling_factor",                 .fact = FACT_ROPE_FACTOR, .when = "rope_scaling"},
    {"seq_len_interpolation_factor",        .fact = FACT_ROPE_FACTOR},
    {"rope_scaling",                        .fact = FACT_ROPE_LLAMA3},
    {"num_moe_experts",                     .fact = FACT_EXPERTS},
    {"share_embeddings_and_output_weights", .fact = FACT_TIED},
    {"gated_linear_unit",                   .fact = FACT_ON},
    {"activation_func",                     .word = "silu"},
    {0},
};
/* clang-format on */

static void compare_both(struct settings_check *check, struct json_span recorded,
                         const struct setting *own)
{
    compare_settings(check, recorded, "", shared_settings);
    compare_settings(check, recorded, "", own);
}

static int compare_arguments(struct settings_check *check, struct checkpoint *checkpoint,
                             struct source *source, uint64_t offset, uint64_t length,
                             struct error *error)
{
    struct buf json = {0};
    int result = settings_from_arguments(source, offset, length, &json, error);

    if (result == 0)
        compare_both(check, (struct json_span){json.data, json.length}, argument_settings);
    buf_free(&json);
    return result < 0 ? fail_within(error, "%s", source_path(source))
                      : checkpoint_rest_on(checkpoint, source, error);
}

static int compare_yaml(struct settings_check *check, struct checkpoint *checkpoint,
                        struct source *source, struct error *error)
{
    struct json_span model, transformer;
    struct buf json = {0};
    int result = settings_from_yaml(source, &json, error);

    if (result == 0 && json_member((struct json_span){json.data, json.length}, "model", &model)) {
        compare_both(check, model, yaml_settings);
        if (json_member(model, "transformer", &transformer))
            compare_both(check, transformer, yaml_settings);
    }
    buf_free(&json);
    return result < 0 ? fail_within(error, "%s", source_path(source))
                      : checkpoint_rest_on(checkpoint, source, error);
}

/* The arguments are in an entry from 0.19 on, before that in common.pt, or beside the tensors. */
static int compare(struct settings_check *check, struct checkpoint *checkpoint, struct error *error)
{
    const struct neighbours *beside = checkpoint->neighbours;
    struct source *common = strcmp(checkpoint->format, "pytorch") == 0
                                ? checkpoint->params.list.items[0].header
                                : beside->find(beside->context, ARGUMENTS_FILE);
    struct source *yaml = beside->find(beside->context, YAML_FILE);

    for (const struct attachment *entry = checkpoint->attachments; entry; entry = entry->next) {
        if (compare_arguments(check, checkpoint, entry->source, entry->offset, entry->length,
                              error) < 0)
            return -1;
    }
    if (common &&
        compare_arguments(check, checkpoint, common, 0, source_found_size(common), error) < 0)
        return -1;
    return yaml ? compare_yaml(check, checkpoint, yaml, error) : 0;
}

const struct trainer_layout megatron_layout = {
    .name = "Megatron",
    .layers = "decoder.layers.",
    .mark = ".self_attention.linear_proj.weight",
    .model_types = "llama mistral mixtral qwen2 qwen3 qwen3_moe",
    .rules = rules,
    .zeros = ".router.expert_bias",
    .records = {ARGUMENTS_FILE, YAML_FILE},
    .compare = compare,
};
