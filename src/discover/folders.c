/* The files of SOURCE that a plan could be about, kept current one change at a time. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "manifest/hub.h"
#include "util/checked.h"
#include "util/path.h"

/* Makes it, and those above it, if need be. NULL when memory runs out. */
static struct folder *folder_at(struct catalog *catalog, const char *path, size_t length)
{
    struct folder *folder = map_get(&catalog->folders, path, length);

    if (folder || !(folder = calloc(1, sizeof *folder + length + 1)))
        return folder;
    memcpy(folder->path, path, length);
    folder->arrival = catalog->batch;
    if (length > 0)
        folder->parent =
            folder_at(catalog, path, *path == '/' ? 0 : path_folder_length(folder->path));
    if ((length > 0 && !folder->parent) || !map_add(&catalog->folders, folder->path, folder)) {
        free(folder);
        return NULL;
    }
    if (folder->parent)
        LIST_INSERT_HEAD(&folder->parent->children, folder, among_siblings);
    return folder;
}

static void folder_free(struct folder *folder)
{
    plan_release(folder->plan);
    names_release(folder->names);
    map_free(&folder->files);
    free(folder);
}

static void prune(struct catalog *catalog, struct folder *folder)
{
    while (folder && folder->parent && folder->files.count == 0 && LIST_EMPTY(&folder->children) &&
           !volume_has_scanned(catalog->context.volume, folder->path)) {
        struct folder *parent = folder->parent;

        LIST_REMOVE(folder, among_siblings);
        map_drop(&catalog->folders, folder->path);
        folder_free(folder);
        folder = parent;
    }
}

struct file *file_at(const struct catalog *catalog, const char *folder, const char *name)
{
    const struct folder *found = map_find(&catalog->folders, folder);

    lock_assert_held(&catalog->lock);
    return found ? map_find(&found->files, name) : NULL;
}

void file_release(struct catalog *catalog, struct file *file)
{
    lock_assert_held(&catalog->lock);
    if (--file->references == 0)
        free(file);
}

static void set_class(struct catalog *catalog, struct folder *folder, struct file *file,
                      struct file_class class)
{
    if (file->class.global)
        LIST_REMOVE(file, among_global);
    if (class.global)
        LIST_INSERT_HEAD(&catalog->global_files, file, among_global);
    folder->json_files += (size_t)(class.hint == HINT_JSON) - (file->class.hint == HINT_JSON);
    file->class = class;
    catalog->changes++;
}

static void close_file(struct catalog *catalog, struct folder *folder, struct file *file)
{
    set_class(catalog, folder, file, (struct file_class){0});
    cell_clear(catalog, &file->document);
    cell_clear(catalog, &file->checkpoint);
    file->document.closed = file->checkpoint.closed = true;
    file_release(catalog, file);
}

/* Its kind is READ_NOTHING, and it marks nothing, if it is of no interest. */
static struct file_class class_of(const struct catalog *catalog, const char *path,
                                  const struct file_info *info, size_t folder_size, bool manifests)
{
    const struct override *said = override_at(catalog, path);
    bool given = catalog->context.named && strcmp(path, catalog->context.named) == 0;
    bool outer = catalog->outer_record && strcmp(path, catalog->outer_record) == 0;
    struct file_class class = {0};

    if (given || said->listed || said->blob)
        return classify_by_force(path_name(path), given);
    if (info->type == FILE_REGULAR || outer)
        class = classify(volume_root(catalog->context.volume), path, info->identity.size,
                         folder_size, manifests);
    /* The user has said that paths lead elsewhere. */
    class.global |= class.hint == HINT_JSON && catalog->options.store.map_count > 0;
    if (class_holds_weights(&class) && !said->shown && (catalog->context.named || *path == '/'))
        return (struct file_class){0};
    return class;
}

static int put_file(struct catalog *catalog, const char *path, struct file_class class,
                    uint64_t modified, struct error *error)
{
    struct folder *folder = folder_at(catalog, path, path_folder_length(path));
    struct file *file = folder ? map_find(&folder->files, path_name(path)) : NULL;

    if (!folder)
        return fail_memory(error);
    if (!file && class.hint == HINT_JSON && !class.given && folder->json_files > CROWD)
        return 0;
    if (!file) {
        if (!(file = calloc(1, sizeof *file + strlen(path) + 1)) ||
            !map_add(&folder->files, path_name(memcpy(file->path, path, strlen(path) + 1)), file)) {
            free(file);
            return fail_memory(error);
        }
        file->references = 1;
        file->arrival = catalog->batch;
        catalog->weight_files += class_holds_weights(&class);
    }
    set_class(catalog, folder, file, class);
    file->modified = modified;
    for (; folder && class_holds_weights(&class); folder = folder->parent)
        folder->modified = max_u64(folder->modified, modified);
    return 0;
}

/* A pass over the listing of one folder. */
struct pass {
    struct catalog *catalog;
    const char *folder;
    size_t folder_size;
    bool near_weights;
    struct buf path;
};

static const char *path_of(struct pass *pass, const char *name)
{
    buf_truncate(&pass->path, 0);
    buf_puts(&pass->path, pass->folder);
    path_append(&pass->path, name, strlen(name));
    return pass->path.failed ? NULL : pass->path.data;
}

static int run_pass(struct pass *pass, backend_visit visit, struct error *error)
{
    pass->folder_size = volume_folder_size(pass->catalog->context.volume, pass->folder);
    int result = volume_each(pass->catalog->context.volume, pass->folder, visit, pass, error);
    buf_free(&pass->path);
    return result;
}

static int add_file(void *context, const char *name, const struct file_info *info,
                    struct error *error)
{
    struct pass *pass = context;
    const char *path = path_of(pass, name);

    if (!path || info->type != FILE_REGULAR)
        return path ? 0 : fail_memory(error);
    struct file_class class = class_of(pass->catalog, path, info, pass->folder_size, true);
    return class.kind == READ_NOTHING && !class.marks
               ? 0
               : put_file(pass->catalog, path, class, info->identity.modified, error);
}

static int mark_folder(struct catalog *catalog, const char *path, size_t length,
                       struct error *error)
{
    struct folder *folder = folder_at(catalog, path, length);
    int result = folder ? 0 : fail_memory(error);

    for (; result == 0 && folder && !folder->near_weights; folder = folder->parent) {
        folder->near_weights = true;
        result =
            run_pass(&(struct pass){.catalog = catalog, .folder = folder->path}, add_file, error);
    }
    return result;
}

int mark_near_weights(struct catalog *catalog, const char *path, struct error *error)
{
    lock_assert_held(&catalog->lock);
    return mark_folder(catalog, path, path_folder_length(path), error);
}

/* Away from weights, only the records count that are known by where they lie. */
static bool counts_anywhere(const struct file_class *class)
{
    return class->kind == READ_HUB || class->kind == READ_SNAPSHOT || class->layers;
}

int file_update(struct catalog *catalog, const char *path, struct error *error)
{
    const char *blob = override_at(catalog, path)->blob;
    struct folder *folder = map_get(&catalog->folders, path, path_folder_length(path));
    struct file *file = folder ? map_find(&folder->files, path_name(path)) : NULL;
    bool near_weights = folder && folder->near_weights;
    struct arena arena = {0};
    struct found_file found;
    int result =
        volume_find_listed(catalog->context.volume, blob ? blob : path, &arena, &found, error);
    struct file_class class = class_of(catalog, path, &found.info, found.folder_size, near_weights);

    arena_free(&arena);
    if (result < 0 || (class_holds_weights(&class) && mark_near_weights(catalog, path, error) < 0))
        return -1;
    if (class_holds_weights(&class) || counts_anywhere(&class) ||
        (near_weights && class.kind != READ_NOTHING))
        return put_file(catalog, path, class, found.info.identity.modified, error);
    if (file) {
        map_drop(&folder->files, path_name(path));
        close_file(catalog, folder, file);
    }
    prune(catalog, folder);
    prune(catalog, map_find(&catalog->folders, path));
    return 0;
}

static void note_change(void *context, const char *path, bool came_or_went)
{
    struct catalog *catalog = context;
    struct error error;

    touch_path(&catalog->context, path, came_or_went);
    catalog_lock(catalog);
    catalog->losses++;
    if (file_update(catalog, path, &error) < 0)
        log_line(catalog->log, "%s: %s", path, error.text);
    catalog_unlock(catalog);
}

static int look_at_file(void *context, const char *name, const struct file_info *info,
                        struct error *error)
{
    struct pass *pass = context;
    struct catalog *catalog = pass->catalog;
    const char *path = path_of(pass, name), *named = catalog->context.named;
    struct claim claim;

    if (!path || info->type == FILE_FOLDER)
        return path ? 0 : fail_memory(error);
    if (!catalog->implied_digests && (!named || strcmp(path, named) == 0))
        catalog->implied_digests =
            info->digest ||
            hub_claim_by_name(volume_root(catalog->context.volume), path, info->link, &claim);
    if (pass->near_weights)
        return 0;
    struct file_class class = class_of(catalog, path, info, pass->folder_size, false);
    pass->near_weights = class_holds_weights(&class);
    return counts_anywhere(&class) ? add_file(pass, name, info, error) : 0;
}

int folders_start(struct catalog *catalog, struct error *error)
{
    struct arena arena = {0};
    path_list paths = {0};

    catalog_lock(catalog);
    int result = volume_folders(catalog->context.volume, &arena, &paths, error);
    for (size_t i = 0; i < paths.count && result == 0; i++) {
        const char *path = paths.items[i];
        struct pass pass = {.catalog = catalog, .folder = path, .near_weights = !*path};

        if (!*path || (!catalog->context.named && *path != '/'))
            result = run_pass(&pass, look_at_file, error);
        if (result == 0 && pass.near_weights)
            result = mark_folder(catalog, path, strlen(path), error);
    }
    const char *unlisted[] = {catalog->context.named, catalog->outer_record};
    for (size_t i = 0; i < COUNT_OF(unlisted) && result == 0; i++)
        result = unlisted[i] ? file_update(catalog, unlisted[i], error) : 0;
    catalog_unlock(catalog);
    volume_observe(catalog->context.volume, (struct listing_observer){note_change, catalog});
    free(paths.items);
    arena_free(&arena);
    return result;
}

void folders_close(struct catalog *catalog)
{
    struct folder *folder;
    struct file *file;

    for (size_t at = 0; (folder = map_next(&catalog->folders, &at));) {
        for (size_t inner = 0; (file = map_next(&folder->files, &inner));)
            close_file(catalog, folder, file);
        folder_free(folder);
    }
    map_free(&catalog->folders);
}
