#include "derive/like/settings.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/text.h"

#define TOLERANCE 1e-6 /* a GGUF keeps its numbers as float32 */

const char *const fact_keys[FACT_COUNT] = {
    [FACT_LAYERS] = "num_hidden_layers",      [FACT_HEADS] = "num_attention_heads",
    [FACT_KEY_HEADS] = "num_key_value_heads", [FACT_HEAD_WIDTH] = "head_dim",
    [FACT_EXPERTS] = "num_local_experts",     [FACT_EXPERTS_USED] = "num_experts_per_tok",
    [FACT_ROUTES_RAW] = "norm_topk_prob",     [FACT_TIED] = "tie_word_embeddings",
    [FACT_UNTIED] = "tie_word_embeddings",    [FACT_EPSILON] = "rms_norm_eps",
    [FACT_ROPE_BASE] = "rope_theta",          [FACT_ROPE_FACTOR] = "rope scaling factor",
    [FACT_ROPE_LLAMA3] = "rope_type",
};

double number_in_json(struct json_span value)
{
    if (value.text[0] == 't' || value.text[0] == 'f')
        return value.text[0] == 't';
    return strchr("-0123456789", value.text[0]) ? strtod(value.text, NULL) : (double)NAN;
}

static double configured(const struct model_config *config, const char *key, double fallback)
{
    struct json_span value;

    return model_config_get(config, key, &value) ? number_in_json(value) : fallback;
}

/* transformers 5 has rope_parameters, where 4 had rope_theta and rope_scaling. */
static void read_rope(const struct model_config *config, double *facts)
{
    struct json_span rope, value;

    facts[FACT_ROPE_FACTOR] = 1;
    facts[FACT_ROPE_LLAMA3] = 0;
    if (!model_config_get(config, "rope_parameters", &rope) &&
        !model_config_get(config, "rope_scaling", &rope))
        return;
    if (json_member(rope, "full_attention", &value))
        rope = value;
    if (json_member(rope, "rope_theta", &value))
        facts[FACT_ROPE_BASE] = number_in_json(value);
    if (json_member(rope, "factor", &value))
        facts[FACT_ROPE_FACTOR] = number_in_json(value);
    facts[FACT_ROPE_LLAMA3] = is_one_of(json_word(rope, "rope_type").text, "llama3") ||
                              is_one_of(json_word(rope, "type").text, "llama3");
}

void read_facts(const struct model_config *config, double *facts)
{
    for (size_t fact = 0; fact < FACT_ON; fact++)
        facts[fact] = configured(config, fact_keys[fact], NAN);
    facts[FACT_EXPERTS] = configured(config, "num_experts", facts[FACT_EXPERTS]);
    facts[FACT_ROUTES_RAW] = 1 - facts[FACT_ROUTES_RAW];
    facts[FACT_UNTIED] = NAN;
    read_rope(config, facts);
}

static void assume(double *fact, double value)
{
    *fact = isnan(*fact) ? value : *fact;
}

void settings_check_start(struct settings_check *check, const struct model_config *config,
                          bool has_head)
{
    double *facts = check->facts;

    *check = (struct settings_check){.config = config, .facts[FACT_ON] = 1};
    check->model_type = json_word(config->document, "model_type");
    read_facts(config, facts);
    if (strcmp(check->model_type.text, "mixtral") == 0) {
        assume(&facts[FACT_ROUTES_RAW], 0);
        assume(&facts[FACT_ROPE_BASE], 1e6);
    }
    assume(&facts[FACT_ROPE_BASE], 1e4);
    assume(&facts[FACT_KEY_HEADS], facts[FACT_HEADS]);
    assume(&facts[FACT_HEAD_WIDTH], configured(config, "hidden_size", NAN) / facts[FACT_HEADS]);
    assume(&facts[FACT_TIED], !has_head);
    assume(&facts[FACT_UNTIED], 1 - facts[FACT_TIED]);
}

uint64_t fact_count(const struct settings_check *check, enum fact fact)
{
    double count = check->facts[fact];

    return count >= 1 && count <= UINT32_MAX ? (uint64_t)count : 0;
}

bool numbers_agree(double recorded, double wanted)
{
    return isnan(wanted) || fabs(recorded - wanted) <= TOLERANCE * fabs(wanted);
}

static bool find_recorded(struct json_span recorded, const char *prefix, const char *key,
                          struct json_span *value)
{
    char name[128];

    snprintf(name, sizeof name, "%s%s", prefix, key);
    if (!json_member(recorded, name, value) || value->text[0] == 'n')
        return false;
    /* How YAML names a function. */
    struct json_span target;
    if (json_member(*value, "_target_", &target))
        *value = target;
    return true;
}

static bool applies(struct json_span recorded, const char *when)
{
    struct json_span value;
    bool negated = when && *when == '!';

    return !when || (find_recorded(recorded, "", when + negated, &value) &&
                     (number_in_json(value) == 0) == negated);
}

static bool is_word(struct json_span value, const char *word)
{
    size_t length = strlen(word);

    if (!json_is_string(value) || value.length < length + 2)
        return false;
    const char *start = value.text + value.length - 1 - length;
    return strncasecmp(start, word, length) == 0 && strchr("\".", start[-1]);
}

void compare_settings(struct settings_check *check, struct json_span recorded, const char *prefix,
                      const struct setting *settings)
{
    struct json_span value;

    for (const struct setting *setting = settings; setting->key; setting++) {
        if (!applies(recorded, setting->when) ||
            !find_recorded(recorded, prefix, setting->key, &value))
            continue;
        int shown = (int)min_u64(value.length, VALUE_SHOWN_MAX);
        double wanted = check->facts[setting->fact];

        check->heads_recorded |= setting->fact == FACT_HEADS;
        if (setting->word ? is_word(value, setting->word)
                          : numbers_agree(number_in_json(value), wanted))
            continue;
        if (setting->word || setting->fact >= FACT_ON)
            note_fault(&check->differences, "its %s%s is %.*s, which MODEL cannot express", prefix,
                       setting->key, shown, value.text);
        else if (strchr("tf", value.text[0]))
            note_fault(&check->differences, "its %s%s is %.*s against MODEL's %s", prefix,
                       setting->key, shown, value.text, fact_keys[setting->fact]);
        else
            note_fault(&check->differences, "its %s%s is %.*s where MODEL's %s is %.10g", prefix,
                       setting->key, shown, value.text, fact_keys[setting->fact], wanted);
    }
}
