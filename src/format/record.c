#include "format/record.h"

#include <math.h>
#include <string.h>

#include "format/bounds.h"
#include "util/text.h"

enum {
    NUMBER_TEXT_MAX = 63
};

/* Most comparisons fail, and the first letter tells. */
static bool is_key(struct json_span key, const char *name)
{
    return key.length > 2 && (key.text[1] == name[0] || key.text[1] == '\\') &&
           json_string_equals(key, name);
}

bool record_fields(struct json_span object, const char *const *names, size_t count,
                   struct json_span *fields)
{
    struct json_span key, value;
    bool sound = json_is_object(object);

    for (size_t i = 0; i < count; i++)
        fields[i] = (struct json_span){"", 0};
    for (struct json_iter iter = json_iterate(object); json_next(&iter, &key, &value);) {
        for (size_t i = 0; i < count; i++) {
            if (value.text[0] != 'n' && is_key(key, names[i])) {
                sound = sound && fields[i].length == 0;
                fields[i] = value;
                break;
            }
        }
    }
    return sound;
}

static cJSON *parse_scalar(struct json_span value)
{
    struct error ignored;

    return value.length > 0 && value.length <= NUMBER_TEXT_MAX ? json_parse(value, &ignored) : NULL;
}

bool record_u64(struct json_span value, uint64_t *number)
{
    if (parse_u64(value.text, value.length, number))
        return true;
    cJSON *item = parse_scalar(value);
    bool found = json_u64(item, number);

    cJSON_Delete(item);
    return found;
}

bool record_double(struct json_span value, double *number)
{
    cJSON *item = parse_scalar(value);

    *number = item && cJSON_IsNumber(item) ? item->valuedouble : (double)NAN;
    cJSON_Delete(item);
    return isfinite(*number);
}

bool record_shape(struct json_span array, struct entry *entry)
{
    struct json_iter iter = json_iterate(array);
    struct json_span item;
    uint64_t size;

    while (entry->rank <= TENSOR_RANK_MAX && json_next(&iter, NULL, &item)) {
        if (!record_u64(item, &size))
            return false;
        entry_add_dimension(entry, size);
    }
    return json_is_array(array);
}

bool record_name(struct json_span string, struct buf *scratch, struct entry *entry)
{
    buf_truncate(scratch, 0);
    json_unquote(scratch, string);
    entry->name = buf_text(scratch);
    entry->name_length = scratch->length;
    return !scratch->failed;
}

int record_count_files(struct parse *parse, struct json_iter items)
{
    struct json_span item;

    while (json_next(&items, NULL, &item)) {
        if (++parse->siblings > SIBLINGS_MAX)
            return fail(parse->error, "lists more than the limit of %s files",
                        grouped(SIBLINGS_MAX).text);
    }
    return 0;
}

int record_sibling(struct parse *parse, struct json_span string, struct source **source)
{
    struct buf path = {0};

    json_unquote(&path, string);
    bool usable = path.length > 0 && strlen(buf_text(&path)) == path.length;
    *source = usable && !path.failed ? parse->sibling(parse->context, path.data) : NULL;
    int result = *source ? 1 : usable || path.failed ? fail_memory(parse->error) : 0;
    buf_free(&path);
    return result;
}
