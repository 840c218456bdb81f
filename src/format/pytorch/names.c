/* Spells a pickle's keys as tensor names, and its scalars as metadata. */
#include <inttypes.h>

#include "format/bounds.h"
#include "format/pytorch/pytorch.h"
#include "util/checked.h"

/* As Python's str(), roughly. False for a value that has no useful text. */
static bool put_key(struct buf *out, const struct value *key)
{
    size_t start = out->length;

    if (key->kind == VALUE_TEXT || key->kind == VALUE_BYTES) {
        buf_add(out, key->text, (size_t)min_u64(key->count, TENSOR_NAME_MAX + 1));
    } else if (key->kind == VALUE_INTEGER) {
        buf_printf(out, "%" PRId64, key->integer);
    } else if (key->kind == VALUE_BOOL || key->kind == VALUE_NONE) {
        buf_puts(out, key->kind == VALUE_NONE ? "None" : key->integer ? "True" : "False");
    } else if (key->kind == VALUE_REAL) {
        json_put_double(out, key->real);
        if (!out->failed && !strpbrk(out->data + start, ".en"))
            buf_puts(out, ".0");
    } else if (key->kind == VALUE_GLOBAL) {
        buf_printf(out, "%s.%s", key->text, key->text + key->count + 1);
    } else {
        return false;
    }
    return true;
}

static bool put_tuple(struct buf *out, const struct value *tuple)
{
    enum {
        ITEMS_MAX = 8
    };

    if (tuple->kind != VALUE_TUPLE || tuple->count > ITEMS_MAX)
        return false;
    buf_putc(out, '(');
    for (size_t i = 0; i < tuple->count; i++) {
        const char *quote = tuple->items[i]->kind == VALUE_TEXT ? "'" : "";

        buf_puts(out, i ? ", " : "");
        buf_puts(out, quote);
        if (!put_key(out, tuple->items[i]))
            return false;
        buf_puts(out, quote);
    }
    buf_puts(out, tuple->count == 1 ? ",)" : ")");
    return true;
}

/* A key that has no text, such as a parameter in an optimizer's state, goes by its position. */
static void put_step(struct buf *name, const struct step *step)
{
    const struct value *key = step->key;
    struct value scalar;
    size_t start = name->length;

    if (torch_numpy_scalar(key, &scalar))
        key = &scalar;
    if (key && (put_key(name, key) || put_tuple(name, key)))
        return;
    buf_truncate(name, start);
    buf_put_u64(name, step->index);
}

static void spell_steps(struct buf *name, struct step *step)
{
    if (step->spelled) {
        buf_truncate(name, step->end);
        return;
    }
    if (step->parent)
        spell_steps(name, step->parent);
    else
        buf_truncate(name, 0);
    if (name->length <= TENSOR_NAME_MAX) {
        buf_puts(name, step->parent ? "." : "");
        put_step(name, step);
    }
    step->spelled = true;
    step->end = name->length;
}

void torch_spell(struct buf *name, struct step *path)
{
    if (path) {
        spell_steps(name, path);
    } else {
        buf_truncate(name, 0);
        buf_puts(name, "tensor");
    }
}

void torch_metadata(struct parse *parse, struct value *root)
{
    const struct value *dict = value_dict(root);
    struct value scalar;

    for (size_t i = 0; dict && i < dict->count && !parse->metadata_dropped; i += 2) {
        const struct value *key = dict->items[i], *value = dict->items[i + 1];

        if (torch_numpy_scalar(value, &scalar))
            value = &scalar;
        if (key->kind == VALUE_TEXT && value->kind <= VALUE_TEXT && value->kind != VALUE_HUGE &&
            metadata_key(parse, key->text, key->count))
            value_put_json(&parse->metadata, value, METADATA_BYTES_MAX);
    }
}
