/* Where everything goes in the tree. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
#include "util/path.h"
#include "util/text.h"

static bool fits_as_name(const char *name, size_t length)
{
    return length > 0 && length <= NAME_MAX && (length > 2 || strspn(name, ".") < length);
}

/* A path that only a manifest gave is not let into the tree if it could act on a terminal. */
static bool is_tame(const char *path)
{
    for (size_t at = 0, length = strlen(path), size; at < length; at += size) {
        uint32_t code = 0;

        size = utf8_decode(path + at, length - at, &code);
        if (size == 0 || is_control(code))
            return false;
    }
    return true;
}

static struct node *add_named(struct tree *tree, struct node *parent, const char *name,
                              size_t length, enum node_kind kind)
{
    const char *copy = arena_text(&tree->arena, name, length);

    return copy ? node_add(tree, parent, copy, kind) : NULL;
}

/* Goes down to the folder with the first length bytes of path. *folder is NULL if it cannot be. */
static int descend(struct build *build, struct node **folder, const char *path, size_t length)
{
    for (size_t at = 0, size; at < length && *folder; at += size + 1) {
        size = strcspn(path + at, "/");
        struct node *child = node_child(*folder, path + at, size);

        if (!child && fits_as_name(path + at, size) &&
            !(child = add_named(build->tree, *folder, path + at, size, NODE_FOLDER)))
            return fail_memory(build->error);
        *folder = child && child->kind == NODE_FOLDER && !child->closed ? child : NULL;
    }
    return 0;
}

int place_source(struct build *build, struct node *top, const char *path, struct source *source)
{
    const char *real = source_path(source), *name = path_name(path);
    size_t length = strlen(name);
    struct node *folder = top;

    if (!is_tame(path) && (!source_present(source) || !ends_with(real, path)))
        return 0;
    if (descend(build, &folder, path, path_folder_length(path)) < 0)
        return -1;
    if (!folder || !fits_as_name(name, length) || node_child(folder, name, length))
        return 0;
    struct node *node = strcmp(name, path_name(real)) == 0
                            ? node_add(build->tree, folder, path_name(real), NODE_SOURCE)
                            : add_named(build->tree, folder, name, length, NODE_SOURCE);
    if (!node)
        return fail_memory(build->error);
    node->source = source;
    if (folder != top && !folder->folder->mirrors &&
        !(folder->folder->mirrors = folder_of(build, real)))
        return fail_memory(build->error);
    return 0;
}

static int place_files(struct build *build, struct node *root)
{
    const source_list *sources = store_all_sources(build->store);
    struct node *files = node_add(build->tree, root, "files", NODE_FOLDER);

    if (!files)
        return fail_memory(build->error);
    files->folder->mirrors = "";
    for (size_t i = 0; i < build->folders.count; i++) {
        const char *path = build->folders.items[i];
        struct node *folder = files;

        if (descend(build, &folder, path, strlen(path)) < 0)
            return -1;
        if (folder)
            folder->folder->mirrors = path;
    }
    for (size_t i = 0; i < sources->count; i++) {
        struct source *source = sources->items[i];

        if (source_shown(source) && source_inside(source) &&
            place_source(build, files, source_path(source), source) < 0)
            return -1;
    }
    return 0;
}

static int place_view_file(struct build *build, const struct checkpoint *checkpoint,
                           struct node *parent, const struct view_file *file)
{
    struct node *folder = parent;

    if (file->document && !VEC_PUSH(&build->tree->documents, file->document))
        return fail_memory(build->error);
    if (descend(build, &folder, file->path, path_folder_length(file->path)) < 0)
        return -1;
    if (!folder)
        return 0;
    struct node *node = node_add(build->tree, folder, path_name(file->path),
                                 file->document ? NODE_DOCUMENT
                                 : file->text   ? NODE_TEXT
                                                : NODE_SOURCE);
    if (!node)
        return fail_memory(build->error);
    if (folder != parent)
        folder->folder->checkpoint = checkpoint;
    if (file->document)
        node->document = file->document;
    else
        node->source = file->source;
    node->text = file->text;
    return 0;
}

static int place_views(struct build *build, struct checkpoint *checkpoint, struct node *parent)
{
    struct tree *tree = build->tree;
    struct view_job job = {&tree->arena, build->store, checkpoint};
    view_file_list files = {0};
    const struct view *view;
    int result = 0;

    for (size_t i = 0; checkpoint->params.list.count > 0 && result == 0 && (view = view_at(i));
         i++) {
        if (!view_is_chosen(view, tree->options.views))
            continue;
        if (view->files) {
            result = view->files(&job, &files, build->error);
            continue;
        }
        if (view_count_tensors(view, &job) == 0)
            continue;
        struct node *node = node_add(tree, parent, view->name, NODE_VIEW);
        if (!node) {
            result = fail_memory(build->error);
            break;
        }
        node->view = view;
        node->folder->checkpoint = checkpoint;
    }
    for (size_t i = 0; i < files.count && result == 0; i++)
        result = place_view_file(build, checkpoint, parent, &files.items[i]);
    for (size_t i = 0; i < files.count; i++) {
        struct node *top =
            node_child(parent, files.items[i].path, strcspn(files.items[i].path, "/"));

        if (top)
            top->closed = true;
    }
    free(files.items);
    return result;
}

static bool is_view_name(const char *name, size_t length)
{
    return view_named(name, length) ||
           (length == strlen("index.json") && memcmp(name, "index.json", length) == 0);
}

/* A component is free unless it is, or would hide, another checkpoint's folder or view. */
static struct node *claim_component(struct build *build, struct node *parent, const char *name,
                                    size_t length, bool last, struct buf *path)
{
    size_t start = path->length + (path->length > 0);

    for (unsigned repeat = 1; !path->failed; repeat++) {
        buf_truncate(path, start - (start > 0));
        buf_puts(path, start > 0 ? "/" : "");
        text_escape(path, name, length);
        if (path->length - start > NAME_MAX)
            buf_truncate(path, start + NAME_MAX);
        if (repeat > 1) {
            buf_truncate(path, start + NAME_MAX - 12);
            buf_printf(path, "~%u", repeat);
        }
        if (path->failed)
            break;
        const char *own = path->data + start;
        struct node *child = node_child(parent, own, path->length - start);
        if (parent->folder->checkpoint && is_view_name(own, strlen(own)))
            continue;
        if (!child)
            return add_named(build->tree, parent, own, strlen(own), NODE_FOLDER);
        if (!last || !child->folder->checkpoint)
            return child;
    }
    return NULL;
}

/* Makes the checkpoint's folder, and gives it the name that the folder got. */
static struct node *claim_folder(struct build *build, struct node *top,
                                 struct checkpoint *checkpoint)
{
    struct node *folder = top;
    struct buf path = {0};

    for (const char *name = checkpoint->name; folder && *name;) {
        size_t length = strcspn(name, "/");

        folder = claim_component(build, folder, name, length, !name[length], &path);
        name += length + (name[length] == '/');
        if (folder && *name && !folder->folder->mirrors)
            folder->folder->mirrors = checkpoint->folder;
    }
    checkpoint->name = folder ? arena_string(&build->tree->arena, buf_text(&path)) : NULL;
    buf_free(&path);
    if (!checkpoint->name)
        return NULL;
    folder->folder->checkpoint = checkpoint;
    return folder;
}

static int place_own_files(struct build *build, const struct checkpoint *checkpoint,
                           struct node *folder)
{
    const struct named_file *first_file = catalog_find(build, checkpoint->path);
    size_t first = 0, end = 0;

    if (checkpoint->takes_folder)
        catalog_range(build, checkpoint->folder, &first, &end);
    for (size_t i = first; i < end; i++) {
        const struct named_file *entry = &build->catalog.items[i];

        if (source_shown(entry->source) &&
            place_source(build, folder, path_within(entry->path, checkpoint->folder),
                         entry->source) < 0)
            return -1;
    }
    for (size_t i = 0; i < checkpoint->files.count && !checkpoint->takes_folder; i++) {
        struct source *file = checkpoint->files.items[i];
        const char *path =
            first_file && first_file->source == file ? first_file->path : source_path(file);
        const char *inner = path[0] != '/' ? path_within(path, checkpoint->folder) : NULL;

        if (source_shown(file) && (source_inside(file) || source_present(file)) &&
            place_source(build, folder,
                         inner && !(first_file && first_file->named_by) ? inner : path_name(path),
                         file) < 0)
            return -1;
    }
    return 0;
}

static size_t depth_of(const struct checkpoint *checkpoint)
{
    size_t depth = 0;

    for (const char *at = checkpoint->name; (at = strchr(at, '/')); at++)
        depth++;
    return depth;
}

/* Outer checkpoints take their names first, and then those whose source path sorts first. */
static int outer_first(const void *a, const void *b)
{
    const struct checkpoint *x = *(struct checkpoint *const *)a,
                            *y = *(struct checkpoint *const *)b;
    size_t x_depth = depth_of(x), y_depth = depth_of(y);
    int order = strcmp(x->path, y->path);

    if (x_depth != y_depth)
        return x_depth < y_depth ? -1 : 1;
    return order ? order : strcmp(source_path(x->files.items[0]), source_path(y->files.items[0]));
}

static int by_name(const void *a, const void *b)
{
    return natural_compare((*(struct checkpoint *const *)a)->name,
                           (*(struct checkpoint *const *)b)->name);
}

/* Views are placed before any own file, so that they win a name. */
static int place_checkpoints(struct build *build, struct node *root)
{
    struct tree *tree = build->tree;
    struct checkpoint **all = tree->checkpoints.items;
    size_t count = tree->checkpoints.count - (tree->average != NULL);

    if (count == 0)
        return 0;
    struct node *top = node_add(tree, root, "checkpoints", NODE_FOLDER);
    struct node **folders = arena_array(&build->arena, count, sizeof(void *));
    if (!top || !folders)
        return fail_memory(build->error);
    top->folder->mirrors = "";
    vec_sort(all, count, sizeof(void *), outer_first);
    for (size_t i = 0; i < count; i++) {
        if (!(folders[i] = claim_folder(build, top, all[i])))
            return fail_memory(build->error);
    }
    for (size_t i = 0; i < count; i++) {
        if (place_views(build, all[i], folders[i]) < 0)
            return -1;
    }
    for (size_t i = 0; i < count; i++) {
        if (place_own_files(build, all[i], folders[i]) < 0)
            return -1;
    }
    vec_sort(all, count, sizeof(void *), by_name);
    return 0;
}

static int place_average(struct build *build, struct node *root)
{
    struct checkpoint *average = build->tree->average;

    if (!average || average->params.list.count == 0)
        return 0;
    struct node *folder = node_add(build->tree, root, "average", NODE_FOLDER);
    if (!folder)
        return fail_memory(build->error);
    folder->folder->checkpoint = average;
    return place_views(build, average, folder);
}

int place_nodes(struct build *build)
{
    struct tree *tree = build->tree;
    struct node *root = node_add(tree, NULL, "", NODE_FOLDER);

    if (!root || !node_add(tree, root, "status.json", NODE_STATUS))
        return fail_memory(build->error);
    if (place_checkpoints(build, root) < 0 ||
        (tree->main && place_views(build, tree->main, root) < 0) ||
        place_average(build, root) < 0 || dataset_place(build, root) < 0 ||
        place_files(build, root) < 0)
        return -1;
    nodes_finish(tree);
    return 0;
}
