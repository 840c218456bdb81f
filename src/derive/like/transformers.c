/* transformers' own names, as saved or as loaded (hf/loaded.c), for any architecture. */
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "derive/like/layout.h"
#include "util/checked.h"
#include "util/map.h"

static bool is_harmless(struct json_span key)
{
    /* Those of rope are compared as facts, since their form differs between versions. */
    /* clang-format off */
    static const char *const patterns[] = {
        "_*", "*dtype", "*_version", "*_token_id", "*drop*", "*jitter*", "*loss_coef", "init*",
        "output_attentions", "output_hidden_states", "output_router_logits", "return_dict",
        "use_cache", "gradient_checkpointing", "pretraining_tp", "max_position_embeddings",
        "architectures", "auto_map", "model_type", "rope_scaling", "rope_parameters", "rope_theta",
    };
    /* clang-format on */
    char name[64];

    snprintf(name, sizeof name, "%.*s", (int)key.length - 2, key.text + 1);
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    }
    return false;
}

static bool same_value(struct json_span a, struct json_span b)
{
    struct json_iter left = json_iterate(a), right = json_iterate(b);

    if (!isnan(number_in_json(a)) && !isnan(number_in_json(b)))
        return numbers_agree(number_in_json(a), number_in_json(b));
    if (a.text[0] != b.text[0] || !strchr("[{", a.text[0]))
        return a.length == b.length && memcmp(a.text, b.text, a.length) == 0;
    while (json_next(&left, NULL, &a)) {
        if (!json_next(&right, NULL, &b) || !same_value(a, b))
            return false;
    }
    return !json_next(&right, NULL, &b);
}

/*
 * Every key that both have. What one leaves out or sets to null has a default that only its
 * architecture knows, except that a null sliding_window with no switch beside it is none.
 */
static int compare_members(struct settings_check *check, struct json_span ours,
                           struct json_span theirs, struct error *error)
{
    struct json_span key, value;
    bool has_switch = json_member(ours, "use_sliding_window", &value);
    struct arena arena = {0};
    struct map wanted = {0};
    int result = 0;

    for (struct json_iter all = json_iterate(theirs);
         result == 0 && json_next(&all, &key, &value);) {
        void *copy = arena_copy(&arena, &value, sizeof value);

        if (!copy || !map_put(&wanted, key.text, key.length, copy))
            result = fail_memory(error);
    }
    for (struct json_iter all = json_iterate(ours); result == 0 && json_next(&all, &key, &value);) {
        const struct json_span *other = map_get(&wanted, key.text, key.length);

        if (!other || is_harmless(key) ||
            ((value.text[0] == 'n' || other->text[0] == 'n') &&
             (has_switch || !json_string_equals(key, "sliding_window"))))
            continue;
        if (json_is_object(value) && json_is_object(*other))
            result = compare_members(check, value, *other, error);
        else if (!same_value(value, *other))
            note_fault(&check->differences, "its %.*s is %.*s where MODEL's is %.*s",
                       (int)min_u64(key.length - 2, VALUE_SHOWN_MAX), key.text + 1,
                       (int)min_u64(value.length, VALUE_SHOWN_MAX), value.text,
                       (int)min_u64(other->length, VALUE_SHOWN_MAX), other->text);
    }
    map_free(&wanted);
    arena_free(&arena);
    return result;
}

static int compare_configs(struct settings_check *check, const struct model_config *recorded,
                           struct error *error)
{
    struct json_span ours = recorded->document, theirs = check->config->document, type;
    double facts[FACT_COUNT], wanted[FACT_COUNT];

    if (!json_member(ours, "model_type", &type))
        return 0;
    check->heads_recorded = true;
    if (!json_string_equals(type, check->model_type.text))
        note_fault(&check->differences, "its model_type is %.*s where MODEL's is \"%s\"",
                   (int)min_u64(type.length, VALUE_SHOWN_MAX), type.text, check->model_type.text);
    read_facts(recorded, facts);
    read_facts(check->config, wanted);
    for (size_t fact = FACT_ROPE_BASE; fact < FACT_ON; fact++) {
        if (!isnan(facts[fact]) && !numbers_agree(facts[fact], wanted[fact]))
            note_fault(&check->differences, "its %s is %.10g where MODEL's is %.10g",
                       fact_keys[fact], facts[fact], wanted[fact]);
    }
    if (compare_members(check, ours, theirs, error) < 0)
        return -1;
    /* Some models have moved their language model's keys from the top into text_config. */
    bool nested = json_member(ours, TEXT_CONFIG, &ours);
    return nested != json_member(theirs, TEXT_CONFIG, &theirs) && json_is_object(ours) &&
                   json_is_object(theirs)
               ? compare_members(check, ours, theirs, error)
               : 0;
}

static int compare(struct settings_check *check, struct checkpoint *checkpoint, struct error *error)
{
    struct model_config own = {0};
    int result = config_file_read(checkpoint, MODEL_CONFIG, &own, error);

    if (result == 0)
        result = compare_configs(check, &own, error);
    model_config_free(&own);
    return result < 0 ? fail_within(error, MODEL_CONFIG)
                      : checkpoint_rest_on(checkpoint, own.source, error);
}

const struct trainer_layout transformers_layout = {
    .name = "transformers", .records = {MODEL_CONFIG}, .compare = compare};
