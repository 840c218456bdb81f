#include "cli/serve/contents.h"

#include <stdlib.h>

#include "util/checked.h"
#include "util/json_writer.h"
#include "util/text.h"
#include "view/safetensors.h"

struct lister {
    struct contents *contents;
    struct json_writer json;
};

static bool list_tensor(void *context, const struct safetensors_entry *entry)
{
    struct lister *lister = context;

    json_begin_array(&lister->json, NULL, JSON_COMPACT);
    json_write_text(&lister->json, NULL, entry->name, entry->name_length);
    json_write_string(&lister->json, NULL, dtype_info(entry->type)->safetensors);
    tensor_put_shape(json_write_key(&lister->json, NULL), entry->tensor);
    json_end(&lister->json);
    return VEC_PUSH(&lister->contents->list,
                    (struct content){.tensor = entry->tensor, .type = entry->type});
}

static bool list_file(struct lister *lister, const struct item *item)
{
    if (!strchr(item->path, '/') &&
        (item_has_tensors(item) || ends_with(item->path, ".safetensors.index.json")))
        return true;
    json_begin_array(&lister->json, NULL, JSON_COMPACT);
    json_write_string(&lister->json, NULL, item->path);
    json_write_u64(&lister->json, NULL, item->size);
    json_end(&lister->json);
    return VEC_PUSH(&lister->contents->list, (struct content){.file = item->node});
}

/* A model that is known not to be whole is refused now, and not at its first read. */
static int make_gate(struct contents *contents, struct error *error)
{
    need_list needs = {0};

    contents->gate = safetensors_gate(&contents->arena, contents->checkpoint);
    int result = contents->gate ? reader_needs(contents->gate, &needs, error) : fail_memory(error);
    free(needs.items);
    return result;
}

int contents_list(struct contents *contents, const struct finished *model, struct buf *out,
                  struct error *error)
{
    struct lister lister = {contents, {.out = out}};

    contents->tree = model->selection.tree;
    contents->checkpoint = model->selection.named;
    if (make_gate(contents, error) < 0)
        return -1;
    json_begin_object(&lister.json, NULL, JSON_COMPACT);
    json_begin_array(&lister.json, "tensors", JSON_COMPACT);
    bool listed = safetensors_each(contents->checkpoint, list_tensor, &lister);
    json_end(&lister.json);
    json_begin_array(&lister.json, "files", JSON_COMPACT);
    for (size_t i = 0; i < model->files.items.count && listed; i++)
        listed = list_file(&lister, &model->files.items.items[i]);
    json_end(&lister.json);
    json_end(&lister.json);
    return listed && !out->failed ? 0 : fail_memory(error);
}

void contents_free(struct contents *contents)
{
    free(contents->list.items);
    arena_free(&contents->arena);
}

/* Like a file of safetensors/, each window rests on the conditions of the whole model. */
static struct handle *open_tensor(struct open_window *opened, const struct contents *contents,
                                  const struct opening *how, struct error *error)
{
    const struct window *window = &opened->window;
    const struct content *content = &contents->list.items[window->index];
    const struct reader *all = tensor_reader_as(&opened->arena, content->tensor, content->type);

    if (!range_fits(window->start, window->size, tensor_bytes_as(content->tensor, content->type))) {
        error_set(error, EPROTO, "a request goes past the end of a tensor");
        return NULL;
    }
    const struct reader *parts[] = {
        contents->gate, reader_window(&opened->arena, all, window->start, window->size)};
    opened->tensor = *content->tensor;
    if ((opened->tensor.data = reader_concat(&opened->arena, parts, COUNT_OF(parts))))
        return tree_open_tensor(contents->tree, contents->checkpoint, &opened->tensor, how, error);
    return fail_memory_null(error);
}

int window_open(struct open_window *opened, const struct contents *contents, struct window window,
                struct read_ctx *ctx, struct error *error)
{
    struct opening how = {.ctx = ctx, .final = true};

    if (window.index >= contents->list.count)
        return fail_code(error, EPROTO, "a request is for something that is not listed");
    node_id file = contents->list.items[window.index].file;
    opened->window = window;
    opened->handle = file ? tree_open(contents->tree, file, &how, error)
                          : open_tensor(opened, contents, &how, error);
    return opened->handle ? 0 : -1;
}

void window_close(struct open_window *opened)
{
    handle_close(opened->handle);
    arena_free(&opened->arena);
    *opened = (struct open_window){0};
}
