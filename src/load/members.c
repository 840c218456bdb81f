/* Where the members of an averaging record are. */
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/checked.h"
#include "util/path.h"

static bool is_separator(char c)
{
    return c == '/' || c == '\\';
}

static size_t trimmed_length(const char *path)
{
    size_t length = strlen(path);

    while (length > 0 && is_separator(path[length - 1]))
        length--;
    return length;
}

size_t common_tail(const char *a, const char *b)
{
    size_t i = trimmed_length(a), j = trimmed_length(b), components = 0;

    for (;; i--, j--) {
        bool a_ends = i == 0 || is_separator(a[i - 1]), b_ends = j == 0 || is_separator(b[j - 1]);

        if (a_ends != b_ends || (!a_ends && a[i - 1] != b[j - 1]))
            return components;
        components += a_ends;
        if (i == 0 || j == 0)
            return components;
    }
}

/*
 * How many last components tell the members apart. With fewer, a missing step_2/model.pt could be
 * taken for the model.pt at the top, which is the stored average.
 */
static size_t telling_components(const struct average_record *record)
{
    size_t keep = 1;

    for (size_t i = 0; i < record->count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (strcmp(record->members[i].path, record->members[j].path) != 0)
                keep = (size_t)max_u64(
                    keep, 1 + common_tail(record->members[i].path, record->members[j].path));
        }
    }
    return keep;
}

struct search {
    const char *written;
    size_t best;
    const char *found; /* NULL if two fit equally well */
};

static void consider(struct search *search, const char *path)
{
    size_t score = common_tail(search->written, path);

    if (score >= search->best)
        search->found = score > search->best ? path : NULL;
    search->best = (size_t)max_u64(search->best, score);
}

/* The one folder or file, at any depth, that ends most as the written path does. */
static const char *find_anywhere(const path_list *paths, const char *written, size_t keep)
{
    struct search search = {.written = written, .best = keep - 1};

    for (size_t i = 0; i < paths->count; i++)
        consider(&search, paths->items[i]);
    return search.found;
}

struct showing {
    struct store *store;
    const char *folder;
    struct buf path;
};

static int show_file(void *context, const char *name, bool folder, struct error *error)
{
    struct showing *job = context;

    buf_truncate(&job->path, 0);
    buf_printf(&job->path, "%s/%s", job->folder, name);
    struct source *source = job->path.failed ? NULL : store_source(job->store, job->path.data);
    if (source && !folder)
        source_show(source);
    return source ? 0 : fail_memory(error);
}

static int bring_in(struct reading *reading, const char *path, struct error *error)
{
    struct showing job = {.store = reading->store, .folder = path};
    enum path_kind kind = store_path_kind(reading->store, path);

    if (kind == PATH_FOLDER) {
        int result = *path && (path[0] == '/' || reading->context->named)
                         ? store_list(reading->store, path, show_file, &job, error)
                         : 0;

        buf_free(&job.path);
        return result;
    }
    struct source *source = store_source(reading->store, path);
    if (!source)
        return fail_memory(error);
    source_show(source);
    return source_claim(source, &(struct claim){.origin = reading->subject.named_by->subject.path},
                        error);
}

int find_members(struct reading *reading, struct error *error)
{
    const struct average_record *record = &reading->subject.named_by->findings.average;
    size_t keep = telling_components(record);
    struct arena arena = {0};
    path_list everything = {0};
    struct buf path = {0};

    reading->member_paths = arena_array(&reading->arena, record->count, sizeof(char *));
    int result = reading->member_paths ? 0 : fail_memory(error);
    for (size_t i = 0; i < record->count && result == 0; i++) {
        const char *written = record->members[i].path, *found = NULL;

        if (!store_locate(reading->store, record->folder, written, keep, &path))
            continue;
        bool lost = !store_maps(reading->store, written) &&
                    store_path_kind(reading->store, buf_text(&path)) == PATH_ABSENT;
        if (lost && everything.count == 0)
            result = searchable_paths(reading, &arena, &everything, error);
        found = lost ? find_anywhere(&everything, written, keep) : NULL;
        found = reading->member_paths[i] =
            arena_string(&reading->arena, found ? found : buf_text(&path));
        if (result == 0)
            result = found && !path.failed ? bring_in(reading, found, error) : fail_memory(error);
    }
    free(everything.items);
    arena_free(&arena);
    buf_free(&path);
    return result;
}
