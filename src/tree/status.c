/*
 * status.json. Each open gets a snapshot, padded with spaces to a size that has headroom and never
 * shrinks, so that a reader which goes by an earlier stat still gets all of it.
 */
#include <stdlib.h>

#include "source/remote/remote.h"
#include "tree/state.h"
#include "util/checked.h"
#include "util/json.h"

enum {
    ROW_BYTES = 100,   /* without its path */
    CHECK_BYTES = 160, /* what a row gains with a digest, or with the reason why it needs one */
    FILES_AT_ONCE = 1024,
    HEADROOM = 8192,
    PAGE = 4096
};

void source_put_json(struct buf *out, struct source *source)
{
    struct source_status status;

    source_status(source, &status);
    buf_puts(out, "{\"path\": ");
    json_put_string(out, source_path(source));
    buf_puts(out, ", \"state\": \"");
    buf_puts(out, state_name(status.state));
    buf_puts(out, "\", \"reason\": ");
    json_put_string(out, status.reason);
    buf_puts(out, ", \"bytes\": ");
    buf_put_u64(out, status.size);
    if (status.hashed) {
        buf_puts(out, ", \"origin\": ");
        json_put_string(out, status.origin);
        buf_puts(out, ", \"method\": ");
        json_put_string(out, status.method);
        buf_puts(out, status.checking ? ", \"checking\": true" : ", \"checking\": false");
        buf_puts(out, ", \"checked_bytes\": ");
        buf_put_u64(out, status.checked_bytes);
        buf_puts(out, ", \"hash_passes\": ");
        buf_put_u64(out, status.passes);
    }
    if (status.checksums_held + status.checksums_failed > 0)
        buf_printf(out, ", \"checksums\": {\"held\": %zu, \"failed\": %zu}", status.checksums_held,
                   status.checksums_failed);
    buf_putc(out, '}');
}

static void put_problem(struct buf *out, const char *path, const char *message)
{
    buf_puts(out, out->length > 0 && out->data[out->length - 1] == '[' ? "\n  " : ",\n  ");
    buf_puts(out, "{\"path\": ");
    json_put_string(out, path);
    buf_puts(out, ", \"message\": ");
    json_put_string(out, message);
    buf_putc(out, '}');
}

/* A path that is no source's, such as a folder's, is judged as it is now. */
static void put_problems(struct buf *out, const struct problems *problems, struct store *store,
                         const struct visitor *visitor)
{
    struct error rest;

    buf_putc(out, '[');
    for (size_t i = 0; i < problems->list.count; i++) {
        const struct problem *problem = &problems->list.items[i];
        const struct source *source = visitor ? store_source(store, problem->path) : NULL;

        if (!visitor || (source && source_path_readable_by(source, visitor)))
            put_problem(out, problem->path, problem->message);
    }
    error_set(&rest, 0, "%zu more problems are not listed", problems->unlisted);
    if (problems->unlisted > 0)
        put_problem(out, "", rest.text);
    buf_puts(out, "\n ]");
}

void problems_put_json(struct buf *out, struct store *store, const struct visitor *visitor)
{
    struct problems problems = {0};

    store_give_problems(store, &problems);
    put_problems(out, &problems, store, visitor);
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

    return grow_to(
        tree, HEADROOM + totals.files * (uint64_t)(ROW_BYTES + (wordy ? CHECK_BYTES : 0)) +
                  2 * totals.path_bytes + 2 * ledger_text_bytes(catalog_ledger(tree->catalog)));
}

struct snapshot {
    struct tree *tree;
    const struct visitor *visitor;
    struct buf *out;
    struct problems problems;
    size_t rows;
    size_t digests;
};

static void put_rows(struct snapshot *job, const char *const *paths, size_t count)
{
    struct store *store = store_new(catalog_ledger(job->tree->catalog), STORE_PASSING);

    for (size_t i = 0; i < count && !job->out->failed; i++) {
        struct source *source = store ? store_source(store, paths[i]) : NULL;

        job->out->failed = !source;
        job->digests += source && counts_as_digest(job->tree, source);
        if (!source || (job->visitor && !source_path_readable_by(source, job->visitor)))
            continue;
        buf_puts(job->out, job->rows++ > 0 ? ",\n  " : "\n  ");
        source_put_json(job->out, source);
        source_give_problems(source, &job->problems);
    }
    store_free(store);
}

static void put_fetched(struct buf *out, struct backend *backend)
{
    struct remote_progress progress = remote_progress(backend);

    buf_puts(out, ",\n \"remote\": {\"url\": ");
    json_put_string(out, backend->root);
    buf_printf(out, ", \"fetched\": %llu, \"cached\": %llu}", (unsigned long long)progress.fetched,
               (unsigned long long)progress.cached);
}

static void put_status(struct snapshot *job, const path_list *paths)
{
    struct backend *backend = volume_backend(catalog_volume(job->tree->catalog));
    struct store *store = store_new(catalog_ledger(job->tree->catalog), STORE_PASSING);
    struct buf *out = job->out;

    out->failed |= !store;
    buf_puts(out, "{\n \"files\": [");
    for (size_t i = 0; i < paths->count; i += FILES_AT_ONCE)
        put_rows(job, paths->items + i, (size_t)min_u64(FILES_AT_ONCE, paths->count - i));
    buf_printf(out, "\n ],\n \"digests\": %zu", job->digests);
    if (!backend->local)
        put_fetched(out, backend);
    buf_puts(out, ",\n \"problems\": ");
    if (store)
        put_problems(out, &job->problems, store, job->visitor);
    buf_puts(out, "\n}");
    store_free(store);
}

int status_snapshot(struct tree *tree, const struct visitor *visitor, struct buf *out,
                    struct error *error)
{
    struct snapshot job = {.tree = tree, .visitor = visitor, .out = out};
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
