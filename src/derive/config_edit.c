/* Changes keys of a checkpoint's config.json, and keeps every other byte of it. */
#include <string.h>

#include "derive/model_config.h"
#include "derive/naming.h"
#include "util/json.h"

static bool is_part(const struct config_change *change, struct json_span key)
{
    return json_string_equals(key, TEXT_CONFIG) ||
           (change->all_parts && length_before(key.text, key.length, "_config\"") != NO_SUFFIX);
}

/* Copies an object with the change made. Returns whether it had the key. */
static bool put_changed(struct buf *out, struct json_span object,
                        const struct config_change *change, bool top)
{
    struct json_iter members = json_iterate(object);
    const char *rest = object.text + 1;
    struct json_span key, value;
    bool first = true, found = false, in_part = false;

    buf_putc(out, '{');
    for (; json_next(&members, &key, &value); rest = value.text + value.length) {
        bool is_key = json_string_equals(key, change->key);

        found |= is_key;
        if (is_key && !change->value)
            continue;
        const char *comma = memchr(rest, ',', (size_t)(key.text - rest));
        rest = first && comma ? comma + 1 : rest;
        first = false;
        buf_add(out, rest, (size_t)(value.text - rest));
        if (is_key && (change->add || value.text[0] != 'n'))
            buf_puts(out, change->value);
        else if (json_is_object(value) && is_part(change, key))
            in_part |= put_changed(out, value, change, false);
        else
            buf_add(out, value.text, value.length);
    }
    if (!found && change->add && change->value && (change->both || (top && !in_part)))
        buf_printf(out, "%s\n  \"%s\": %s", first ? "" : ",", change->key, change->value);
    buf_add(out, rest, (size_t)(object.text + object.length - rest));
    return found || in_part;
}

/* Returns whether the text is now another. */
static bool apply(struct buf *text, const struct config_change *change)
{
    struct json_span document = {buf_text(text), text->length};
    struct buf out = {0};
    struct error unused;

    if (text->failed || json_validate(&document, &unused) < 0 || !json_is_object(document))
        return false;
    buf_add(&out, text->data, (size_t)(document.text - text->data));
    put_changed(&out, document, change, true);
    buf_puts(&out, document.text + document.length);
    bool changed = strcmp(buf_text(&out), text->data) != 0;
    buf_free(text);
    *text = out;
    return changed;
}

int companion_edit(struct arena *arena, struct companion *config,
                   const struct config_change *changes, size_t count, struct error *error)
{
    struct buf text = {0};
    bool changed = false;

    if (companion_read(config, &text, error) < 0) {
        buf_free(&text);
        return error->code == ENOMEM ? -1 : 0;
    }
    for (size_t i = 0; i < count; i++)
        changed |= apply(&text, &changes[i]);
    bool failed = text.failed || (changed && !(config->text = arena_string(arena, text.data)));
    buf_free(&text);
    return failed ? fail_memory(error) : 0;
}

int checkpoint_edit_config(struct arena *arena, struct checkpoint *checkpoint,
                           const struct config_change *changes, size_t count, struct error *error)
{
    const struct companion *config = checkpoint_companion(checkpoint, MODEL_CONFIG);

    if (!config)
        return 0;
    size_t index = (size_t)(config - checkpoint->companions);
    struct companion *copy =
        arena_copy(arena, checkpoint->companions, checkpoint->companion_count * sizeof *copy);
    if (!copy)
        return fail_memory(error);
    checkpoint->companions = copy;
    return companion_edit(arena, &copy[index], changes, count, error);
}
