/* Turns validated JSON into a cJSON tree, and reads values from it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "util/json.h"
#include "util/lock.h"
#include "util/map.h"
#include "util/text.h"

/* Every cJSON parse writes a global. */
static struct lock parse_lock = LOCK_INIT(LOCK_LEAF);

/* Refuses what cJSON would misread or could not hold, and notes NaN and Infinity. */
static int survey(struct json_span span, bool *nonfinite, struct error *error)
{
    size_t values = 0;
    bool quoted = false;

    for (size_t i = 0; i < span.length; i++) {
        char c = span.text[i];

        if (c == '"') {
            quoted = !quoted;
        } else if (c == '\\') {
            if (span.text[++i] == 'u' && memcmp(span.text + i, "u0000", 5) == 0)
                return fail(error, "a JSON string holds a NUL character");
        } else if (!quoted) {
            values += c == ',' || c == '[' || c == '{';
            *nonfinite |= c == 'N' || c == 'I';
        }
    }
    if (values > JSON_TREE_VALUES_MAX)
        return fail(error, "has more than the limit of %s JSON values",
                    grouped(JSON_TREE_VALUES_MAX).text);
    return 0;
}

static int refuse_repeats(const cJSON *object, struct error *error)
{
    enum {
        FEW = 8
    };
    struct map seen = {0};
    bool few = cJSON_GetArraySize(object) <= FEW;
    int result = 0;

    for (cJSON *item = object->child; item && result == 0; item = item->next) {
        if (few ? json_get(object, item->string) != item : map_find(&seen, item->string) != NULL)
            result = fail(error, "the JSON key \"%.200s\" is repeated", item->string);
        else if (!few && !map_add(&seen, item->string, item))
            result = fail_memory(error);
    }
    map_free(&seen);
    return result;
}

static int check_names(const cJSON *value, struct error *error)
{
    if (cJSON_IsObject(value) && refuse_repeats(value, error) < 0)
        return -1;
    for (const cJSON *item = value->child; item; item = item->next) {
        if (item->child && check_names(item, error) < 0)
            return -1;
    }
    return 0;
}

cJSON *json_parse(struct json_span span, struct error *error)
{
    struct buf finite = {0};
    bool nonfinite = false;

    if (survey(span, &nonfinite, error) < 0)
        return NULL;
    if (nonfinite) {
        json_put_span(&finite, span);
        span = (struct json_span){finite.data, finite.length};
    }
    errno = 0;
    lock_acquire(&parse_lock);
    cJSON *tree = finite.failed ? NULL : cJSON_ParseWithLength(span.text, span.length);
    lock_release(&parse_lock);
    if (!tree && (finite.failed || errno == ENOMEM))
        error_set(error, ENOMEM, "out of memory");
    else if (!tree)
        error_set(error, EINVAL, "malformed JSON: a lone surrogate or an overlong number");
    buf_free(&finite);
    if (tree && check_names(tree, error) < 0) {
        cJSON_Delete(tree);
        return NULL;
    }
    return tree;
}

cJSON *json_load(const char *text, size_t length, struct error *error)
{
    struct json_span document = {text, length};

    return json_validate(&document, error) == 0 ? json_parse(document, error) : NULL;
}

const cJSON *json_get(const cJSON *object, const char *name)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, name) : NULL;
}

const char *json_get_string(const cJSON *object, const char *name)
{
    const cJSON *item = json_get(object, name);

    return cJSON_IsString(item) ? item->valuestring : NULL;
}

bool json_u64(const cJSON *item, uint64_t *value)
{
    double number;

    if (cJSON_IsNumber(item)) {
        number = item->valuedouble;
    } else if (cJSON_IsString(item)) {
        const char *text = item->valuestring;
        char *end;

        /* "1.000" is a thousand in much of the world, so a quoted number has no point. */
        if (*text < '0' || *text > '9' || text[strspn(text, "0123456789eE+")])
            return false;
        number = strtod(text, &end);
        if (*end)
            return false;
    } else {
        return false;
    }
    if (!(number >= 0 && number < 0x1p53) || number != floor(number))
        return false;
    *value = (uint64_t)number;
    return true;
}

bool json_get_u64(const cJSON *object, const char *name, uint64_t *value)
{
    return json_u64(json_get(object, name), value);
}
