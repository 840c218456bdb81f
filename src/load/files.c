/* The files that a folder shows, under files/ and beside a checkpoint, and who rests on that. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/path.h"

/* Keys for store_depend, which no path can be. The first two follow a folder's path. */
#define ITS_FILES "/"
#define ITS_CONFIGURATIONS "//"
#define ALL_FILES "///"

bool is_untrusted(const struct parse_context *context, const char *path)
{
    return context->options->store.trusted_only && !map_find(&context->vouched, path);
}

int scan_folder_of(const struct parse_context *context, const char *path, struct error *error)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof folder, "%.*s", (int)path_folder_length(path), path);
    return volume_excludes(context->volume, folder)
               ? 0
               : volume_scan(context->volume, folder, false, error);
}

void touch_path(const struct parse_context *context, const char *path, bool came_or_went)
{
    char key[PATH_MAX + sizeof ITS_CONFIGURATIONS];

    ledger_touch(context->ledger, path);
    if (!came_or_went)
        return;
    ledger_touch_folder_of(context->ledger, path);
    ledger_touch(context->ledger, ALL_FILES);
    snprintf(key, sizeof key, "%.*s" ITS_CONFIGURATIONS, (int)path_folder_length(path), path);
    if (is_configuration(path_name(path)))
        ledger_touch(context->ledger, key);
}

bool depend_on_folder(const struct reading *reading, bool any)
{
    const char *path = reading->subject.path;
    char key[PATH_MAX + sizeof ITS_CONFIGURATIONS];

    snprintf(key, sizeof key, "%.*s%s", (int)path_folder_length(path), path,
             any ? ITS_FILES : ITS_CONFIGURATIONS);
    return store_depend(reading->store, key);
}

struct adding {
    struct entries *entries;
    const char *folder;
    struct buf path;
};

static int add_named(struct adding *job, const char *name, bool folder, struct error *error)
{
    if (!folder && job->entries->wants_file && !job->entries->wants_file(name))
        return 0;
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

int add_listed_files(const struct parse_context *context, const char *folder,
                     struct entries *entries, struct error *error)
{
    struct adding job = {.entries = entries, .folder = folder};
    int result = entries->only
                     ? volume_visit(context->volume, folder, entries->only, add_listed, &job, error)
                     : volume_each(context->volume, folder, add_listed, &job, error);

    buf_free(&job.path);
    return result;
}

int add_files(const struct parse_context *context, const char *folder, struct entries *entries,
              struct error *error)
{
    struct adding job = {.entries = entries, .folder = folder};
    int result =
        context->named || folder[0] == '/' ? 0 : add_listed_files(context, folder, entries, error);

    if (result == 0 && entries->only) {
        const char *path = path_in(&entries->arena, folder, entries->only);
        enum path_kind kind = path ? ledger_shown_at(context->ledger, path) : PATH_ABSENT;

        result = !path                 ? fail_memory(error)
                 : kind == PATH_ABSENT ? 0
                                       : add_shown(&job, entries->only, kind == PATH_FOLDER, error);
    } else if (result == 0) {
        result = ledger_each_shown(context->ledger, folder, add_shown, &job, error);
    }
    buf_free(&job.path);
    return result;
}

/* The neighbours of a blob are the other blobs of its manifest. */
static int add_blobs(const struct reading *reading, const char *inner, struct entries *files,
                     struct error *error)
{
    const struct findings *found = &reading->subject.named_by->findings;
    const char *folder = folder_of(&files->arena, reading->subject.shown_path);
    placed_list blobs = {0};
    int result = folder ? 0 : fail_memory(error);

    for (size_t i = 0; i < found->aliases.count && result == 0; i++) {
        const struct alias *alias = &found->aliases.items[i];
        const char *path = path_within(alias->path, folder);

        if (path && path_is_tame(path, strlen(path)) &&
            (!files->wants_file || files->wants_file(path_name(path))) &&
            !VEC_PUSH(&blobs, (struct placed){path, source_path(alias->file)}))
            result = fail_memory(error);
    }
    if (result == 0)
        result = entries_add_placed(files, &blobs, inner, error);
    free(blobs.items);
    return result;
}

/* An adapter's folder is the user's own choice, so it has all its files even outside SOURCE. */
static int add_adapter_files(const struct parse_context *context, const char *folder,
                             struct entries *entries, struct error *error)
{
    struct adding job = {.entries = entries, .folder = folder};
    path_list shown = {0};
    int result = volume_scan(context->volume, folder, false, error) < 0 ||
                         add_listed_files(context, folder, entries, error) < 0
                     ? -1
                     : ledger_shown_paths(context->ledger, &entries->arena, &shown, error);

    for (size_t i = 0; i < shown.count && result == 0; i++) {
        const char *name = path_within(shown.items[i], folder);

        if (name && !strchr(name, '/'))
            result = add_shown(&job, name, false, error);
    }
    free(shown.items);
    buf_free(&job.path);
    return result;
}

int add_files_beside(const struct reading *reading, const char *inner, struct entries *files,
                     struct error *error)
{
    if (reading->subject.named_by)
        return add_blobs(reading, inner, files, error);
    const char *folder = folder_of(&files->arena, reading->subject.path);
    if (!folder || !(folder = path_in(&files->arena, folder, inner)))
        return fail_memory(error);
    return (reading->subject.adapter ? add_adapter_files : add_files)(reading->context, folder,
                                                                      files, error);
}

int add_listed_paths(const struct parse_context *context, bool folders, struct arena *arena,
                     path_list *paths, struct error *error)
{
    path_list all = {0};
    int result = volume_folders(context->volume, arena, &all, error);

    for (size_t i = 0; i < all.count && result == 0; i++) {
        struct entries inner = {0};

        if (all.items[i][0] != '/')
            result = add_listed_files(context, all.items[i], &inner, error);
        for (size_t j = 0; j < inner.list.count && result == 0; j++) {
            if (folders || !inner.list.items[j].folder)
                result = paths_add(paths, arena, inner.list.items[j].path, error);
        }
        entries_free(&inner);
    }
    free(all.items);
    return result;
}

/* Under a trusted manifest only its own files, so that no added folder can pass for one of them. */
int searchable_paths(const struct reading *reading, struct arena *arena, path_list *paths,
                     struct error *error)
{
    const struct parse_context *context = reading->context;
    const char *path;

    if (!store_depend(reading->store, ALL_FILES))
        return fail_memory(error);
    if (!context->options->store.trusted_only)
        return add_listed_paths(context, true, arena, paths, error);
    for (size_t at = 0; (path = map_next(&context->vouched, &at));) {
        while (*path) {
            if (!VEC_PUSH(paths, path) || !(path = folder_of(arena, path)))
                return fail_memory(error);
        }
    }
    paths_sort(paths);
    return 0;
}
