/*
 * status.json. Each open gets a snapshot, padded with spaces to a size that has headroom and never
 * shrinks, so that a reader which goes by an earlier stat still gets all of it.
 */
#include "tree/status.h"

#include <stdlib.h>

#include "source/remote/remote.h"
#include "tree/state.h"
#include "util/checked.h"

enum {
    ROW_BYTES = 100,   /* without its path */
    CHECK_BYTES = 160, /* what a row gains with a digest, or with the reason why it needs one */
    FILES_AT_ONCE = 1024,
    HEADROOM = 8192,
    PAGE = 4096
};

void status_write_file(struct json_writer *json, struct source *source)
{
    struct source_status status;

    source_status(source, &status);
    json_write_string(json, "path", source_path(source));
    json_write_string(json, "state", state_name(status.state));
    json_write_string(json, "reason", status.reason);
    json_write_u64(json, "bytes", status.size);
    if (status.hashed) {
        json_write_string(json, "origin", status.origin);
        json_write_string(json, "method", status.method);
        json_write_bool(json, "checking", status.checking);
        json_write_u64(json, "checked_bytes", status.checked_bytes);
        json_write_u64(json, "hash_passes", status.passes);
    }
    if (status.checksums_held + status.checksums_failed > 0) {
        json_begin_object(json, "checksums", JSON_INLINE);
        json_write_u64(json, "held", status.checksums_held);
        json_write_u64(json, "failed", status.checksums_failed);
        json_end(json);
    }
}

static void write_problem(struct json_writer *json, const char *path, const char *message)
{
    json_begin_object(json, NULL, JSON_INLINE);
    json_write_string(json, "path", path);
    json_write_string(json, "message", message);
    json_end(json);
}

/* A path that is no source's, such as a folder's, is judged as it is now. */
static void write_problems(struct json_writer *json, const struct problems *problems,
                           struct store *store, const struct visitor *visitor)
{
    struct error rest;

    json_begin_array(json, "problems", JSON_LINES);
    for (size_t i = 0; i < problems->list.count; i++) {
        const struct problem *problem = &problems->list.items[i];
        const struct source *source = visitor ? store_source(store, problem->path) : NULL;

        if (!visitor || (source && source_path_readable_by(source, visitor)))
            write_problem(json, problem->path, problem->message);
    }
    error_set(&rest, 0, "%zu more problems are not listed", problems->unlisted);
    if (problems->unlisted > 0)
        write_problem(json, "", rest.text);
    json_end(json);
}

void status_write_problems(struct json_writer *json, struct store *store)
{
    struct problems problems = {0};

    store_give_problems(store, &problems);
    write_problems(json, &problems, store, NULL);
    problems_free(&problems);
}

static uint64_t grow_to(struct tree *tree, uint64_t size)
{
    uint64_t known = tree->status_size;

    size = divide_up(size, PAGE) * PAGE;
    while (known < size && !atomic_compare_exchange_weak(&tree->status_size, &known, size))
        continue;
    return max_u64(known, size);
}

/* An estimate from above, since stat must not have to read every header. */
uint64_t status_size(struct tree *tree)
{
    struct listing_totals totals = catalog_totals(tree->catalog);
    bool wordy = tree->has_digests || store_options(tree->store)->verify != VERIFY_OPEN;

    return grow_to(tree, HEADROOM +
                             totals.files * (uint64_t)(ROW_BYTES + (wordy ? CHECK_BYTES : 0)) +
                             2 * totals.path_bytes + 2 * ledger_text_bytes(tree->source->ledger));
}

struct snapshot {
    struct tree *tree;
    const struct visitor *visitor;
    struct json_writer json;
    struct problems problems;
    size_t digests;
};

static void put_rows(struct snapshot *job, const char *const *paths, size_t count)
{
    struct store *store = store_new(job->tree->source->ledger, STORE_PASSING);

    for (size_t i = 0; i < count && !job->json.out->failed; i++) {
        struct source *source = store ? store_source(store, paths[i]) : NULL;

        job->json.out->failed = !source;
        job->digests += source && counts_as_digest(job->tree, source);
        if (!source || (job->visitor && !source_path_readable_by(source, job->visitor)))
            continue;
        json_begin_object(&job->json, NULL, JSON_INLINE);
        status_write_file(&job->json, source);
        json_end(&job->json);
        source_give_problems(source, &job->problems);
    }
    store_free(store);
}

static void put_fetched(struct json_writer *json, struct backend *backend)
{
    struct remote_progress progress = remote_progress(backend);

    json_begin_object(json, "remote", JSON_INLINE);
    json_write_string(json, "url", backend->root);
    json_write_u64(json, "fetched", progress.fetched);
    json_write_u64(json, "cached", progress.cached);
    json_end(json);
}

static void put_status(struct snapshot *job, const path_list *paths)
{
    struct backend *backend = volume_backend(job->tree->source->volume);
    struct store *store = store_new(job->tree->source->ledger, STORE_PASSING);
    struct json_writer *json = &job->json;

    json->out->failed |= !store;
    json_begin_object(json, NULL, JSON_LINES);
    json_begin_array(json, "files", JSON_LINES);
    for (size_t i = 0; i < paths->count; i += FILES_AT_ONCE)
        put_rows(job, paths->items + i, (size_t)min_u64(FILES_AT_ONCE, paths->count - i));
    json_end(json);
    json_write_u64(json, "digests", job->digests);
    if (!backend->local)
        put_fetched(json, backend);
    if (store)
        write_problems(json, &job->problems, store, job->visitor);
    json_end(json);
    store_free(store);
}

int status_snapshot(struct tree *tree, const struct visitor *visitor, struct buf *out,
                    struct error *error)
{
    struct snapshot job = {.tree = tree, .visitor = visitor, .json = {.out = out}};
    struct arena arena = {0};
    path_list paths = {0};

    watch_catch_up(tree->watch);
    int result = catalog_report(tree->catalog, &arena, &paths, &job.problems, error);
    if (result == 0)
        put_status(&job, &paths);
    free(paths.items);
    arena_free(&arena);
    problems_free(&job.problems);
    status_size(tree);
    buf_fill(out, ' ', (size_t)grow_to(tree, out->length + 1) - out->length - 1);
    buf_putc(out, '\n');
    return result == 0 && out->failed ? fail_memory(error) : result;
}
