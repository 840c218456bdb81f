/* From a path as a manifest or a user wrote it, to a source. */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/path.h"
#include "verify/internal.h"

enum path_kind store_path_kind(struct store *store, const char *path)
{
    const struct source *source = map_find(&store->by_path, path);
    struct stat status;

    if (source && source->present)
        return PATH_FILE;
    if (fstatat(store->root_fd, path, &status, AT_EMPTY_PATH) < 0)
        return PATH_ABSENT;
    return S_ISDIR(status.st_mode) ? PATH_FOLDER : PATH_FILE;
}

static struct source *add_refused(struct store *store, const char *path, const char *refusal)
{
    struct source *source = store_add(store, path, NULL);

    if (source)
        source->refusal = refusal;
    return source;
}

struct source *store_source(struct store *store, const char *path)
{
    struct source *source = map_find(&store->by_path, path);
    const char *refusal;
    char target[PATH_MAX];
    struct stat status;
    struct error error;

    if (source)
        return source;
    if (store_excludes(store, path)) {
        source = add_refused(store, path, "is left out by exclude=");
        if (source)
            source->excluded = true;
        return source;
    }
    if (links_admit(store, path, &refusal, &error) < 0)
        return NULL;
    if (refusal)
        return add_refused(store, path, refusal);
    source =
        store_add(store, path, fstatat(store->root_fd, path, &status, 0) == 0 ? &status : NULL);
    ssize_t length = readlinkat(store->root_fd, path, target, sizeof target);
    if (!source || length <= 0)
        return source;
    source->link = arena_text(&store->arena, target, (size_t)length);
    return source->link ? source : NULL;
}

/* Makes an absolute path relative if it lies in SOURCE. */
static void shorten(const struct store *store, struct buf *path)
{
    const char *rest = path->failed ? NULL : path_within(buf_text(path), store->root);

    if (rest) {
        size_t length = strlen(rest);

        memmove(path->data, rest, length);
        buf_truncate(path, length);
    }
}

struct source *store_user_source(struct store *store, const char *path, struct error *error)
{
    struct buf full = {0};
    char real[PATH_MAX];
    struct source *source = NULL;

    /* Only the folder is resolved: if the file is a link, its own name is the one that counts. */
    buf_add(&full, path, (size_t)(path_name(path) - path));
    buf_puts(&full, ".");
    if (full.failed || !realpath(full.data, real)) {
        error_set_errno(error, "%s", path);
        goto done;
    }
    buf_truncate(&full, 0);
    buf_puts(&full, real);
    path_append(&full, path_name(path), strlen(path_name(path)));
    if (full.failed || !realpath(full.data, real)) {
        error_set_errno(error, "%s", path);
        goto done;
    }

    shorten(store, &full);
    if (links_allow(store, real, error) == 0)
        source = store_source(store, buf_text(&full));
    if (!source)
        error_set(error, ENOMEM, "out of memory");
done:
    buf_free(&full);
    return source;
}

/* The longest map whose OLD the path lies in. */
static const struct path_map *map_for(const struct store *store, const char *written)
{
    const struct path_map *best = NULL;

    for (size_t i = 0; i < store->options.map_count; i++) {
        const struct path_map *map = &store->maps[i];

        if (path_within(written, map->from) && (!best || strlen(map->from) > strlen(best->from)))
            best = map;
    }
    return best;
}

bool store_maps(const struct store *store, const char *written)
{
    return map_for(store, written) != NULL;
}

/* A path may not climb above SOURCE or, outside it, above where map= led. */
static bool join(const struct store *store, const char *folder, const char *relative,
                 struct buf *path)
{
    const char *root = folder[0] == '/' ? links_allowed_root(store, folder) : "";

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
    const char *here = path_within(tail, store->root + 1);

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
    const struct path_map *map = map_for(store, written);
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
        source = map_find(&store->by_path, written);
        if (!source && (source = add_refused(store, written,
                                             strlen(written) >= PATH_MAX
                                                 ? "is longer than any path can be"
                                                 : "climbs out of SOURCE, and is not followed")))
            source->inside = false;
    }
    buf_free(&path);
    return source;
}

int store_list(struct store *store, const char *folder,
               int (*visit)(void *context, const char *name, bool folder, struct error *error),
               void *context, struct error *error)
{
    struct dirent **entries = NULL;
    int count = scandirat(store->root_fd, *folder ? folder : ".", &entries, NULL, alphasort),
        result = 0;

    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;

        if (result == 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            result = visit(context, name, entries[i]->d_type == DT_DIR, error);
        free(entries[i]);
    }
    free(entries);
    return result;
}
