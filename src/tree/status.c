/*
 * status.json. Each open gets a snapshot, padded with spaces to a size that has headroom and never
 * shrinks, so that a reader which goes by an earlier stat still gets all of it.
 */
#include "tree/internal.h"
#include "util/checked.h"

enum {
    ROW_SLACK = 16,
    HASHED_ROW_SLACK = 64,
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

void problems_put_json(struct buf *out, struct store *store, const struct visitor *visitor)
{
    size_t unlisted = store_problems_unlisted(store);
    struct problem problem;
    struct error rest;

    buf_putc(out, '[');
    for (size_t i = 0; store_problem_at(store, i, &problem); i++) {
        if (!visitor || store_path_readable_by(store, problem.path, visitor))
            put_problem(out, problem.path, problem.message);
    }
    error_set(&rest, 0, "%zu more problems are not listed", unlisted);
    if (unlisted > 0)
        put_problem(out, "", rest.text);
    buf_puts(out, "\n ]");
}

static uint64_t grow_to(struct tree *tree, uint64_t size)
{
    pthread_mutex_lock(&tree->lock);
    size = tree->status_size = max_u64(tree->status_size, divide_up(size, PAGE) * PAGE);
    pthread_mutex_unlock(&tree->lock);
    return size;
}

int status_size(struct tree *tree, uint64_t *size, struct error *error)
{
    const source_list *sources = store_sources(tree->store);
    uint64_t base = tree->status_base;
    struct buf row = {0};

    for (size_t i = 0; i < sources->count && !tree->status_base; i++) {
        buf_truncate(&row, 0);
        source_put_json(&row, sources->items[i]);
        base += row.length + (source_vouched_for(sources->items[i]) ? HASHED_ROW_SLACK : ROW_SLACK);
    }
    bool failed = row.failed;
    buf_free(&row);
    if (failed)
        return fail_memory(error);
    uint64_t unset = 0;
    atomic_compare_exchange_strong(&tree->status_base, &unset, base);
    *size = grow_to(tree, tree->status_base + HEADROOM + 2 * store_text_bytes(tree->store));
    return 0;
}

int status_snapshot(struct tree *tree, const struct visitor *visitor, struct buf *out,
                    struct error *error)
{
    const source_list *sources = store_sources(tree->store);
    const char *separator = "\n  ";
    uint64_t size;

    if (status_size(tree, &size, error) < 0)
        return -1;
    buf_puts(out, "{\n \"files\": [");
    for (size_t i = 0; i < sources->count; i++) {
        if (visitor &&
            !store_path_readable_by(tree->store, source_path(sources->items[i]), visitor))
            continue;
        buf_puts(out, separator);
        source_put_json(out, sources->items[i]);
        separator = ",\n  ";
    }
    buf_printf(out, "\n ],\n \"digests\": %zu,\n \"problems\": ", tree_digest_count(tree));
    problems_put_json(out, tree->store, visitor);
    buf_puts(out, "\n}");
    size = grow_to(tree, out->length + 1);
    buf_fill(out, ' ', (size_t)size - out->length - 1);
    buf_putc(out, '\n');
    return out->failed ? fail_memory(error) : 0;
}
