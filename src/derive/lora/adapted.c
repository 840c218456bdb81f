/*
 * Whether PEFT runs a pair that the file holds. It wraps only the modules that the configuration
 * chooses, and a wrapper has no effect where the model reads the module's weight without calling
 * it.
 */
#include "derive/hf/loaded.h"
#include "derive/lora/pattern.h"
#include "derive/lora/peft.h"
#include "derive/settings.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    LAYER_PATTERNS_MAX = 64
};

/* clang-format off */
/* What PEFT takes for a target_modules that is not given. */
static const struct {
    const char *model_types;
    const char *modules; /* names, or after a ^ a regular expression */
} defaults[] = {
    {"llama llama4 mistral mixtral gemma gemma2 gemma3_text qwen2 qwen3 stablelm bart opt gptj "
     "gpt_neo",                                                 "q_proj v_proj"},
    {"bloom gpt_neox chatglm falcon RefinedWeb RefinedWebModel", "query_key_value"},
    {"bert roberta xlm-roberta electra layoutlm",               "query value"},
    {"t5 mt5",           "q v"},
    {"blip-2",           "q v q_proj v_proj"},
    {"gpt2 gpt_bigcode", "c_attn"},
    {"btlm",             "c_attn c_proj"},
    {"deberta",          "in_proj"},
    {"deberta-v2",       "query_proj value_proj"},
    {"mpt",              "Wqkv"},
    {"codegen",          "qkv_proj"},
    {"phi",              "q_proj v_proj fc1 fc2"},
    {"nemotron_h",       "q_proj k_proj v_proj o_proj"},
    {"rwkv",             "key value receptance output"},
    {"rwkv7",            "r_proj k_proj v_proj o_proj key value"},
    {"gemma4",           "^.*language_model\\..*\\.(q_proj|v_proj)"},
};

/* The modules that transformers never calls. Torch's MultiheadAttention has such an out_proj. */
static const struct {
    const char *model_types;
    const char *modules;
    bool called_if_quantised;
} bypasses[] = {
    {"jamba falcon_mamba", ".dt_proj", true},
    {"mamba",              ".dt_proj", false},
    {"wavlm",              ".attention.q_proj .attention.k_proj .attention.v_proj .attention.out_proj", false},
    {"wavlm wav2vec2 wav2vec2-bert wav2vec2-conformer data2vec-audio unispeech-sat", ".kernel", false},
    {"siglip_vision_model siglip2_vision_model phi4_multimodal", ".head.attention.out_proj", false},
    {"aria",               ".multihead_attn.out_proj", false},
    {"bridgetower",        ".attn.out_proj", false},
    {"mask2former",        ".cross_attn.out_proj", false},
    {"detr conditional_detr dab-detr", ".bbox_attention.k_proj .bbox_attention.k_linear", false},
    {"longcat_flash",      ".router.classifier", false},
    {"mobilebert",         ".predictions.dense .predictions.decoder", false},
    {"deberta deberta-v2 sew-d", ".rel_embeddings", false},
    {"qwen2_audio voxtral audioflamingo3", ".embed_positions", false},
    {"siglip2_vision_model", ".vision_model.embeddings.position_embedding", false},
    {"glm4v glm4v_moe",    ".visual.embeddings.position_embedding", false},
};
/* clang-format on */

static int read_modules(struct merge *merge, const cJSON *root, const char *key,
                        struct module_set *set)
{
    const cJSON *setting = json_get(root, key);
    const cJSON *names = cJSON_IsArray(setting) ? setting : NULL, *name;

    if (cJSON_IsString(setting) && *setting->valuestring)
        return (set->pattern =
                    pattern_new(merge->arena, "(?:", setting->valuestring, ")\\z", merge->error))
                   ? 0
                   : fail_within(merge->error, "%s", key);
    if (!names && setting_is_set(setting))
        return fail(merge->error, "%s is neither a list nor a regular expression", key);
    cJSON_ArrayForEach (name, names) {
        if (cJSON_IsString(name) && !map_add(&set->names, name->valuestring, merge))
            return fail_memory(merge->error);
    }
    return 0;
}

static int read_default(struct merge *merge, struct module_choice *choice)
{
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        const char *modules = defaults[i].modules;

        if (!is_one_of(merge->model_type.text, defaults[i].model_types))
            continue;
        if (*modules == '^')
            return (choice->targets.pattern =
                        pattern_new(merge->arena, "", modules, "\\z", merge->error))
                       ? 0
                       : -1;
        for (size_t length; *modules; modules += length + (modules[length] == ' ')) {
            if (!map_put(&choice->targets.names, modules, length = strcspn(modules, " "), merge))
                return fail_memory(merge->error);
        }
        return 0;
    }
    /* PEFT cannot load it as it is, so only the tensors tell what was meant. */
    choice->all = true;
    return 0;
}

/* Each matches up to the end of a layer's number and its dot. */
static int add_layer_pattern(struct merge *merge, const cJSON *name, struct module_choice *choice)
{
    const struct pattern *pattern =
        cJSON_IsString(name) && *name->valuestring
            ? pattern_new(merge->arena, "(?:^|.*?\\.)", name->valuestring, "\\.\\d+\\.",
                          merge->error)
            : pattern_new(merge->arena, "", ".*?\\.[^.]*", "\\.\\d+\\.", merge->error);

    if (!pattern)
        return fail_within(merge->error, "layers_pattern");
    return VEC_PUSH(&choice->layer_patterns, pattern) ? 0 : fail_memory(merge->error);
}

int module_choice_read(struct merge *merge, const cJSON *root, struct module_choice *choice)
{
    const cJSON *targets = json_get(root, "target_modules");
    const cJSON *layers = json_get(root, "layers_to_transform");
    const cJSON *names = json_get(root, "layers_pattern");

    choice->linear = cJSON_IsString(targets) && is_one_of(targets->valuestring, "all-linear");
    if (read_modules(merge, root, "exclude_modules", &choice->excluded) < 0 ||
        (!targets || cJSON_IsNull(targets) ? read_default(merge, choice)
         : choice->linear                  ? 0
                          : read_modules(merge, root, "target_modules", &choice->targets)) < 0)
        return -1;
    if (!cJSON_IsNumber(layers) && !setting_is_set(layers))
        return 0;
    choice->layers = layers;
    if (!cJSON_IsArray(names) || !names->child)
        return add_layer_pattern(merge, names, choice);
    if (cJSON_GetArraySize(names) > LAYER_PATTERNS_MAX)
        return fail(merge->error, "layers_pattern has more names than the limit of %d",
                    LAYER_PATTERNS_MAX);
    for (const cJSON *name = names->child; name; name = name->next) {
        if (add_layer_pattern(merge, name, choice) < 0)
            return -1;
    }
    return 0;
}

/* 1 if the expression matches all of its name, or a name of the list is its last components. */
static int set_has(const struct module_set *set, const char *module, struct error *error)
{
    if (set->pattern)
        return pattern_match(set->pattern, module, NULL, error);
    for (const char *dot = strchr(module, '.'); dot; dot = strchr(dot + 1, '.')) {
        if (map_find(&set->names, dot + 1))
            return 1;
    }
    return map_find(&set->names, module) != NULL;
}

static int is_in_layers(const struct module_choice *choice, const char *module, struct error *error)
{
    const cJSON *layer = cJSON_IsArray(choice->layers) ? choice->layers->child : choice->layers;
    uint64_t number, listed;
    size_t end = 0;
    int found = 0;

    for (size_t i = 0; i < choice->layer_patterns.count && found == 0; i++)
        found = pattern_match(choice->layer_patterns.items[i], module, &end, error);
    const char *dot = found > 0 && end > 0 ? memrchr(module, '.', --end) : NULL;
    if (!dot || !parse_u64(dot + 1, (size_t)(module + end - dot - 1), &number))
        return found < 0 ? -1 : 0;
    while (layer && !(json_u64(layer, &listed) && listed == number))
        layer = layer == choice->layers ? NULL : layer->next;
    return layer != NULL;
}

/* Sets *setting to the one that leaves a module of this name out, or to NULL. */
static int find_setting(const struct peft *peft, const char *module, bool linear,
                        const char **setting)
{
    const struct module_choice *choice = &peft->config.choice;
    struct error *error = peft->merge->error;
    int excluded = set_has(&choice->excluded, module, error);
    int targeted =
        choice->all || (choice->linear && linear) ? 1 : set_has(&choice->targets, module, error);
    /* A module that is chosen by its whole name, or by an expression, is so in any layer. */
    bool by_suffix = choice->targets.names.count > 0 && !map_find(&choice->targets.names, module);
    int in_layers = choice->layers && by_suffix ? is_in_layers(choice, module, error) : 1;

    *setting = excluded     ? "exclude_modules"
               : !targeted  ? "target_modules"
               : !in_layers ? "layers_to_transform"
                            : NULL;
    return excluded < 0 || targeted < 0 || in_layers < 0 ? -1 : 0;
}

/* "all-linear" is without embeddings, convolutions and the language model's head. */
static bool counts_as_linear(const struct merge *merge, const struct target *target, bool embedding)
{
    return !embedding && target->tensor.rank == 2 &&
           (target != merge->vocabulary.head || merge->has_own_code);
}

/*
 * As transformers 5 fuses experts, PEFT turns an expression into the last components of what it
 * matches, and adapts the experts and routers that a list names in every layer.
 */
static bool depends_on_fusion(const struct peft *peft, const char *module, const char *setting)
{
    bool routed = strstr(module, ".experts.") || ends_with(module, ".gate");

    return peft->merge->fused_experts.count > 0 &&
           (peft->config.choice.targets.pattern ||
            (routed && strcmp(setting, "target_modules") != 0));
}

/* What transformers 5 calls the module. NULL when memory runs out. */
static const char *newest_name(const struct merge *merge, const char *module)
{
    struct loaded_name names[LOADED_NAMES_MAX];
    const char *weight = arena_printf(merge->arena, "%s.weight", module);
    size_t count = weight ? loaded_names(merge->arena, merge->model_type.text, weight, names) : 0;

    while (count > 0 && (names[count - 1].parts || !ends_with(names[count - 1].name, ".weight")))
        count--;
    weight = count > 0 ? names[count - 1].name : NULL;
    return weight ? arena_text(merge->arena, weight, strlen(weight) - strlen(".weight")) : NULL;
}

int module_left_out_by(const struct peft *peft, const char *module, const struct target *target,
                       bool embedding, const char **setting)
{
    struct merge *merge = peft->merge;
    const char *newest = newest_name(merge, module);
    bool linear = counts_as_linear(merge, target, embedding);
    const char *as_saved;

    if (!newest)
        return fail_memory(merge->error);
    if (find_setting(peft, module, linear, &as_saved) < 0 ||
        find_setting(peft, newest, linear, setting) < 0)
        return -1;
    /* An older adapter's settings have the names that its modules had when it was trained. */
    if (!as_saved && *setting && strcmp(*setting, "exclude_modules") != 0)
        *setting = NULL;
    if (*setting && (!as_saved || depends_on_fusion(peft, module, *setting)))
        return fail(
            merge->error,
            "has a pair for %.300s, which %s leaves out under some versions of transformers "
            "and not under others; take the pair out of the file, or change that setting",
            module, *setting);
    return 0;
}

bool module_is_bypassed(const struct merge *merge, const struct target *target)
{
    bool quantised = strcmp(merge->base->format, "dequantized") == 0;

    for (size_t i = 0; i < COUNT_OF(bypasses); i++) {
        if (target_is_in(target, bypasses[i].modules) &&
            model_config_type_is(&merge->config, bypasses[i].model_types))
            return !(quantised && bypasses[i].called_if_quantised);
    }
    return false;
}
