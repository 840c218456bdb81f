/* Where symbolic links and map= lead, and whether they may. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/path.h"
#include "util/text.h"
#include "verify/internal.h"

const char link_leaves_source[] =
    "is reached by a link that leaves SOURCE; with allow_other that needs follow_symlinks";

const char *links_allowed_root(const struct store *store, const char *real)
{
    for (size_t i = 0; i < store->allowed.count; i++) {
        if (path_within(real, store->allowed.items[i]))
            return store->allowed.items[i];
    }
    return NULL;
}

/* With git-annex or DVC every file links into a folder of its own, so these can be many. */
static int add_readable(struct store *store, const char *real, struct error *error)
{
    for (size_t at = 1, length = strlen(real); at <= length; at++) {
        if ((real[at] == '/' || !real[at]) && map_get(&store->readable_set, real, at))
            return 0;
    }
    char *copy = arena_string(&store->arena, real);
    if (!copy || !map_add(&store->readable_set, copy, copy) || !VEC_PUSH(&store->readable, copy))
        return fail_memory(error);
    return 0;
}

int links_allow(struct store *store, const char *real, struct error *error)
{
    if (links_allowed_root(store, real))
        return 0;
    const char *copy = arena_string(&store->arena, real);
    if (!copy || !VEC_PUSH(&store->allowed, copy))
        return fail_memory(error);
    return add_readable(store, real, error);
}

/* The "blobs" folder at the end of the first length bytes of SOURCE's path, unless it is a link. */
static int allow_blobs(struct store *store, size_t length, struct error *error)
{
    char path[PATH_MAX + sizeof "/blobs"];
    struct stat status;

    snprintf(path, sizeof path, "%.*s/blobs", (int)length, store->root);
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) ? links_allow(store, path, error)
                                                                : 0;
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
    if (links_allow(store, store->root, error) < 0 || allow_hub_blobs(store, error) < 0)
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
        if (links_allow(store, real, error) < 0)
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
    return add_readable(store, real, error);
}

char *descriptor_real_path(int fd)
{
    char link[40], real[PATH_MAX];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, real, sizeof real);
    return length > 0 && length < PATH_MAX ? strndup(real, (size_t)length) : NULL;
}
