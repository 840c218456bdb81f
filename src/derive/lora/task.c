/* An adapter for classification and the like: its model is of another class than the base. */
#include <inttypes.h>
#include <stdio.h>

#include "derive/lora/peft.h"
#include "util/checked.h"
#include "util/json_writer.h"
#include "util/text.h"

#define SCORE_MODULES                                                                              \
    ".score .classifier .classifier.out_proj .classification_head.out_proj .qa_outputs"
#define LANGUAGE_HEADS                                                                             \
    ".lm_head .embed_out .cls .vocab_transform .vocab_layer_norm .vocab_projector "                \
    ".final_logits_bias"

enum {
    LABELS_MAX = 1000000
};

static const struct {
    const char *task_type;
    const char *class_suffix;
} tasks[] = {
    {"SEQ_CLS", "ForSequenceClassification"},
    {"TOKEN_CLS", "ForTokenClassification"},
    {"QUESTION_ANS", "ForQuestionAnswering"},
};

bool task_head_has(const char *name)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        if (length_before(
                name, (size_t)(dot - name),
                ".score .classifier .pre_classifier .classification_head .qa_outputs .pooler") !=
            NO_SUFFIX)
            return true;
    }
    return false;
}

/* The class that the adapter was trained in, or the end of its name, or else the base's. */
static const char *class_of(const struct peft *peft)
{
    const cJSON *root = peft->config.root;
    const char *task = json_get_string(root, "task_type");
    const char *recorded = json_get_string(json_get(root, "auto_mapping"), "base_model_class");

    if (recorded)
        return recorded;
    for (size_t i = 0; task && i < COUNT_OF(tasks); i++) {
        if (is_one_of(task, tasks[i].task_type))
            return tasks[i].class_suffix;
    }
    if (task && is_one_of(task, "FEATURE_EXTRACTION"))
        return "Model";
    return task && ends_with(task, "LM") ? "ForCausalLM" : peft->merge->architecture.text;
}

static bool has_task_head(const char *class_name)
{
    return ends_with(class_name, "Classification") || ends_with(class_name, "QuestionAnswering") ||
           ends_with(class_name, "MultipleChoice");
}

static bool is_language_head(const struct target *target)
{
    const char *name = target->tensor.name;

    return target_is_in(target, ".lm_head") ||
           length_before(name, strcspn(name, "."), LANGUAGE_HEADS) == 0;
}

void task_begin(struct peft *peft)
{
    struct merge *merge = peft->merge;
    const char *name = class_of(peft);
    bool backbone = ends_with(name, "Model") && !ends_with(name, "HeadModel") &&
                    !ends_with(name, "DecoderModel");
    bool other_head = has_task_head(name), is_new = !ends_with(merge->architecture.text, name);

    for (size_t i = 0; other_head && is_new && i < merge->targets.count; i++)
        merge->targets.items[i]->hidden |= is_language_head(merge->targets.items[i]);
    if (backbone || other_head) {
        merge->vocabulary.head = NULL;
        merge->vocabulary.tie = TIE_NONE;
    }
}

void task_note(struct peft *peft, struct target *target)
{
    if (target->tensor.rank == 2 && target_is_in(target, SCORE_MODULES))
        peft->scores = target;
}

/* LlamaForCausalLM, GPT2LMHeadModel and BertModel name their families Llama, GPT2 and Bert. */
static const char *class_as_json(const struct peft *peft, const char *name)
{
    const char *base = peft->merge->architecture.text, *task = strstr(base, "For");
    struct buf text = {0};
    struct json_writer json = {.out = &text};

    while (task && (task[3] < 'A' || task[3] > 'Z'))
        task = strstr(task + 1, "For");
    size_t family =
        task ? (size_t)(task - base) : length_before(base, strlen(base), "LMHeadModel Model");
    if (starts_with(name, "For") && family == NO_SUFFIX)
        return "null";
    const char *whole = arena_printf(peft->merge->arena, "%.*s%s",
                                     starts_with(name, "For") ? (int)family : 0, base, name);
    json_begin_array(&json, NULL, JSON_INLINE);
    json_write_string(&json, NULL, whole);
    json_end(&json);
    const char *kept = text.failed || !whole ? NULL : arena_string(peft->merge->arena, text.data);
    buf_free(&text);
    return kept;
}

/* id2label or label2id, as transformers fills them when it is given only their number. */
static const char *numbered_labels(struct arena *arena, uint64_t count, bool by_id)
{
    struct buf text = {0};
    struct json_writer json = {.out = &text};

    json_begin_object(&json, NULL, JSON_INLINE);
    for (uint64_t i = 0; i < count; i++) {
        char label[32];

        snprintf(label, sizeof label, "LABEL_%" PRIu64, i);
        if (by_id)
            json_write_string(&json, strchr(label, '_') + 1, label);
        else
            json_write_u64(&json, label, i);
    }
    json_end(&json);
    const char *kept = text.failed ? NULL : arena_string(arena, text.data);
    buf_free(&text);
    return kept;
}

static bool names_labels(const struct model_config *config, uint64_t count)
{
    struct json_span labels = json_find(config->document, "id2label"), value;
    uint64_t found = 0;

    for (struct json_iter all = json_iterate(labels); json_next(&all, NULL, &value);)
        found++;
    return labels.length > 0 && found == count;
}

static int set_key(const struct peft *peft, const char *key, const char *value, bool add)
{
    struct merge *merge = peft->merge;

    if (!value)
        return fail_memory(merge->error);
    return checkpoint_edit_config(merge->arena, merge->out,
                                  &(struct config_change){key, value, .add = add}, 1, merge->error);
}

/* Trainer saves no config.json with an adapter, but some scripts do. */
static int take_labels(const struct peft *peft, const struct model_config *own)
{
    static const char *const keys[] = {"id2label", "label2id", "problem_type", "pad_token_id"};
    struct json_span value;

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (json_member(own->document, keys[i], &value) &&
            set_key(peft, keys[i], arena_text(peft->merge->arena, value.text, value.length), true) <
                0)
            return -1;
    }
    return checkpoint_rest_on(peft->merge->out, own->source, peft->merge->error);
}

static int number_labels(const struct peft *peft, uint64_t count)
{
    struct merge *merge = peft->merge;

    if (count > 1 && !target_is_in(peft->scores, ".qa_outputs"))
        store_problem(merge->job->store, PROBLEM_NOTE, merge->adapter->label,
                      "has no config.json with the names of its %" PRIu64 " labels (id2label), so "
                      "they are LABEL_0 and so on",
                      count);
    if (set_key(peft, "id2label", numbered_labels(merge->arena, count, true), true) < 0)
        return -1;
    return set_key(peft, "label2id", numbered_labels(merge->arena, count, false), true);
}

static int set_labels(const struct peft *peft, bool same_task)
{
    struct merge *merge = peft->merge;
    uint64_t count = peft->scores->tensor.shape[0];
    struct model_config own = {0};
    int result = 0;

    if (count > LABELS_MAX)
        return fail(merge->error, "has more labels than the limit of %s", grouped(LABELS_MAX).text);
    if (config_file_read(merge->adapter->checkpoint, MODEL_CONFIG, &own, merge->error) < 0)
        result = fail_within(merge->error, MODEL_CONFIG);
    else if (names_labels(&own, count))
        result = take_labels(peft, &own);
    else if (!same_task || !names_labels(&merge->config, count))
        result = number_labels(peft, count);
    model_config_free(&own);
    return result < 0
               ? -1
               : set_key(peft, "num_labels", arena_printf(merge->arena, "%" PRIu64, count), false);
}

/* These classes score what a pooler makes of the first token, and some bases have none. */
static bool lacks_pooler(const struct merge *merge, const char *name)
{
    if (!ends_with(name, "SequenceClassification") ||
        !is_one_of(merge->model_type.text, "bert albert deberta deberta-v2"))
        return false;
    for (size_t i = 0; i < merge->targets.count; i++) {
        if (strstr(merge->targets.items[i]->tensor.name, "pooler."))
            return false;
    }
    return true;
}

int task_finish(struct peft *peft)
{
    struct merge *merge = peft->merge;
    const char *name = class_of(peft);
    bool same_task = ends_with(merge->architecture.text, name);

    if (!merge->config.source || (!peft->scores && (same_task || !has_task_head(name))))
        return 0;
    if (!peft->scores)
        return fail(merge->error,
                    "is for a model %.100s, but holds no head for it, and the base has none "
                    "(modules_to_save)",
                    name);
    if (!has_task_head(name) && peft->scores->is_new)
        return fail(
            merge->error,
            "adds %.300s, but no task_type in adapter_config.json says what class of model has it",
            peft->scores->tensor.name);
    if (lacks_pooler(merge, name))
        return fail(merge->error, "was trained over a random pooler, which neither it nor the base "
                                  "holds (modules_to_save)");
    if (!same_task && has_task_head(name) &&
        set_key(peft, "architectures", class_as_json(peft, name), true) < 0)
        return -1;
    return set_labels(peft, same_task);
}
