/* Where symbolic links and the user's own paths lead, and whether they may. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "source/internal.h"
#include "util/path.h"

const char link_leaves_source[] =
    "is reached by a link that leaves SOURCE; with allow_other that needs follow_symlinks";

static const char *root_among(const path_list *roots, const char *real)
{
    for (size_t i = 0; i < roots->count; i++) {
        if (path_within(real, roots->items[i]))
            return roots->items[i];
    }
    return NULL;
}

const char *volume_allowed_root(const struct volume *volume, const char *real)
{
    return root_among(&volume->reach.allowed, real);
}

/* With git-annex or DVC every file is a link, so these can be many. */
static bool grant(struct volume *volume, const char *real)
{
    struct reach *reach = &volume->reach;

    for (size_t at = 1, length = strlen(real); at <= length; at++) {
        if ((real[at] == '/' || !real[at]) && map_get(&reach->granted, real, at))
            return true;
    }
    char *copy = arena_string(&volume->arena, real);
    return copy && map_add(&reach->granted, copy, copy) && VEC_PUSH(&reach->rights, copy);
}

int volume_allow(struct volume *volume, const char *real, bool blobs, struct error *error)
{
    struct reach *reach = &volume->reach;

    if (volume_allowed_root(volume, real))
        return 0;
    const char *copy = arena_string(&volume->arena, real);
    if (!copy || !VEC_PUSH(&reach->allowed, copy) ||
        (blobs && !VEC_PUSH(&reach->blob_stores, copy)) || !grant(volume, real))
        return fail_memory(error);
    return 0;
}

int volume_allow_given(struct volume *volume, const char *given, struct buf *path,
                       struct error *error)
{
    char target[PATH_MAX], folder[PATH_MAX], named[2 * PATH_MAX];
    struct stat status;

    if (!realpath(given, target) || stat(target, &status) < 0)
        return fail_errno(error, "%s", given);
    /* Only a file's folder is resolved: if the file is a link, its own name is the one that counts.
     */
    snprintf(named, sizeof named, "%.*s.", (int)(path_name(given) - given), given);
    if (!realpath(named, folder))
        return fail_errno(error, "%s", given);
    snprintf(named, sizeof named, "%s/%s", folder[1] ? folder : "", path_name(given));
    buf_puts(path, volume_shorten(volume, S_ISDIR(status.st_mode) ? target : named));
    return path->failed ? fail_memory(error) : volume_allow(volume, target, false, error);
}

const path_list *volume_rights(struct volume *volume)
{
    volume->reach.fixed = true;
    return &volume->reach.rights;
}

enum link_verdict links_admit(struct volume *volume, const char *path)
{
    char full[PATH_MAX], real[PATH_MAX];
    struct stat status;

    if (!volume_full_path(volume, path, full) || !realpath(full, real) || stat(real, &status) < 0)
        return LINK_FOLLOWED;
    bool folder = S_ISDIR(status.st_mode);
    /* A snapshot links to blobs one by one. Their folder would show other repositories' too. */
    bool allowed = volume_allowed_root(volume, real) &&
                   !(folder && root_among(&volume->reach.blob_stores, real));

    if (!allowed && volume->options.confine_links)
        return LINK_LEAVES;
    if (folder && path_within(volume_root(volume), real))
        return LINK_ABOVE;
    /* If memory has run out, the file cannot be opened, and says so then. */
    if (!allowed && !volume->reach.fixed && (folder || S_ISREG(status.st_mode)))
        grant(volume, real);
    return LINK_FOLLOWED;
}
