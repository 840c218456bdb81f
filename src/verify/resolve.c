/* From a path as a manifest or a user wrote it, to a source. */
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "source/listing.h"
#include "util/path.h"
#include "verify/internal.h"

enum path_kind store_path_kind(struct store *store, const char *path)
{
    const struct source *source = store_source(store, path);

    if (!source || source->folder)
        return source ? PATH_FOLDER : PATH_ABSENT;
    return source->present || source->excluded ? PATH_FILE : PATH_ABSENT;
}

struct listed_name {
    const char *name;
    bool folder;
};

struct names {
    struct arena arena;
    VEC(struct listed_name) list;
};

static int keep_name(void *context, const char *name, const struct file_info *info,
                     struct error *error)
{
    struct names *names = context;
    struct listed_name listed = {arena_string(&names->arena, name), info->type == FILE_FOLDER};

    return listed.name && VEC_PUSH(&names->list, listed) ? 0 : fail_memory(error);
}

int store_list(struct store *store, const char *folder,
               int (*visit)(void *context, const char *name, bool folder, struct error *error),
               void *context, struct error *error)
{
    struct volume *volume = store->ledger->volume;
    struct names names = {0};
    const char *key = arena_printf(&names.arena, "%s/", folder);
    int result = key && store_depend(store, key) ? 0 : fail_memory(error);

    /* A folder that SOURCE's own walk passed over stays out. */
    if (result == 0 && (!store->ledger->options.whole || folder[0] == '/') &&
        !volume_excludes(volume, folder))
        result = volume_scan(volume, folder, false, error);
    if (result == 0)
        result = volume_each(volume, folder, keep_name, &names, error);
    for (size_t i = 0; i < names.list.count && result == 0; i++)
        result = visit(context, names.list.items[i].name, names.list.items[i].folder, error);
    free(names.list.items);
    arena_free(&names.arena);
    return result;
}

/* Makes an absolute path relative if it lies in SOURCE. */
static void shorten(const struct store *store, struct buf *path)
{
    const char *rest = volume_shorten(store->ledger->volume, buf_text(path));
    size_t length = strlen(rest);

    if (path->failed || length == path->length)
        return;
    memmove(path->data, rest, length);
    buf_truncate(path, length);
}

bool store_maps(const struct store *store, const char *written)
{
    return volume_map_for(store->ledger->volume, written) != NULL;
}

/* A path may not climb above SOURCE or, outside it, above where map= led. */
static bool join(const struct store *store, const char *folder, const char *relative,
                 struct buf *path)
{
    const char *root = folder[0] == '/' ? volume_allowed_root(store->ledger->volume, folder) : "";

    buf_truncate(path, 0);
    buf_puts(path, folder);
    return path_resolve(path, relative, strlen(root ? root : folder));
}

static bool exists(struct store *store, const char *folder, const char *relative, struct buf *path)
{
    return join(store, folder, relative, path) && !path->failed && path->length > 0 &&
           store_path_kind(store, path->data) != PATH_ABSENT;
}

/* A file that is missing from its own folder is not looked for further up, under a shorter tail. */
static bool has_folder(struct store *store, const char *folder, const char *tail, struct buf *path)
{
    if (!strchr(tail, '/') || !join(store, folder, tail, path) || path->failed)
        return false;
    buf_truncate(path, path_folder_length(path->data));
    return store_path_kind(store, path->data) == PATH_FOLDER;
}

static size_t count_components(const char *path)
{
    size_t count = *path != '\0';

    for (; *path; path++)
        count += *path == '/';
    return count;
}

/* Tries the longest tail first. If none is there, the path is the shortest. */
static bool locate_by_tail(struct store *store, const char *folder, const char *written,
                           size_t keep, struct buf *path)
{
    struct buf clean = {0};
    bool inside = path_resolve(&clean, written, 0);
    const char *tail = buf_text(&clean);
    const char *here = path_within(tail, store_root(store) + 1);

    if (inside && here)
        inside = join(store, "", here, path);
    for (size_t left = count_components(tail); inside && !here; left--) {
        if (exists(store, folder, tail, path) || exists(store, "", tail, path))
            break;
        if (left <= keep || has_folder(store, folder, tail, path)) {
            inside = join(store, folder, tail, path);
            break;
        }
        tail += strcspn(tail, "/") + 1;
    }
    path->failed |= clean.failed;
    buf_free(&clean);
    return inside;
}

static bool locate(struct store *store, const char *folder, const char *written, size_t keep,
                   struct buf *path)
{
    const struct path_map *map = volume_map_for(store->ledger->volume, written);
    bool drive = isalpha((unsigned char)written[0]) && written[1] == ':' && written[2] == '/';

    if (map) {
        buf_truncate(path, 0);
        buf_puts(path, map->to);
        bool inside = path_resolve(path, path_within(written, map->from), path->length);
        shorten(store, path);
        return inside;
    }
    if (written[0] == '/' || drive)
        return locate_by_tail(store, folder, written + (drive ? 2 : 0), keep, path);
    return join(store, folder, written, path);
}

bool store_locate(struct store *store, const char *folder, const char *written, size_t keep,
                  struct buf *path)
{
    if (strlen(written) >= PATH_MAX)
        return false;
    /* A backslash separates folders, unless a file has one in its name. */
    if (!strchr(written, '\\'))
        return locate(store, folder, written, keep, path);
    if (locate(store, folder, written, keep, path) && !path->failed &&
        store_path_kind(store, buf_text(path)) != PATH_ABSENT)
        return true;
    char slashed[PATH_MAX];
    memcpy(slashed, written, strlen(written) + 1);
    for (char *at = slashed; (at = strchr(at, '\\'));)
        *at = '/';
    return locate(store, folder, slashed, keep, path);
}

struct source *store_resolve(struct store *store, const char *folder, const char *written)
{
    struct buf path = {0};
    struct source *source = NULL;
    bool inside = store_locate(store, folder, written, 1, &path);

    if (inside && !path.failed) {
        source = store_source(store, path.length ? path.data : ".");
    } else if (!path.failed) {
        /* A path with ".." in it, or one this long, is that of no other source. */
        source = store_refused_source(store, written);
    }
    buf_free(&path);
    return source;
}
