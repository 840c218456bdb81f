/*
 * A scripted module pickles all its attributes alike. Only its source says which of them
 * state_dict() gives, in lines such as:
 *
 *     class Linear(Module):
 *       __parameters__ = ["weight", "bias", ]
 *       __buffers__ = []
 *
 * torch->script is a set of facts, each keyed by a letter, a module, a class and an attribute.
 */
#include "format/pytorch/pytorch.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    FACT_READ = 'r', /* the module's source has been looked for */
    FACT_MODULE = 'm',
    FACT_LISTS_BUFFERS = 'l', /* early versions do not, and every tensor is then one */
    NAME_BYTES_LONGEST = 1024,
};

struct span {
    const char *text;
    size_t length;
};

struct scope {
    struct span module;
    struct span class;
};

static const struct span nothing = {"", 0};

static bool spell_fact(struct torch *torch, char fact, struct scope scope, struct span attribute)
{
    struct buf *key = &torch->key;

    buf_truncate(key, 0);
    buf_putc(key, fact);
    buf_add(key, scope.module.text, scope.module.length);
    buf_putc(key, '\n');
    buf_add(key, scope.class.text, scope.class.length);
    buf_putc(key, '\n');
    buf_add(key, attribute.text, attribute.length);
    return !key->failed;
}

static int knows(struct torch *torch, char fact, struct scope scope, struct span attribute)
{
    if (!spell_fact(torch, fact, scope, attribute))
        return fail_memory(torch->parse->error);
    return map_get(&torch->script, torch->key.data, torch->key.length) != NULL;
}

static int spend(struct torch *torch, uint64_t bytes)
{
    if (!range_fits(torch->script_bytes, bytes, HEADER_BYTES_MAX))
        return fail(torch->parse->error, "has more than the limit of %s of TorchScript source",
                    human_size(HEADER_BYTES_MAX).text);
    torch->script_bytes += bytes;
    return 0;
}

static int learn(struct torch *torch, char fact, struct scope scope, struct span attribute)
{
    enum {
        TABLE_BYTES_EACH = 128
    };

    if (!spell_fact(torch, fact, scope, attribute))
        return fail_memory(torch->parse->error);
    if (spend(torch, torch->key.length + TABLE_BYTES_EACH) < 0)
        return -1;
    char *key = arena_text(&torch->pickle.arena, torch->key.data, torch->key.length);
    return key && map_put(&torch->script, key, torch->key.length, key)
               ? 0
               : fail_memory(torch->parse->error);
}

static int learn_list(struct torch *torch, char fact, struct scope scope, const char *line)
{
    for (const char *open = strchr(line, '"'), *close; open; open = strchr(close + 1, '"')) {
        if (!(close = strchr(open + 1, '"')))
            break;
        if (learn(torch, fact, scope, (struct span){open + 1, (size_t)(close - open - 1)}) < 0)
            return -1;
    }
    return 0;
}

static int read_line(struct torch *torch, struct scope *scope, const char *line)
{
    if (starts_with(line, "class ")) {
        const char *name = line + strlen("class ");

        scope->class = (struct span){name, strcspn(name, "(:")};
        return starts_with(name + scope->class.length, "(Module)")
                   ? learn(torch, FACT_MODULE, *scope, nothing)
                   : 0;
    }
    if (starts_with(line, "  __parameters__ = "))
        return learn_list(torch, ROLE_PARAMETER, *scope, line);
    if (!starts_with(line, "  __buffers__ = "))
        return 0;
    if (learn(torch, FACT_LISTS_BUFFERS, *scope, nothing) < 0)
        return -1;
    return learn_list(torch, ROLE_BUFFER, *scope, line);
}

static int read_source(struct torch *torch, struct zip_entry *entry, struct scope scope)
{
    struct zip_stream stream;
    struct buf source = {0};
    char *rest = NULL;

    if (spend(torch, max_u64(entry->size, entry->packed)) < 0)
        return -1;
    zip_stream_open(&stream, &torch->zip, entry, torch->parse->error);
    int result = cursor_append(&stream.cursor, &source, entry->size) ? 0 : -1;
    zip_stream_close(&stream);
    for (char *line = result == 0 ? strtok_r(source.data, "\n", &rest) : NULL; line && result == 0;
         line = strtok_r(NULL, "\n", &rest))
        result = read_line(torch, &scope, line);
    buf_free(&source);
    return result;
}

/* The module __torch__.a.b is code/__torch__/a/b.py. */
static int load_module(struct torch *torch, struct span module)
{
    struct scope scope = {module, nothing};
    struct buf *path = &torch->key;
    int known = knows(torch, FACT_READ, scope, nothing);

    if (known != 0)
        return known;
    if (learn(torch, FACT_READ, scope, nothing) < 0)
        return -1;
    buf_truncate(path, 0);
    buf_puts(path, "code/");
    for (size_t i = 0; i < module.length; i++)
        buf_add(path, module.text[i] == '.' ? "/" : &module.text[i], 1);
    buf_puts(path, ".py");
    if (path->failed)
        return fail_memory(torch->parse->error);
    struct zip_entry *entry = torch_member(torch, path->data);
    return entry ? read_source(torch, entry, scope) : 0;
}

static struct scope scope_of(const struct value *class)
{
    const char *name = value_global(class, "__torch__");

    return (struct scope){{class->text, class->count}, {name, strlen(name)}};
}

int torch_script_is_module(struct torch *torch, const struct value *class)
{
    if (!torch->scripted || !*value_global(class, "__torch__"))
        return 0;
    if (load_module(torch, scope_of(class).module) < 0)
        return -1;
    return knows(torch, FACT_MODULE, scope_of(class), nothing);
}

int torch_script_declares(struct torch *torch, const struct value *class, enum script_role role,
                          const struct value *attribute)
{
    struct scope scope = scope_of(class);

    if (!value_is(attribute, VALUE_TEXT) || attribute->count > NAME_BYTES_LONGEST)
        return 0;
    struct span name = {attribute->text, attribute->count};
    int listed = role == ROLE_BUFFER ? knows(torch, FACT_LISTS_BUFFERS, scope, nothing) : 1;
    if (listed != 0)
        return listed < 0 ? -1 : knows(torch, (char)role, scope, name);
    int parameter = knows(torch, ROLE_PARAMETER, scope, name);
    return parameter < 0 ? -1 : !parameter;
}
