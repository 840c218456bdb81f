/* Where the members of an averaging record are, and the shards of a dataset manifest. */
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/checked.h"
#include "util/json_writer.h"
#include "util/path.h"

enum {
    NAMESAKES_COMPARED_MAX = 1000
};

/* A record has the paths of another machine, which are looked for by their last components. */
struct placing {
    struct reading *reading;
    const struct dataset_record *record; /* NULL for an averaging record */
    struct error *error;
    struct arena arena;
    size_t keep;        /* how many of those tell the record's paths apart */
    struct map written; /* those paths, and then all of SOURCE's: each by its last component */
    struct map everything;
    struct buf path;
};

struct namesake {
    const char *path;
    struct namesake *next;
};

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

/* How many last components two paths share. */
static size_t common_tail(const char *a, const char *b)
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

static const char *last_component(const char *path, size_t *length)
{
    size_t end = trimmed_length(path), start = end;

    while (start > 0 && !is_separator(path[start - 1]))
        start--;
    *length = end - start;
    return path + start;
}

/* The others in the map that end in its name follow it. NULL when memory runs out. */
static const struct namesake *add_namesake(struct placing *job, struct map *map, const char *path)
{
    struct namesake *fresh = arena_alloc(&job->arena, sizeof *fresh);
    size_t length;
    const char *name = last_component(path, &length);

    if (fresh)
        *fresh = (struct namesake){path, map_get(map, name, length)};
    return fresh && map_put(map, name, length, fresh) ? fresh : NULL;
}

/* Or a missing step_2/model.pt could be taken for the model.pt at the top: the stored average. */
static int tell_apart(struct placing *job, const char *path)
{
    const struct namesake *twin = add_namesake(job, &job->written, path);

    if (!twin)
        return fail_memory(job->error);
    for (int seen = 0; (twin = twin->next) && seen < NAMESAKES_COMPARED_MAX; seen++) {
        if (strcmp(twin->path, path) != 0)
            job->keep = (size_t)max_u64(job->keep, 1 + common_tail(twin->path, path));
    }
    return 0;
}

/* The one path, at any depth, that ends most as the written one does; or NULL. */
static int find_anywhere(struct placing *job, const char *written, size_t keep, const char **found)
{
    path_list paths = {0};
    size_t length, best = keep - 1;
    const char *name = last_component(written, &length);
    int result = job->everything.count > 0
                     ? 0
                     : searchable_paths(job->reading, &job->arena, &paths, job->error);

    for (size_t i = 0; i < paths.count && result == 0; i++)
        result = add_namesake(job, &job->everything, paths.items[i]) ? 0 : fail_memory(job->error);
    free(paths.items);
    *found = NULL;
    for (const struct namesake *at = map_get(&job->everything, name, length); at; at = at->next) {
        size_t score = common_tail(written, at->path);

        if (score >= best)
            *found = score > best ? at->path : NULL;
        best = (size_t)max_u64(best, score);
    }
    return result;
}

static void placing_free(struct placing *job)
{
    map_free(&job->written);
    map_free(&job->everything);
    arena_free(&job->arena);
    buf_free(&job->path);
}

/* ---- An averaging record ---- */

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
    struct placing job = {.reading = reading, .error = error, .keep = 1};

    reading->member_paths = arena_array(&reading->arena, record->count, sizeof(char *));
    int result = reading->member_paths ? 0 : fail_memory(error);
    for (size_t i = 0; i < record->count && result == 0; i++)
        result = tell_apart(&job, record->members[i].path);
    for (size_t i = 0; i < record->count && result == 0; i++) {
        const char *written = record->members[i].path, *found = NULL;

        if (!store_locate(reading->store, record->folder, written, job.keep, &job.path))
            continue;
        if (!store_maps(reading->store, written) &&
            store_path_kind(reading->store, buf_text(&job.path)) == PATH_ABSENT)
            result = find_anywhere(&job, written, job.keep, &found);
        found = reading->member_paths[i] =
            arena_string(&reading->arena, found ? found : buf_text(&job.path));
        if (result == 0)
            result =
                found && !job.path.failed ? bring_in(reading, found, error) : fail_memory(error);
    }
    placing_free(&job);
    return result;
}

/* ---- A dataset manifest ---- */

static bool is_file(struct placing *job, const char *written, size_t keep)
{
    struct store *store = job->reading->store;

    return store_locate(store, job->record->folder, written, keep, &job->path) &&
           store_path_kind(store, buf_text(&job->path)) == PATH_FILE;
}

/* Shards of different configs share file names, so no part of a relative path is ever dropped. */
static struct source *find_shard(struct placing *job, const char *listed)
{
    const char *root = listed[0] == '/' ? NULL : job->record->source_root;
    const char *original = root ? arena_printf(&job->arena, "%s/%s", root, listed) : listed;

    if (!original)
        return NULL;
    if (store_maps(job->reading->store, original))
        return store_resolve(job->reading->store, job->record->folder, original);
    if (is_file(job, listed, job->keep) ||
        (root && is_file(job, original, common_tail(listed, listed))))
        return job->path.failed ? NULL : store_source(job->reading->store, buf_text(&job->path));
    const char *found;
    if (find_anywhere(job, listed, common_tail(listed, listed), &found) < 0)
        return NULL;
    if (found)
        return store_source(job->reading->store, found);
    if (!store_locate(job->reading->store, job->record->folder, listed, job->keep, &job->path))
        return store_resolve(job->reading->store, job->record->folder, listed);
    return job->path.failed ? NULL : store_source(job->reading->store, buf_text(&job->path));
}

static int place_shard(struct placing *job, const struct dataset_shard *shard,
                       struct json_writer *json)
{
    const char *manifest = source_path(job->record->source);
    struct source *source = find_shard(job, shard->path);
    char *path = arena_string(&job->arena, shard->path);

    if (!source || !path)
        return fail_memory(job->error);
    source_show(source);
    if (!source_present(source) && source_shown(source))
        store_problem(job->reading->store, PROBLEM_NOTE, manifest,
                      "the shard %.400s is missing; put it in SOURCE, or give map=OLD:NEW", path);
    json_begin_object(json, NULL, JSON_INLINE);
    json_write_string(json, "path", shard->path);
    json_write_u64(json, "rank", shard->rank);
    json_write_bool(json, "present", source_present(source));
    json_write_string(json, "source", source_present(source) ? source_path(source) : NULL);
    json_end(json);

    for (char *at = path; !strchr(path_name(source_path(source)), '\\') && (at = strchr(at, '\\'));)
        *at = '/';
    buf_truncate(&job->path, 0);
    if (source_claim(source, &(struct claim){.origin = manifest}, job->error) < 0)
        return -1;
    if (!path_resolve(&job->path, path, 0) || !source_shown(source))
        return 0;
    if (!path_is_tame(buf_text(&job->path), job->path.length) && !source_present(source))
        return 0;
    struct placed placed = {arena_string(&job->reading->arena, buf_text(&job->path)),
                            source_path(source)};
    return !job->path.failed && placed.path && VEC_PUSH(&job->reading->dataset.shards, placed)
               ? 0
               : fail_memory(job->error);
}

int place_dataset(struct reading *reading, struct error *error)
{
    const struct dataset_record *record = &reading->subject.named_by->findings.dataset;
    struct placing job = {.reading = reading, .error = error, .keep = 1, .record = record};
    struct dataset *dataset = &reading->dataset;
    struct buf summary = {0};
    struct json_writer json = {.out = &summary};
    int result = 0;

    for (size_t i = 0; i < record->shards.count && result == 0; i++)
        result = tell_apart(&job, record->shards.items[i].path);
    json_begin_object(&json, NULL, JSON_LINES);
    dataset_write_facts(&json, record);
    json_begin_array(&json, "shards", JSON_LINES);
    for (size_t i = 0; i < record->shards.count && result == 0; i++)
        result = place_shard(&job, &record->shards.items[i], &json);
    json_end(&json);
    json_end(&json);
    buf_putc(&summary, '\n');
    if (result == 0) {
        placed_sort(&dataset->shards);
        dataset->record = record->source;
        dataset->summary =
            summary.failed ? NULL : reader_memory(&reading->arena, summary.data, summary.length);
        result = dataset->summary ? 0 : fail_memory(error);
    }
    buf_free(&summary);
    placing_free(&job);
    return result;
}
