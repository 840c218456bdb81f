/* Checkpoints by name, for the commands. Each costs its own parse, and no other's. */
#include <string.h>

#include "tree/state.h"
#include "util/path.h"

/* Its problems join the tree's, which a lazy tree would otherwise lack. */
static int open_as(const struct tree *tree, struct reading *reading, enum edition_kind kind,
                   const char *name, const struct checkpoint **checkpoint, struct error *error)
{
    struct body *body = body_open(reading, error);
    struct problems problems = {0};

    store_give_problems(reading_store(reading), &problems);
    store_take_problems(tree->store, &problems);
    problems_free(&problems);
    if (!body)
        return -1;
    if (body->editions[kind].layout && body_set_name(body, name, error) == 0) {
        *checkpoint = &body->editions[kind].checkpoint;
        return 0;
    }
    int result = body->editions[kind].layout ? -1 : 0;
    body_release(body);
    return result;
}

/* Turns "" into the name that it stands for, and "latest" too unless a checkpoint is called so. */
static int find_reading(const struct tree *tree, struct buf *name, struct reading **reading,
                        struct error *error)
{
    const char *text = buf_text(name), *stored = path_within(text, CHECKPOINTS);
    bool latest = strcmp(text, "latest") == 0, merged = strcmp(text, "merged") == 0;
    struct buf found = {0};
    int result = 0;

    if (merged || strcmp(text, "average") == 0)
        result =
            catalog_root_part(tree->catalog, merged ? ROOT_MERGED : ROOT_AVERAGE, reading, error);
    else if (latest)
        result = catalog_find(tree->catalog, text, reading, error);
    if (result < 0 || *reading)
        return result;
    if (latest || !*text)
        result = (latest ? catalog_latest : catalog_main)(tree->catalog, &found, error);
    if (found.length == 0)
        buf_puts(&found, stored ? stored : text);
    buf_free(name);
    *name = found;
    if (name->failed)
        return fail_memory(error);
    return result < 0 || name->length == 0
               ? result
               : catalog_find(tree->catalog, name->data, reading, error);
}

static int get_edition(const struct tree *tree, const char *text, size_t length,
                       enum edition_kind kind, const struct checkpoint **checkpoint,
                       struct error *error)
{
    struct reading *reading = NULL;
    struct buf name = {0};

    buf_add(&name, text, length);
    int result = name.failed ? fail_memory(error) : find_reading(tree, &name, &reading, error);
    if (reading)
        result = open_as(tree, reading, kind, name.data, checkpoint, error);
    reading_release(reading);
    buf_free(&name);
    return result;
}

int tree_get_checkpoint(const struct tree *tree, const char *name,
                        const struct checkpoint **checkpoint, struct error *error)
{
    *checkpoint = NULL;
    if (strcmp(path_name(name), DEQUANTIZED) == 0 &&
        get_edition(tree, name, path_folder_length(name), EDITION_DEQUANTIZED, checkpoint, error) <
            0)
        return -1;
    return *checkpoint ? 0 : get_edition(tree, name, strlen(name), EDITION_OWN, checkpoint, error);
}

void tree_put_checkpoint(const struct checkpoint *checkpoint)
{
    if (checkpoint)
        body_release(layout_of(checkpoint)->body);
}

int tree_list_checkpoints(const struct tree *tree, struct arena *arena, checkpoint_names *names,
                          struct error *error)
{
    return catalog_names(tree->catalog, false, arena, names, error);
}

int tree_list_damaged(const struct tree *tree, struct arena *arena, checkpoint_names *names,
                      struct error *error)
{
    return catalog_names(tree->catalog, true, arena, names, error);
}
