/* dataset/: the shards of a dataset-cache manifest, and a summary of it. */
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/checked.h"
#include "util/json_writer.h"
#include "util/path.h"

struct placing {
    struct reading *reading;
    struct store *store;
    struct error *error;
    struct arena arena;
    const struct dataset_record *record;
    struct map by_name; /* every path, to a chain of struct link */
    struct buf path;
    size_t keep; /* how many last components of an absolute path tell the shards apart */
};

struct link {
    const char *path;
    struct link *next;
};

static bool is_file(struct placing *job, const char *written, size_t keep)
{
    struct store *store = job->store;

    return store_locate(store, job->record->folder, written, keep, &job->path) &&
           store_path_kind(store, buf_text(&job->path)) == PATH_FILE;
}

static int index_by_name(struct placing *job)
{
    path_list paths = {0};
    int result = searchable_paths(job->reading, &job->arena, &paths, job->error);

    for (size_t i = 0; i < paths.count && result == 0; i++) {
        const char *name = path_name(paths.items[i]);
        struct link *link = arena_alloc(&job->arena, sizeof *link);

        if (link)
            *link = (struct link){paths.items[i], map_find(&job->by_name, name)};
        if (!link || !map_add(&job->by_name, name, link))
            result = fail_memory(job->error);
    }
    free(paths.items);
    return result;
}

/* The one file, at any depth, whose path ends in all of the listed one. */
static const char *find_anywhere(const struct placing *job, const char *listed)
{
    size_t components = common_tail(listed, listed), count = 0;
    const char *found = NULL;

    for (const struct link *link = map_find(&job->by_name, path_name(listed)); link;
         link = link->next) {
        if (common_tail(listed, link->path) == components) {
            found = link->path;
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

static int count_telling_components(struct placing *job)
{
    struct map names = {0};
    bool stored = true;

    job->keep = 1;
    for (size_t i = 0; i < job->record->shards.count && stored; i++) {
        const struct dataset_shard *shard = &job->record->shards.items[i];
        const struct dataset_shard *twin = map_find(&names, path_name(shard->path));

        if (twin)
            job->keep = (size_t)max_u64(job->keep, 1 + common_tail(twin->path, shard->path));
        stored = map_add(&names, path_name(shard->path), (void *)shard);
    }
    map_free(&names);
    return stored ? 0 : fail_memory(job->error);
}

/* Shards of different configs share file names, so no part of a relative path is ever dropped. */
static struct source *find_shard(struct placing *job, const char *listed)
{
    const char *root = listed[0] == '/' ? NULL : job->record->source_root;
    const char *original = root ? arena_printf(&job->arena, "%s/%s", root, listed) : listed;

    if (!original)
        return NULL;
    if (store_maps(job->store, original))
        return store_resolve(job->store, job->record->folder, original);
    if (is_file(job, listed, job->keep) ||
        (root && is_file(job, original, common_tail(listed, listed))))
        return job->path.failed ? NULL : store_source(job->store, buf_text(&job->path));
    if (job->by_name.count == 0 && index_by_name(job) < 0)
        return NULL;
    const char *found = find_anywhere(job, listed);
    if (found)
        return store_source(job->store, found);
    if (!store_locate(job->store, job->record->folder, listed, job->keep, &job->path))
        return store_resolve(job->store, job->record->folder, listed);
    return job->path.failed ? NULL : store_source(job->store, buf_text(&job->path));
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
        store_problem(job->store, PROBLEM_NOTE, manifest,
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
    struct placing job = {reading, reading->store, error,
                          .record = &reading->subject.named_by->findings.dataset};
    struct dataset *dataset = &reading->dataset;
    struct buf summary = {0};
    struct json_writer json = {.out = &summary};
    int result = count_telling_components(&job);

    buf_printf(&summary, "{\n%s  \"shards\": ", job.record->facts);
    json_begin_array(&json, NULL, JSON_LINES);
    for (size_t i = 0; i < job.record->shards.count && result == 0; i++)
        result = place_shard(&job, &job.record->shards.items[i], &json);
    json_end(&json);
    buf_puts(&summary, "\n}\n");
    if (result == 0) {
        placed_sort(&dataset->shards);
        dataset->record = job.record->source;
        dataset->summary =
            summary.failed ? NULL : reader_memory(&reading->arena, summary.data, summary.length);
        result = dataset->summary ? 0 : fail_memory(error);
    }
    arena_free(&job.arena);
    buf_free(&summary);
    buf_free(&job.path);
    map_free(&job.by_name);
    return result;
}
