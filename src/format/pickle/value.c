/* Looks into the values that a pickle gave. */
#include <inttypes.h>
#include <string.h>

#include "format/pickle/pickle.h"
#include "util/checked.h"
#include "util/json.h"

bool value_is_text(const struct value *value, const char *text)
{
    return value_is(value, VALUE_TEXT) && value->count == strlen(text) &&
           memcmp(value->text, text, value->count) == 0;
}

bool value_is_true(const struct value *value)
{
    return (value_is(value, VALUE_BOOL) || value_is(value, VALUE_INTEGER)) && value->integer != 0;
}

bool value_u64(const struct value *value, uint64_t *number)
{
    if (!value_is(value, VALUE_INTEGER) || value->integer < 0)
        return false;
    *number = (uint64_t)value->integer;
    return true;
}

size_t value_length(const struct value *value)
{
    return value_is(value, VALUE_TUPLE) || value_is(value, VALUE_LIST) ? value->count : 0;
}

struct value *value_item(const struct value *value, size_t index)
{
    return index < value_length(value) ? value->items[index] : NULL;
}

struct value *value_dict(struct value *value)
{
    if (value_is(value, VALUE_OBJECT))
        return value->object->dict;
    return value_is(value, VALUE_DICT) ? value : NULL;
}

struct value *value_lookup(struct value *value, const char *key)
{
    const struct value *dict = value_dict(value);

    for (size_t i = 0; dict && i < dict->count; i += 2) {
        if (value_is_text(dict->items[i], key))
            return dict->items[i + 1];
    }
    return NULL;
}

const char *value_global(const struct value *value, const char *package)
{
    size_t length = strlen(package);

    if (!value_is(value, VALUE_GLOBAL) || strncmp(value->text, package, length) != 0 ||
        (value->count > length && value->text[length] != '.'))
        return "";
    return value->text + value->count + 1;
}

bool value_is_call(const struct value *value, const char *package, const char *name)
{
    return value_is(value, VALUE_OBJECT) &&
           strcmp(value_global(value->object->callable, package), name) == 0;
}

void value_put_json(struct buf *out, const struct value *value, size_t text_max)
{
    if (value->kind == VALUE_TEXT)
        json_put_text(out, value->text, (size_t)min_u64(value->count, text_max));
    else if (value->kind == VALUE_INTEGER)
        buf_printf(out, "%" PRId64, value->integer);
    else if (value->kind == VALUE_REAL)
        json_put_double(out, value->real);
    else
        buf_puts(out, value->kind != VALUE_BOOL ? "null" : value->integer ? "true" : "false");
}
