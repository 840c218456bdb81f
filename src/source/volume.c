#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "source/ahead/ahead.h"
#include "source/internal.h"
#include "util/path.h"

static int resolve_maps(struct volume *volume, struct error *error)
{
    volume->maps = arena_array(&volume->arena, volume->options.map_count, sizeof *volume->maps);
    if (!volume->maps)
        return fail_memory(error);
    for (size_t i = 0; i < volume->options.map_count; i++) {
        const struct path_map *map = &volume->options.maps[i];
        char real[PATH_MAX];

        if (!realpath(map->to, real))
            return fail_errno(error, "map=%s:%s", map->from, map->to);
        volume->maps[i] = (struct path_map){map->from, arena_string(&volume->arena, real)};
        if (!volume->maps[i].to)
            return fail_memory(error);
        if (volume_allow(volume, real, false, error) < 0)
            return -1;
    }
    return 0;
}

static int start(struct volume *volume, struct error *error)
{
    volume->listing = folders_new();
    volume->open_files = open_files_new();
    if (!volume->listing || !volume->open_files)
        return fail_memory(error);
    volume_set_prefetch(volume, volume->options.prefetch);
    if (volume->backend->local && volume_allow(volume, volume_root(volume), false, error) < 0)
        return -1;
    /* Paths outside SOURCE are local whatever SOURCE is. */
    volume->local = volume->backend->local ? volume->backend : local_open("/", error);
    return volume->local ? resolve_maps(volume, error) : -1;
}

struct volume *volume_new(struct backend *backend, const struct volume_options *options,
                          struct error *error)
{
    struct volume *volume = calloc(1, sizeof *volume);

    if (!volume) {
        backend->ops->free(backend);
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    volume->backend = backend;
    volume->options = *options;
    if (start(volume, error) == 0)
        return volume;
    volume_free(volume);
    return NULL;
}

void volume_free(struct volume *volume)
{
    if (!volume || !volume_stop_prefetch(volume))
        return;
    folders_free(volume->listing);
    open_files_free(volume->open_files);
    if (volume->local && volume->local != volume->backend)
        volume->local->ops->free(volume->local);
    volume->backend->ops->free(volume->backend);
    free(volume->reach.allowed.items);
    free(volume->reach.blob_stores.items);
    free(volume->reach.rights.items);
    map_free(&volume->reach.granted);
    arena_free(&volume->arena);
    free(volume);
}

struct backend *volume_backend(const struct volume *volume)
{
    return volume->backend;
}

struct backend *backend_for(const struct volume *volume, const char *path)
{
    return path[0] == '/' ? volume->local : volume->backend;
}

const char *volume_root(const struct volume *volume)
{
    return volume->backend->root;
}

bool volume_full_path(const struct volume *volume, const char *path, char full[PATH_MAX])
{
    const char *root = path[0] == '/' ? "" : volume_root(volume);

    return snprintf(full, PATH_MAX, "%s%s%s", root, *root && *path ? "/" : "", path) < PATH_MAX;
}

const char *volume_shorten(const struct volume *volume, const char *real)
{
    const char *rest = path_within(real, volume_root(volume));

    return rest ? rest : real;
}

/* A glob is tried on the whole path and from each component on, and covers what lies below. */
bool volume_excludes(const struct volume *volume, const char *path)
{
    for (size_t i = 0; i < volume->options.exclude_count; i++) {
        for (const char *tail = path; tail; tail = strchr(tail, '/')) {
            tail += *tail == '/';
            if (fnmatch(volume->options.excludes[i], tail, FNM_LEADING_DIR) == 0)
                return true;
        }
    }
    return false;
}

const struct path_map *volume_map_for(const struct volume *volume, const char *written)
{
    const struct path_map *best = NULL;

    for (size_t i = 0; i < volume->options.map_count; i++) {
        const struct path_map *map = &volume->maps[i];

        if (path_within(written, map->from) && (!best || strlen(map->from) > strlen(best->from)))
            best = map;
    }
    return best;
}

void volume_shun_device(struct volume *volume, dev_t device)
{
    volume->own_device = device;
}
