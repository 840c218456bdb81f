/* PEFT's adapter_config.json. */
#include <math.h>
#include <stdlib.h>

#include "derive/lora/pattern.h"
#include "derive/lora/peft.h"
#include "derive/settings.h"
#include "util/checked.h"
#include "util/text.h"

#define WRAPPER "base_model.model."
/* Each is read, or says how it was trained, or what the tensors show anyway. */
#define KEYS                                                                                       \
    "peft_type task_type auto_mapping peft_version base_model_name_or_path revision "              \
    "inference_mode "                                                                              \
    "r lora_alpha rank_pattern alpha_pattern use_rslora use_dora fan_in_fan_out bias lora_bias "   \
    "target_modules target_parameters exclude_modules layers_to_transform layers_pattern "         \
    "modules_to_save trainable_token_indices ensure_weight_tying modules_to_tie "                  \
    "target_modules_to_tie init_lora_weights lora_dropout megatron_config megatron_core "          \
    "loftq_config eva_config corda_config astra_config lora_ga_config qalora_group_size "          \
    "runtime_config merge_weights unsloth_fixed unsloth_version unsloth_training_method "          \
    "lora_dtype lorap_lr_ratio lorap_emb_lr"
#define OPERATORS "\\^$*+?()[]{}|"

enum {
    DEFAULT_ALPHA = 8,
    NAMES_MAX = 4096,
    RULES_MAX = 65536,
    EXPRESSIONS_MAX = 256,
};

struct alpha_rule {
    const char *key;
    size_t length;
    double alpha;
    const struct pattern
        *pattern; /* NULL if the key has no operator but the dot, as a full name has */
};

/* ---- alpha_pattern ---- */

static int read_rules(struct arena *arena, struct peft_config *config, struct error *error)
{
    const cJSON *pattern = json_get(config->root, "alpha_pattern"), *item;
    size_t count = cJSON_IsObject(pattern) ? (size_t)cJSON_GetArraySize(pattern) : 0,
           expressions = 0;

    if (count == 0)
        return 0;
    if (count > RULES_MAX)
        return fail(error, "alpha_pattern has more keys than the limit of %s",
                    grouped(RULES_MAX).text);
    if (!(config->rules = arena_array(arena, count, sizeof *config->rules)))
        return fail_memory(error);
    cJSON_ArrayForEach (item, pattern) {
        struct alpha_rule *rule = &config->rules[config->rule_count++];

        *rule = (struct alpha_rule){
            .key = item->string, .length = strlen(item->string), .alpha = item->valuedouble};
        if (!cJSON_IsNumber(item))
            return fail(error, "the alpha of \"%.200s\" is not a number", rule->key);
        if (!strpbrk(rule->key, OPERATORS))
            continue;
        if (++expressions > EXPRESSIONS_MAX)
            return fail(error, "alpha_pattern has more regular expressions than the limit of %d",
                        EXPRESSIONS_MAX);
        if (!(rule->pattern = pattern_new(arena, "(.*\\.)?(", rule->key, ")$", error)))
            return fail_within(error, "alpha_pattern");
    }
    return 0;
}

static bool ends_with_key(const struct alpha_rule *rule, const char *module, size_t length)
{

    if (rule->length > length)
        return false;
    const char *tail = module + length - rule->length;
    if (tail > module && tail[-1] != '.')
        return false;
    for (size_t i = 0; i < rule->length; i++) {
        if (rule->key[i] != tail[i] && rule->key[i] != '.')
            return false;
    }
    return true;
}

int peft_alpha(const struct peft_config *config, const char *module, double *alpha,
               struct error *error)
{
    size_t length = strlen(module);
    int found = 0;

    for (size_t i = 0; i < config->rule_count && found == 0; i++) {
        const struct alpha_rule *rule = &config->rules[i];

        found = rule->pattern ? pattern_match(rule->pattern, module, NULL, error)
                              : ends_with_key(rule, module, length);
        *alpha = rule->alpha;
    }
    *alpha = found ? *alpha : config->alpha;
    return found < 0 ? -1 : 0;
}

double peft_scale(const struct peft_config *config, double alpha, uint64_t rank)
{
    return config->root ? alpha / (config->rank_stabilised ? sqrt((double)rank) : (double)rank) : 1;
}

/* ---- Lists of modules ---- */

bool names_module(const char *key, const char *name, size_t length)
{
    size_t size = strlen(key);

    return size <= length && memcmp(name + length - size, key, size) == 0 &&
           (size == length || name[length - size - 1] == '.');
}

/* PEFT takes any end of a module's name here, even within a component. */
bool peft_saves_module(const struct peft_config *config, const char *tensor_name)
{
    const cJSON *keys = json_get(config->root, "modules_to_save"), *key;

    cJSON_ArrayForEach (key, keys) {
        const char *text = cJSON_IsString(key) ? key->valuestring : "";

        for (const char *at = tensor_name; *text && (at = strstr(at, text)); at++) {
            if (at[strlen(text)] == '.')
                return true;
        }
    }
    return false;
}

bool peft_targets_parameter(const struct peft_config *config, const char *name)
{
    const cJSON *keys = json_get(config->root, "target_parameters"), *key;

    cJSON_ArrayForEach (key, keys) {
        if (cJSON_IsString(key) && names_module(key->valuestring, name, strlen(name)))
            return true;
    }
    return false;
}

const cJSON *peft_token_indices(const struct peft_config *config, const char *module)
{
    const cJSON *all = json_get(config->root, "trainable_token_indices"), *own;

    if (!cJSON_IsObject(all))
        return all;
    cJSON_ArrayForEach (own, all) {
        if (ends_with(module, own->string))
            return own;
    }
    /* The tied side of the only one. */
    return cJSON_GetArraySize(all) == 1 ? all->child : NULL;
}

/* ---- The rest ---- */

static int refuse_variants(const struct merge *merge, const cJSON *root)
{
    static const char *const other_sums[] = {"layer_replication", "alora_invocation_tokens",
                                             "use_qalora",        "use_bdlora",
                                             "arrow_config",      "kasa_config"};
    static const char *const lists[] = {"modules_to_save", "target_parameters",
                                        "layers_to_transform"};
    const char *type = json_get_string(root, "peft_type");
    const char *start = json_get_string(root, "init_lora_weights");
    struct error *error = merge->error;

    if (!type || !is_one_of(type, "lora"))
        return fail(error, "the peft_type \"%.60s\" is not supported, only LORA", type ? type : "");
    for (size_t i = 0; i < COUNT_OF(other_sums); i++) {
        if (setting_is_set(json_get(root, other_sums[i])))
            return fail(error, "an adapter with %s is not supported", other_sums[i]);
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (cJSON_GetArraySize(json_get(root, lists[i])) > NAMES_MAX)
            return fail(error, "%s has more names than the limit of %s", lists[i],
                        grouped(NAMES_MAX).text);
    }
    if (start && !is_one_of(start, "true false gaussian eva orthogonal mica nora"))
        return fail(error,
                    "init_lora_weights \"%.60s\" may alter the base model on loading; have PEFT "
                    "save it as a plain LoRA (path_initial_model_for_weight_conversion)",
                    start);
    if (settings_check(merge->job, root, KEYS, "the adapter", error) == 0)
        return 0;
    error->code = EINVAL;
    return -1;
}

int peft_read_settings(const struct merge *merge, struct peft_config *config)
{
    struct error *error = merge->error;
    const cJSON *root = config->root, *alpha = json_get(root, "lora_alpha");

    if (refuse_variants(merge, root) < 0)
        return -1;
    if (alpha && !cJSON_IsNumber(alpha))
        return fail(error, "lora_alpha is not a number");
    config->alpha = alpha ? alpha->valuedouble : DEFAULT_ALPHA;
    config->fan_in_fan_out = cJSON_IsTrue(json_get(root, "fan_in_fan_out"));
    config->dora = cJSON_IsTrue(json_get(root, "use_dora"));
    config->lora_bias = cJSON_IsTrue(json_get(root, "lora_bias"));
    config->keeps_ties = cJSON_IsTrue(json_get(root, "ensure_weight_tying"));
    config->rank_stabilised = cJSON_IsTrue(json_get(root, "use_rslora"));
    return read_rules(merge->arena, config, error);
}

const char *peft_own_name(const struct peft_config *config, const char *name)
{
    if (config->component)
        return starts_with(name, config->component) ? name + strlen(config->component) : NULL;
    return starts_with(name, WRAPPER) ? name + strlen(WRAPPER) : name;
}

int peft_config_read(struct merge *merge, struct peft_config *config)
{
    struct model_config file = {0};
    struct error *error = merge->error;
    int result = config_file_read(merge->adapter->checkpoint, ADAPTER_CONFIG, &file, error);

    /* diffusers goes by the tensors. */
    config->choice.all = !file.source;
    if (!(config->source = file.source))
        return diffusers_config_read(merge, config);
    if (result == 0)
        result = (config->root = json_parse(file.document, error))
                     ? peft_read_settings(merge, config)
                     : -1;
    if (result == 0)
        result = module_choice_read(merge, config->root, &config->choice);
    model_config_free(&file);
    return result < 0 ? fail_within(error, ADAPTER_CONFIG) : 0;
}

void peft_config_free(struct peft_config *config)
{
    map_free(&config->choice.targets.names);
    map_free(&config->choice.excluded.names);
    free(config->choice.layer_patterns.items);
    cJSON_Delete(config->root);
}
