#include "derive/lora/peft_config.h"

#include <math.h>
#include <regex.h>
#include <stdlib.h>
#include <strings.h>

#include "derive/model_config.h"
#include "util/checked.h"
#include "util/text.h"

#define ADAPTER_CONFIG "adapter_config.json"
#define OPERATORS "\\^$*+?()[]{}|"

enum {
    DEFAULT_ALPHA = 8,
    RULES_MAX = 65536,
    EXPRESSIONS_MAX = 256,
    EXPRESSION_SIZE_MAX = 16384, /* with its repetitions written out, as regcomp does */
};

struct alpha_rule {
    const char *key;
    size_t length;
    double alpha;
    bool compiled; /* else the key has no operator but the dot, as a module's full name has */
    regex_t expression;
};

/* ---- alpha_pattern ---- */

/* Python's escape, for POSIX. NULL for one that has no counterpart. */
static const char *translate_escape(char letter, bool in_set)
{
    if (letter == 'd')
        return in_set ? "0-9" : "[0-9]";
    if (letter == 'w')
        return in_set ? "[:alnum:]_" : "[[:alnum:]_]";
    if (letter == '.')
        return in_set ? "." : "\\.";
    return in_set ? NULL : letter == '_' ? "_" : letter == '-' ? "-" : NULL;
}

/* The most copies that an operator makes of what it follows. */
static uint64_t copies_made(const char *at)
{
    char *end;

    if (*at != '{')
        return *at == '+' ? 2 : 1;
    uint64_t copies = strtoull(at + 1, &end, 10);
    if (*end == ',')
        copies = max_u64(copies, strtoull(end + 1, NULL, 10));
    return min_u64(copies, EXPRESSION_SIZE_MAX) + 1;
}

/* False for a key that uses what POSIX lacks, or that would grow past the limit. */
static bool translate(const char *key, struct buf *out)
{
    uint64_t size = 0;
    bool in_set = false;

    for (const char *at = key; *at && size <= EXPRESSION_SIZE_MAX; at++) {
        const char *escape = *at == '\\' ? translate_escape(at[1], in_set) : NULL;
        bool after_group = at > key && strchr(")*+?}", at[-1]);

        size = after_group ? size * copies_made(at) + 1 : size + copies_made(at);
        if (*at == '\\' && !escape)
            return false;
        if (escape) {
            buf_puts(out, escape);
            at++;
            continue;
        }
        buf_putc(out, *at);
        if (!in_set && starts_with(at, "(?:"))
            at += 2;
        else if (!in_set && starts_with(at, "(?"))
            return false;
        in_set = in_set ? *at != ']' : *at == '[';
    }
    return size <= EXPRESSION_SIZE_MAX;
}

static int compile_rule(struct alpha_rule *rule, struct error *error)
{
    struct buf text = {0};

    buf_puts(&text, "^(.*\\.)?(");
    bool translated = translate(rule->key, &text);
    buf_puts(&text, ")$");
    int status = text.failed  ? REG_ESPACE
                 : translated ? regcomp(&rule->expression, text.data, REG_EXTENDED | REG_NOSUB)
                              : REG_BADPAT;
    buf_free(&text);
    rule->compiled = status == 0;
    if (status == REG_ESPACE)
        return fail_memory(error);
    return status == 0 ? 0
                       : fail(error,
                              "the key \"%.200s\" of alpha_pattern is not a regular expression "
                              "that is supported",
                              rule->key);
}

static int read_rules(struct peft_config *config, struct error *error)
{
    const cJSON *pattern = json_get(config->root, "alpha_pattern"), *item;
    size_t count = cJSON_IsObject(pattern) ? (size_t)cJSON_GetArraySize(pattern) : 0,
           expressions = 0;

    if (count == 0)
        return 0;
    if (count > RULES_MAX)
        return fail(error, "alpha_pattern has more keys than the limit of %s",
                    grouped(RULES_MAX).text);
    if (!(config->rules = calloc(count, sizeof *config->rules)))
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
        if (compile_rule(rule, error) < 0)
            return -1;
    }
    return 0;
}

static bool rule_matches(const struct alpha_rule *rule, const char *module, size_t length)
{
    if (rule->compiled)
        return regexec(&rule->expression, module, 0, NULL, 0) == 0;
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

double peft_scale(const struct peft_config *config, const char *module, uint64_t rank)
{
    size_t length = strlen(module), i = 0;

    while (i < config->rule_count && !rule_matches(&config->rules[i], module, length))
        i++;
    double alpha = i < config->rule_count ? config->rules[i].alpha : config->alpha;
    return alpha / (config->rank_stabilised ? sqrt((double)rank) : (double)rank);
}

/* ---- The rest ---- */

static bool is_set(const cJSON *value)
{
    if (cJSON_IsArray(value) || cJSON_IsObject(value))
        return value->child != NULL;
    return cJSON_IsString(value) ? *value->valuestring
                                 : cJSON_IsTrue(value) || cJSON_IsNumber(value);
}

static int refuse_variants(const cJSON *root, struct error *error)
{
    static const char *const other_sums[] = {"target_parameters", "trainable_token_indices",
                                             "layer_replication", "alora_invocation_tokens",
                                             "use_qalora",        "use_bdlora",
                                             "arrow_config",      "kasa_config"};
    static const char *const other_bases[] = {"pissa", "olora", "corda",
                                              "astra", "loftq", "lora_ga"};
    const char *type = json_get_string(root, "peft_type");
    const char *start = json_get_string(root, "init_lora_weights");

    if (!type || !is_one_of(type, "lora"))
        return fail(error, "the peft_type \"%.60s\" is not supported, only LORA", type ? type : "");
    for (size_t i = 0; i < COUNT_OF(other_sums); i++) {
        if (is_set(json_get(root, other_sums[i])))
            return fail(error, "an adapter with %s is not supported", other_sums[i]);
    }
    for (size_t i = 0; start && i < COUNT_OF(other_bases); i++) {
        if (strncasecmp(start, other_bases[i], strlen(other_bases[i])) == 0)
            return fail(error,
                        "init_lora_weights \"%.60s\" alters the base model on loading; have PEFT "
                        "save it as a plain LoRA (path_initial_model_for_weight_conversion)",
                        start);
    }
    return 0;
}

static int read_settings(struct peft_config *config, struct error *error)
{
    const cJSON *root = config->root, *alpha = json_get(root, "lora_alpha");

    if (refuse_variants(root, error) < 0)
        return -1;
    if (alpha && !cJSON_IsNumber(alpha))
        return fail(error, "lora_alpha is not a number");
    config->alpha = alpha ? alpha->valuedouble : DEFAULT_ALPHA;
    config->fan_in_fan_out = cJSON_IsTrue(json_get(root, "fan_in_fan_out"));
    config->dora = cJSON_IsTrue(json_get(root, "use_dora"));
    config->rank_stabilised = cJSON_IsTrue(json_get(root, "use_rslora"));
    return read_rules(config, error);
}

int peft_config_read(const struct checkpoint *adapter, struct peft_config *config,
                     struct error *error)
{
    struct model_config file = {0};
    int result = config_file_read(adapter, ADAPTER_CONFIG, &file, error);

    if (!(config->source = file.source))
        return fail(error, "has no " ADAPTER_CONFIG " beside it, or none that is vouched for");
    if (result == 0)
        result =
            (config->root = json_parse(file.document, error)) ? read_settings(config, error) : -1;
    model_config_free(&file);
    return result < 0 ? fail_within(error, ADAPTER_CONFIG) : 0;
}

void peft_config_free(struct peft_config *config)
{
    for (size_t i = 0; i < config->rule_count; i++) {
        if (config->rules[i].compiled)
            regfree(&config->rules[i].expression);
    }
    free(config->rules);
    cJSON_Delete(config->root);
}
