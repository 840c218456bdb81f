/* How the configurations and the tokenizers of two models differ. */
#include <stdlib.h>
#include <string.h>

#include "cli/diff/diff.h"
#include "cli/file_list.h"
#include "derive/model_config.h"
#include "util/text.h"

enum {
    FILE_BYTES_MAX = 128 << 20 /* a few times the largest tokenizer */
};

static const struct item *item_named(const struct file_list *list, const char *path)
{
    for (size_t i = 0; map_find(&list->paths, path); i++) {
        if (strcmp(list->items.items[i].path, path) == 0)
            return &list->items.items[i];
    }
    return NULL;
}

/* False, having said why, if it cannot be read. */
static bool read_item(const struct file_list *list, const struct item *item, struct buf *text)
{
    struct tree *tree = list->selection->tree;
    struct opening how = {.ctx = tree_read_ctx(tree)};
    struct error error = {ENOMEM, "out of memory"};
    struct handle *handle = NULL;

    if (item->size > FILE_BYTES_MAX)
        error_set(&error, EFBIG, "%s: is larger than 128 MiB, and is not compared", item->path);
    else if (how.ctx && buf_extend(text, (size_t)item->size))
        handle = tree_open(tree, item->node, &how, &error);
    bool read = handle && handle_read(handle, how.ctx, 0, text->length, text->data, &error) == 0;
    if (!read)
        say("%s", error.text);
    handle_close(handle);
    read_ctx_free(how.ctx);
    return read;
}

static const char *value_text(struct arena *arena, const cJSON *value, bool *sound)
{
    char *printed = value ? cJSON_PrintUnformatted(value) : NULL;
    const char *text = printed ? arena_string(arena, printed) : NULL;

    cJSON_free(printed);
    *sound &= text || !value;
    return text;
}

/* Objects are compared member by member. Either value may be NULL. */
static bool compare_keys(struct file_differences *found, const char *name, const cJSON *a,
                         const cJSON *b)
{
    const cJSON *const pair[] = {a, b};
    bool sound = name != NULL;

    if (!cJSON_IsObject(a) || !cJSON_IsObject(b)) {
        if (!sound || cJSON_Compare(a, b, true))
            return sound;
        struct file_difference key = {
            name,
            NULL,
            {value_text(&found->arena, a, &sound), value_text(&found->arena, b, &sound)}};
        return sound && VEC_PUSH(&found->keys, key);
    }
    struct map members[2] = {0};
    for (size_t side = 0; side < 2; side++) {
        for (cJSON *member = pair[side]->child; sound && member; member = member->next)
            sound = map_add(&members[side], member->string, member);
    }
    for (size_t side = 0; side < 2; side++) {
        for (const cJSON *member = pair[side]->child; sound && member; member = member->next) {
            const char *key = member->string;

            if (side == 0 || !map_find(&members[0], key))
                sound = compare_keys(
                    found, arena_printf(&found->arena, "%s%s%s", name, *name ? "." : "", key),
                    map_find(&members[0], key), map_find(&members[1], key));
        }
    }
    map_free(&members[0]);
    map_free(&members[1]);
    return sound;
}

static cJSON *parse_config(struct buf *text)
{
    struct error ignored;

    return text_to_utf8(text, &ignored) < 0 ? NULL
                                            : json_load(buf_text(text), text->length, &ignored);
}

static bool compare_file(struct file_differences *found, const struct file_list lists[2],
                         const char *path)
{
    const struct item *a = item_named(&lists[0], path), *b = item_named(&lists[1], path);
    const char *status = !a ? "only_b" : !b ? "only_a" : NULL;
    struct buf texts[2] = {0};
    cJSON *configs[2] = {0};
    bool sound = true;

    if (!status && (!read_item(&lists[0], a, &texts[0]) || !read_item(&lists[1], b, &texts[1])))
        status = "unread";
    if (!status &&
        (a->size != b->size || memcmp(texts[0].data, texts[1].data, texts->length) != 0)) {
        if (strcmp(path, MODEL_CONFIG) == 0 && (configs[0] = parse_config(&texts[0])) &&
            (configs[1] = parse_config(&texts[1])) && cJSON_IsObject(configs[0]) &&
            cJSON_IsObject(configs[1]))
            sound = compare_keys(found, "", configs[0], configs[1]);
        else
            status = "differs";
    }
    for (size_t side = 0; side < 2; side++) {
        cJSON_Delete(configs[side]);
        buf_free(&texts[side]);
    }
    return sound &&
           (!status || VEC_PUSH(&found->files, (struct file_difference){path, status, {0}}));
}

bool compare_files(struct file_differences *found, struct invocation *invocation,
                   struct selection sides[2])
{
    struct file_list lists[2] = {{.invocation = invocation, .selection = &sides[0]},
                                 {.invocation = invocation, .selection = &sides[1]}};
    bool listed = true, sound = true;

    for (size_t side = 0; side < 2 && listed; side++) {
        node_id folder = selection_resolve(&sides[side], sides[side].folder, LOADER_VIEW);

        listed = folder && list_folder(&lists[side], folder) == EXIT_DONE;
    }
    for (size_t side = 0; side < 2 && listed; side++) {
        for (size_t i = 0; sound && i < lists[side].items.count; i++) {
            const char *path = lists[side].items.items[i].path;

            if ((strcmp(path, MODEL_CONFIG) == 0 || is_tokenizer_file(path)) &&
                (side == 0 || !map_find(&lists[0].paths, path)))
                sound = compare_file(found, lists, path);
        }
    }
    file_list_free(&lists[0]);
    file_list_free(&lists[1]);
    return sound;
}

void file_differences_free(struct file_differences *found)
{
    free(found->keys.items);
    free(found->files.items);
    arena_free(&found->arena);
}
