/* dataset/: the shards of a dataset-cache manifest, and a summary of it. */
#include <string.h>

#include "tree/internal.h"
#include "util/checked.h"
#include "util/path.h"

struct placing {
    struct build *build;
    const struct dataset_record *record;
    struct map by_name; /* the catalog, to a chain of struct link */
    struct buf path;
    size_t keep; /* how many last components of an absolute path tell the shards apart */
};

struct link {
    struct source *source;
    struct link *next;
};

static bool is_file(struct placing *job, const char *written, size_t keep)
{
    struct store *store = job->build->store;

    return store_locate(store, job->record->folder, written, keep, &job->path) &&
           store_path_kind(store, buf_text(&job->path)) == PATH_FILE;
}

static int index_by_name(struct placing *job)
{
    struct build *build = job->build;

    for (size_t i = 0; i < build->catalog.count; i++) {
        struct source *source = build->catalog.items[i].source;
        const char *name = path_name(source_path(source));
        struct link *link = arena_alloc(&build->arena, sizeof *link);

        if (!link)
            return fail_memory(build->error);
        *link = (struct link){source, map_find(&job->by_name, name)};
        if (source_present(source) && !map_add(&job->by_name, name, link))
            return fail_memory(build->error);
    }
    return 0;
}

/* The one file, at any depth, whose path ends in all of the listed one. */
static struct source *find_anywhere(const struct placing *job, const char *listed)
{
    size_t components = common_tail(listed, listed), count = 0;
    struct source *found = NULL;

    for (const struct link *link = map_find(&job->by_name, path_name(listed)); link;
         link = link->next) {
        if (common_tail(listed, source_path(link->source)) == components) {
            found = link->source;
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
    return stored ? 0 : fail_memory(job->build->error);
}

/* Shards of different configs share file names, so no part of a relative path is ever dropped. */
static struct source *find_shard(struct placing *job, const char *listed)
{
    struct build *build = job->build;
    const char *root = listed[0] == '/' ? NULL : job->record->source_root;
    const char *original = root ? arena_printf(&build->arena, "%s/%s", root, listed) : listed;

    if (!original)
        return NULL;
    if (store_maps(build->store, original))
        return store_resolve(build->store, job->record->folder, original);
    if (is_file(job, listed, job->keep) ||
        (root && is_file(job, original, common_tail(listed, listed))))
        return job->path.failed ? NULL : store_source(build->store, buf_text(&job->path));
    if (job->by_name.count == 0 && index_by_name(job) < 0)
        return NULL;
    struct source *found = find_anywhere(job, listed);
    if (found)
        return found;
    if (!store_locate(build->store, job->record->folder, listed, job->keep, &job->path))
        return store_resolve(build->store, job->record->folder, listed);
    return job->path.failed ? NULL : store_source(build->store, buf_text(&job->path));
}

static int place_shard(struct placing *job, struct node *shards, const struct dataset_shard *shard,
                       struct buf *summary)
{
    struct build *build = job->build;
    const char *manifest = source_path(job->record->source);
    struct source *source = find_shard(job, shard->path);
    char *path = arena_string(&build->arena, shard->path);

    if (!source || !path)
        return fail_memory(build->error);
    source_show(source);
    if (!source_present(source) && source_shown(source))
        store_problem(build->store, PROBLEM_NOTE, manifest,
                      "the shard %.400s is missing; put it in SOURCE, or give map=OLD:NEW", path);
    buf_puts(summary, "\n    {\"path\": ");
    json_put_string(summary, shard->path);
    buf_printf(summary,
               ", \"rank\": %llu, \"present\": %s, \"source\": ", (unsigned long long)shard->rank,
               source_present(source) ? "true" : "false");
    json_put_string(summary, source_present(source) ? source_path(source) : NULL);
    buf_putc(summary, '}');

    for (char *at = path; !strchr(path_name(source_path(source)), '\\') && (at = strchr(at, '\\'));)
        *at = '/';
    buf_truncate(&job->path, 0);
    if (source_claim(source, &(struct claim){.origin = manifest}, build->error) < 0)
        return -1;
    if (!path_resolve(&job->path, path, 0) || !source_shown(source))
        return 0;
    return job->path.failed ? fail_memory(build->error)
                            : place_source(build, shards, buf_text(&job->path), source);
}

int dataset_place(struct build *build, struct node *root)
{
    struct tree *tree = build->tree;
    struct placing job = {.build = build, .record = &build->findings.dataset};
    struct buf summary = {0};

    if (!job.record->source)
        return 0;
    struct node *folder = node_add(tree, root, "dataset", NODE_FOLDER);
    struct node *text = folder ? node_add(tree, folder, "summary.json", NODE_TEXT) : NULL;
    struct node *shards =
        job.record->shards.count > 0 && text ? node_add(tree, folder, "shards", NODE_FOLDER) : text;
    int result = shards ? count_telling_components(&job) : fail_memory(build->error);

    buf_printf(&summary, "{\n%s  \"shards\": [", job.record->facts);
    for (size_t i = 0; i < job.record->shards.count && result == 0; i++) {
        buf_puts(&summary, i > 0 ? "," : "");
        result = place_shard(&job, shards, &job.record->shards.items[i], &summary);
    }
    buf_puts(&summary, "\n  ]\n}\n");
    if (result == 0) {
        folder->folder->mirrors = source_path(job.record->source);
        text->source = job.record->source;
        text->text =
            summary.failed ? NULL : reader_memory(&tree->arena, summary.data, summary.length);
        result = text->text ? 0 : fail_memory(build->error);
    }
    buf_free(&summary);
    buf_free(&job.path);
    map_free(&job.by_name);
    return result;
}
