/* The files that a folder shows: under files/, and beside a checkpoint. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "source/listing.h"
#include "util/path.h"

struct adding {
    struct entries *entries;
    const char *folder;
    struct buf path;
};

static int add_named(struct adding *job, const char *name, bool folder, struct error *error)
{
    buf_truncate(&job->path, 0);
    buf_puts(&job->path, job->folder);
    path_append(&job->path, name, strlen(name));
    if (job->path.failed)
        return fail_memory(error);
    return entries_add(job->entries, name, strlen(name), job->path.data, folder, error);
}

static int add_listed(void *context, const char *name, const struct file_info *info,
                      struct error *error)
{
    return add_named(context, name, info->type == FILE_FOLDER, error);
}

static int add_shown(void *context, const char *name, bool folder, struct error *error)
{
    return path_is_tame(name, strlen(name)) ? add_named(context, name, folder, error) : 0;
}

int add_listed_files(struct catalog *catalog, const char *folder, struct entries *entries,
                     struct error *error)
{
    struct adding job = {.entries = entries, .folder = folder};
    int result = entries->only
                     ? volume_visit(catalog->volume, folder, entries->only, add_listed, &job, error)
                     : volume_each(catalog->volume, folder, add_listed, &job, error);

    buf_free(&job.path);
    return result;
}

int add_files(struct catalog *catalog, const char *folder, struct entries *entries,
              struct error *error)
{
    struct ledger *ledger = catalog->workshop.ledger;
    struct adding job = {.entries = entries, .folder = folder};
    int result =
        catalog->named || folder[0] == '/' ? 0 : add_listed_files(catalog, folder, entries, error);

    if (result == 0 && entries->only) {
        const char *path =
            arena_printf(&entries->arena, "%s%s%s", folder, *folder ? "/" : "", entries->only);
        enum path_kind kind = path ? ledger_shown_at(ledger, path) : PATH_ABSENT;

        result = !path                 ? fail_memory(error)
                 : kind == PATH_ABSENT ? 0
                                       : add_shown(&job, entries->only, kind == PATH_FOLDER, error);
    } else if (result == 0) {
        result = ledger_each_shown(ledger, folder, add_shown, &job, error);
    }
    buf_free(&job.path);
    return result;
}

/* Any of a folder's weight files may claim its other files, or miss one. */
static int survey_for_files(struct catalog *catalog, const char *folder, bool weights,
                            struct error *error)
{
    size_t length = strlen(folder);
    struct site *site;

    if (survey_top(catalog, error) < 0)
        return -1;
    for (; !(site = map_get(&catalog->sites, folder, length)); weights = false) {
        while (--length > 0 && folder[length] != '/')
            continue;
    }
    site->references++;
    int result = weights ? survey_site(catalog, site, TIER_UNVOUCHED, NULL, NULL, error)
                         : survey_documents(catalog, site, error);
    site_release(site);
    return result;
}

int catalog_files(struct catalog *catalog, const char *folder, struct entries *entries,
                  struct error *error)
{
    catalog_lock(catalog);
    int result = survey_for_files(catalog, folder, true, error);
    catalog_unlock(catalog);
    return result < 0 ? -1 : add_files(catalog, folder, entries, error);
}

static int add_blobs(const struct reading *reading, const char *inner, struct entries *files,
                     struct error *error)
{
    const struct findings *found = &reading->subject.named_by->findings;
    const char *shown = reading->subject.shown_path;
    const char *folder = arena_text(&files->arena, shown, path_folder_length(shown));
    placed_list blobs = {0};
    int result = folder ? 0 : fail_memory(error);

    for (size_t i = 0; i < found->aliases.count && result == 0; i++) {
        const struct alias *alias = &found->aliases.items[i];
        const char *path = path_within(alias->path, folder);

        if (path && path_is_tame(path, strlen(path)) &&
            !VEC_PUSH(&blobs, (struct placed){path, source_path(alias->file)}))
            result = fail_memory(error);
    }
    if (result == 0)
        result = entries_add_placed(files, &blobs, inner, error);
    free(blobs.items);
    return result;
}

int add_files_beside(struct catalog *catalog, const struct reading *reading, const char *inner,
                     struct entries *files, struct error *error)
{
    const char *path = reading->subject.path;
    int length = (int)path_folder_length(path);

    if (reading->subject.aliased)
        return add_blobs(reading, inner, files, error);
    const char *folder = arena_printf(&files->arena, "%.*s%s%s", length, path,
                                      length > 0 && *inner ? "/" : "", inner);
    return folder ? add_files(catalog, folder, files, error) : fail_memory(error);
}

int list_own_files(struct catalog *catalog, const char *name, struct entries *files,
                   struct error *error)
{
    int result = 0;

    for (size_t length = strlen(name); length > 0 && result == 0;) {
        const struct slot *slot = map_get(&catalog->slots, name, length);
        const struct reading *reading =
            slot && slot->holder && slot_is_visible(slot) ? slot->holder->reading : NULL;
        const char *inner = name + length + (name[length] == '/');

        if (reading && slot->holder->takes_folder)
            result = add_files_beside(catalog, reading, inner, files, error);
        else if (reading)
            result = entries_add_placed(files, &reading->own, inner, error);
        while (--length > 0 && name[length] != '/')
            continue;
    }
    return result;
}
