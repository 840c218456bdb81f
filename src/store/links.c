/* Where symbolic links and map= lead, and whether they may. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/internal.h"
#include "util/path.h"
#include "util/text.h"

const char link_leaves_source[] =
    "is reached by a link that leaves SOURCE; with allow_other that needs follow_symlinks";

static const char *root_holding(const path_list *roots, const char *real)
{
    for (size_t i = 0; i < roots->count; i++) {
        if (path_within(real, roots->items[i]))
            return roots->items[i];
    }
    return NULL;
}

const char *links_allowed_root(const struct store *store, const char *real)
{
    return root_holding(&store->allowed, real);
}

static int add_root(struct store *store, path_list *roots, const char *real, struct error *error)
{
    if (root_holding(roots, real))
        return 0;
    const char *copy = arena_string(&store->arena, real);
    return copy && VEC_PUSH(roots, copy) ? 0 : fail_memory(error);
}

int links_add_readable(struct store *store, const char *real, struct error *error)
{
    return add_root(store, &store->readable, real, error);
}

static int allow(struct store *store, const char *real, struct error *error)
{
    if (add_root(store, &store->allowed, real, error) < 0)
        return -1;
    return links_add_readable(store, real, error);
}

/* The "blobs" folder at the end of the first length bytes of SOURCE's path, unless it is a link. */
static int allow_blobs(struct store *store, size_t length, struct error *error)
{
    char path[PATH_MAX + sizeof "/blobs"];
    struct stat status;

    snprintf(path, sizeof path, "%.*s/blobs", (int)length, store->root);
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) ? allow(store, path, error) : 0;
}

/* A snapshot's files are links into its repository's blobs, and those into the cache's. */
static int allow_hub_blobs(struct store *store, struct error *error)
{
    static const char *const kinds[] = {"/models--", "/datasets--"};

    for (size_t i = 0; i < 2; i++) {
        const char *start = strstr(store->root, kinds[i]);
        const char *end = start ? start + 1 + strcspn(start + 1, "/") : NULL;

        if (end && (!*end || starts_with(end, "/snapshots")) &&
            (allow_blobs(store, (size_t)(end - store->root), error) < 0 ||
             allow_blobs(store, (size_t)(start - store->root), error) < 0))
            return -1;
    }
    return 0;
}

int links_start(struct store *store, struct error *error)
{
    if (allow(store, store->root, error) < 0 || allow_hub_blobs(store, error) < 0)
        return -1;
    store->maps = arena_array(&store->arena, store->options.map_count, sizeof *store->maps);
    if (!store->maps)
        return fail_memory(error);
    for (size_t i = 0; i < store->options.map_count; i++) {
        const struct path_map *map = &store->options.maps[i];
        char real[PATH_MAX];

        if (!realpath(map->to, real))
            return fail_errno(error, "map=%s:%s", map->from, map->to);
        store->maps[i] = (struct path_map){map->from, arena_string(&store->arena, real)};
        if (!store->maps[i].to)
            return fail_memory(error);
        if (allow(store, real, error) < 0)
            return -1;
    }
    return 0;
}

/* The real folder that a dangling link points into, where its file may yet appear. */
static bool folder_of_dangling(const char *link, char real[PATH_MAX])
{
    char target[PATH_MAX], folder[2 * PATH_MAX];
    ssize_t length = readlink(link, target, sizeof target - 1);

    if (length <= 0)
        return false;
    target[length] = '\0';
    snprintf(folder, sizeof folder, "%.*s/%.*s",
             target[0] == '/' ? 0 : (int)path_folder_length(link), link,
             (int)path_folder_length(target), target);
    return realpath(folder, real) != NULL;
}

int links_admit(struct store *store, const char *path, const char **refusal, struct error *error)
{
    struct buf full = {0};
    char real[PATH_MAX];
    struct stat status;

    *refusal = NULL;
    store_full_path(store, path, &full);
    if (full.failed) {
        buf_free(&full);
        return fail_memory(error);
    }
    bool known = realpath(full.data, real) || folder_of_dangling(full.data, real);
    buf_free(&full);
    const char *root = known ? links_allowed_root(store, real) : NULL;
    /* A snapshot links to blobs one by one. Their folder would show other repositories' too. */
    bool blob_folder = root && root != store->allowed.items[0] && ends_with(root, "/blobs") &&
                       stat(real, &status) == 0 && S_ISDIR(status.st_mode);
    if (!known || (root && !blob_folder))
        return 0;
    if (store->options.confine_links) {
        *refusal = link_leaves_source;
        return 0;
    }
    /* A file may be replaced by renaming, so it is its folder that must stay readable. */
    if (stat(real, &status) == 0 && !S_ISDIR(status.st_mode) && path_folder_length(real) > 0)
        real[path_folder_length(real)] = '\0';
    return links_add_readable(store, real, error);
}

char *descriptor_real_path(int fd)
{
    char link[40], real[PATH_MAX];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, real, sizeof real);
    return length > 0 && length < PATH_MAX ? strndup(real, (size_t)length) : NULL;
}
