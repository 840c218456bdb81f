/* Hands a file and its neighbours to its format. */
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "format/load.h"
#include "tree/internal.h"
#include "util/path.h"

struct around {
    struct neighbours neighbours;
    struct build *build;
    struct named_file file;
};

struct checkpoint *checkpoint_new(struct build *build, const char *path)
{
    struct checkpoint *checkpoint = arena_alloc(&build->tree->arena, sizeof *checkpoint);
    struct name_parts parts;

    if (!checkpoint || !(checkpoint->folder = folder_of(build, path)) ||
        !format_split_name(&build->tree->arena, path_name(path), &parts) ||
        !VEC_PUSH(&build->tree->checkpoints, checkpoint)) {
        error_set(build->error, ENOMEM, "out of memory");
        return NULL;
    }
    checkpoint->path = path;
    checkpoint->decoded = &checkpoint->params;
    checkpoint->stem = parts.stem;
    checkpoint->extension = parts.extension;
    return checkpoint;
}

static struct source *require(void *context, const char *path)
{
    struct around *around = context;
    struct named_file sibling;

    return catalog_sibling(around->build, &around->file, path, &sibling) < 0 ? NULL
                                                                             : sibling.source;
}

static const char *beside(struct around *around, const char *path)
{
    struct buf full = {0};

    buf_add(&full, around->file.path, path_folder_length(around->file.path));
    const char *kept =
        path_resolve(&full, path, 0) ? arena_string(&around->build->arena, buf_text(&full)) : NULL;
    buf_free(&full);
    return kept;
}

static struct source *find(void *context, const char *path)
{
    struct around *around = context;
    const char *full = beside(around, path);
    const struct named_file *file = full ? catalog_find(around->build, full) : NULL;

    return file && source_present(file->source) ? file->source : NULL;
}

static int list(void *context, const char *folder, neighbour_visit visit, void *visit_context,
                struct error *error)
{
    struct around *around = context;
    struct build *build = around->build;
    const char *full = beside(around, folder), *last = "";
    size_t first = 0, end = 0;

    if (full)
        catalog_range(build, full, &first, &end);
    for (size_t i = first; i < end; i++) {
        const char *inner = path_within(build->catalog.items[i].path, full);
        const char *name = arena_text(&build->arena, inner, strcspn(inner, "/"));

        if (!name)
            return fail_memory(error);
        if (!source_present(build->catalog.items[i].source) || strcmp(name, last) == 0)
            continue;
        if (visit(visit_context, last = name, strchr(inner, '/'), error) < 0)
            return -1;
    }
    return 0;
}

static int load(struct build *build, const struct named_file *file, const struct json_span *json,
                const struct format *format)
{
    struct checkpoint *checkpoint = checkpoint_new(build, file->path);
    struct around *around = arena_alloc(&build->arena, sizeof *around);

    if (!checkpoint || !around)
        return fail_memory(build->error);
    *around = (struct around){
        {.context = around, .require = require, .find = find, .list = list}, build, *file};
    struct model *model = &checkpoint->model;
    struct load job = {&build->tree->arena, build->store,          &around->neighbours,
                       file->source,        path_name(file->path), file->source == build->named};
    enum load_result result = format ? load_folder(&job, format, model, build->error)
                              : json ? load_index(&job, *json, model, build->error)
                                     : load_weights(&job, model, build->error);

    if (result == LOAD_FAILED)
        return -1;
    if (model->tensors.count == 0) {
        model_free(model);
        build->tree->checkpoints.count--;
        return result != LOAD_OTHER;
    }
    if (file->named_by && !VEC_PUSH(&model->indexes, file->named_by))
        return fail_memory(build->error);
    if (format) {
        checkpoint->stem = "model";
        checkpoint->extension = format->name;
    }
    checkpoint->neighbours = &around->neighbours;
    checkpoint->rank = model->format->rank;
    build->tensors_found += checkpoint->tensors_found = model->tensors.count;
    return 1;
}

int load_binary(struct build *build, const struct named_file *entry)
{
    return take(build, entry->path) < 0 ? -1 : load(build, entry, NULL, NULL);
}

int load_json(struct build *build, const struct named_file *entry, struct json_span document)
{
    return load(build, entry, &document, NULL);
}

int load_folders(struct build *build)
{
    for (size_t i = 0; i < build->catalog.count; i++) {
        const struct named_file *file = &build->catalog.items[i];
        const struct format *format = format_folder_marked_by(path_name(file->path));

        if (!format || !source_shown(file->source) || !source_present(file->source))
            continue;
        const char *key =
            arena_printf(&build->arena, "%.*s//%s", (int)path_folder_length(file->path), file->path,
                         format->name);
        if (!key)
            return fail_memory(build->error);
        if (!is_taken(build, key) && (take(build, key) < 0 || load(build, file, NULL, format) < 0))
            return -1;
    }
    return 0;
}

int finish_tensors(struct build *build, struct checkpoint *checkpoint)
{
    struct derivation job = {&build->tree->arena, build->store, &build->tree->options.derive};

    checkpoint->adapter = format_stem_is_adapter(checkpoint->stem);
    if (catalog_refresh(build) < 0 || companions_find(build, checkpoint) < 0)
        return -1;
    return derive_checkpoint(&job, &checkpoint->model, checkpoint, build->error);
}
