/* An averaging record: which checkpoints were averaged, and how. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "manifest/entry.h"
#include "manifest/kind.h"
#include "util/checked.h"
#include "util/text.h"

#define METHODS "simple weighted ema"
#define RECORD_KEYS "method decay checkpoints num_checkpoints step_range"
#define MEMBER_KEYS "step weight"
/* A key with one of these words says how to average, whatever its value. */
#define STEERING_WORDS                                                                             \
    "weight weights weighted weighting coef coeff coefs coeffs coefficient coefficients alpha "    \
    "beta gamma lambda scale scaling factor ratio decay momentum ema warmup power density mask "   \
    "exclude excluded include included skip ignore only filter select key keys prefix frozen "     \
    "normalize normalise normalization dtype precision mode method strategy scheme schedule"
/* Failing that, one with one of these says what was averaged, or how well it did. */
#define DESCRIPTIVE_WORDS                                                                          \
    "step steps epoch epochs iter iteration iterations time timestamp date created modified "      \
    "mtime elapsed duration seconds version id index rank seed loss score metric metrics "         \
    "accuracy acc wer cer bleu ppl perplexity val valid eval lr size bytes count total params "    \
    "parameters tensors tokens note notes comment comments description tags authors files command"

enum {
    MEMBERS_MAX = 1000
};

/* Refuses the average, and says why. */
#define refuse(manifest, record, ...)                                                              \
    ((record)->refused = true, manifest_note(manifest, __VA_ARGS__))

/* Whether a key such as "val_loss" or "valLoss" has one of the words. */
static bool key_has_word(const char *key, const char *words)
{
    char word[KEY_BYTES];

    while (*key) {
        size_t length = 0;

        while (isalpha((unsigned char)key[length]) && length + 1 < sizeof word &&
               !(length > 0 && isupper((unsigned char)key[length]) &&
                 islower((unsigned char)key[length - 1])))
            length++;
        memcpy(word, key, length);
        word[length] = '\0';
        if (is_one_of(word, words))
            return true;
        key += length > 0 ? length : 1;
    }
    return false;
}

/* Where its key does not tell, a lone text is a label, and a number, a switch or a list is not. */
static bool might_steer(const cJSON *item)
{
    struct key key = plain_key(item);
    const char *name = item->string ? item->string : "";

    if (cJSON_IsNull(item) || key_holds_digests(&key) || ends_with(key.text, "sha256"))
        return false;
    if (key_has_word(name, DESCRIPTIVE_WORDS) && !key_has_word(name, STEERING_WORDS))
        return false;
    if (!cJSON_IsArray(item) && !cJSON_IsObject(item))
        return !cJSON_IsString(item) || !item->string || key_has_word(name, STEERING_WORDS);
    for (const cJSON *inner = item->child; inner; inner = inner->next) {
        if (key_has_word(name, STEERING_WORDS) || might_steer(inner))
            return true;
    }
    return false;
}

static void check_keys(struct manifest *manifest, struct average_record *record,
                       const cJSON *object, const char *understood)
{
    for (const cJSON *item = cJSON_IsObject(object) ? object->child : NULL; item;
         item = item->next) {
        /* "Weight" is not "weight", and must not pass for it. */
        bool known = is_one_of(item->string, understood) &&
                     !item->string[strspn(item->string, "abcdefghijklmnopqrstuvwxyz_")];

        if (!known && item != entry_size_member(object) && might_steer(item))
            refuse(manifest, record,
                   "the key \"%.100s\" is not understood and might change the average, which is "
                   "not shown; remove the key if it does not",
                   item->string);
    }
}

/* Whether an object has a member other than null. The text tells null from NaN; a tree does not. */
static bool has_value(struct json_span object, const char *key)
{
    struct json_span value;

    return json_member(object, key, &value) && value.text[0] != 'n';
}

/* A finite number, which may be in quotes. */
static bool read_real(const cJSON *item, double *value)
{
    const char *text = cJSON_GetStringValue(item);
    char *end = NULL;

    *value = text ? strtod(text, &end) : cJSON_IsNumber(item) ? item->valuedouble : NAN;
    return isfinite(*value) && (!text || (*text && !*end));
}

static int read_members(struct manifest *manifest, const struct manifest_document *document,
                        struct average_record *record, struct error *error)
{
    const cJSON *list = json_get(document->root, "checkpoints"), *item;
    int count = cJSON_GetArraySize(list);
    struct json_span text;

    if (count == 0)
        return fail(error, "is an averaging record that lists no checkpoint");
    if (count > MEMBERS_MAX)
        return fail(error, "lists more than the limit of %d checkpoints to average", MEMBERS_MAX);
    record->members = arena_array(manifest->arena, (size_t)count, sizeof *record->members);
    if (!record->members)
        return fail_memory(error);
    struct json_iter texts = json_iterate(json_find(document->json, "checkpoints"));
    cJSON_ArrayForEach (item, list) {
        struct average_member *member = &record->members[record->count++];
        const char *path = cJSON_IsString(item) ? item->valuestring : entry_path(item);

        if (!path || !*path)
            return fail(error, "checkpoint %zu of the averaging record has no path", record->count);
        member->has_step = json_get_u64(item, "step", &member->step);
        member->weight = 1;
        if (json_next(&texts, NULL, &text) && has_value(text, "weight") &&
            !read_real(json_get(item, "weight"), &member->weight))
            refuse(manifest, record, "the weight of %.300s is not a finite number", path);
        check_keys(manifest, record, item, MEMBER_KEYS);
        member->path = arena_string(manifest->arena, path);
        if (!member->path)
            return fail_memory(error);
    }
    return 0;
}

static void read_method(struct manifest *manifest, const struct manifest_document *document,
                        const char *method, struct average_record *record)
{
    bool weighted = false;
    double sum = 0;

    for (size_t i = 0; i < record->count; i++) {
        weighted |= record->members[i].weight != 1;
        sum += record->members[i].weight;
    }
    record->has_decay = is_one_of(method, "ema");
    if (!*method)
        refuse(manifest, record, "names no averaging method, such as \"simple\"");
    else if (!is_one_of(method, METHODS))
        refuse(manifest, record,
               "the averaging method \"%.60s\" is not supported, only \"simple\", \"weighted\" and "
               "\"ema\"",
               method);
    else if (!record->has_decay && has_value(document->json, "decay"))
        refuse(manifest, record, "has a decay, but its method is \"%s\" and not \"ema\"", method);
    else if (record->has_decay && (!read_real(json_get(document->root, "decay"), &record->decay) ||
                                   record->decay < 0 || record->decay > 1))
        refuse(manifest, record, "the method \"ema\" needs a decay from 0 to 1");
    else if (record->has_decay && weighted)
        refuse(manifest, record, "the method \"ema\" takes no weight");
    else if (!record->refused && (sum == 0 || !isfinite(sum)))
        refuse(manifest, record, "the weights add up to %g, which no mean can be divided by", sum);
}

static void check_counts(struct manifest *manifest, const cJSON *root,
                         const struct average_record *record)
{
    const cJSON *count = json_get(root, "num_checkpoints"), *range = json_get(root, "step_range");
    uint64_t number, first, last, lowest = UINT64_MAX, highest = 0;

    if (count && (!json_u64(count, &number) || number != record->count))
        manifest_note(manifest, "num_checkpoints is not %zu, the number that it lists",
                      record->count);
    for (size_t i = 0; i < record->count; i++) {
        if (!record->members[i].has_step)
            continue;
        lowest = min_u64(lowest, record->members[i].step);
        highest = max_u64(highest, record->members[i].step);
    }
    if (!range || cJSON_IsNull(range) || lowest > highest)
        return;
    if (cJSON_GetArraySize(range) != 2 || !json_u64(range->child, &first) ||
        !json_u64(range->child->next, &last) || first != lowest || last != highest)
        manifest_note(manifest, "step_range is not %s to %s, the steps that it lists",
                      grouped(lowest).text, grouped(highest).text);
}

static enum manifest_result read_average(struct manifest *manifest,
                                         struct manifest_document *document, struct error *error)
{
    const cJSON *list = json_get(document->root, "checkpoints");
    const char *method = json_get_string(document->root, "method");
    struct average_record record = {.source = manifest->source, .folder = manifest->folder};
    const struct source *earlier = manifest->findings->average.source;

    bool counted =
        json_get(document->root, "step_range") || json_get(document->root, "num_checkpoints");

    /* A release can have a "method" too, but its checkpoints have sizes. */
    if (!cJSON_IsArray(list) || json_get(list->child, "checkpoint") ||
        (method ? !counted && entry_size_member(list->child) && !is_one_of(method, METHODS)
                : !json_get(document->root, "step_range")))
        return MANIFEST_OTHER;
    if (!manifest->shows)
        return MANIFEST_READ;
    if (earlier) {
        manifest_note(manifest, "is a second averaging record; average/ is that of %.300s",
                      source_path(earlier));
        return MANIFEST_READ;
    }
    if (read_members(manifest, document, &record, error) < 0)
        return MANIFEST_FAILED;
    check_counts(manifest, document->root, &record);
    check_keys(manifest, &record, document->root, RECORD_KEYS);
    read_method(manifest, document, method ? method : "", &record);
    record.json = manifest_keep(manifest, document->json);
    if (!record.json)
        return fail_memory(error);
    manifest->findings->average = record;
    return files_kind.read(manifest, document, error) == MANIFEST_FAILED ? MANIFEST_FAILED
                                                                         : MANIFEST_READ;
}

const struct manifest_kind average_kind = {
    .form = FORM_JSON, .key = "checkpoints", .marks = {"\"checkpoints\""}, .read = read_average};
