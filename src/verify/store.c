/* The store's life, and its table of sources. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "util/checked.h"
#include "util/path.h"
#include "verify/internal.h"

enum {
    DESCRIPTORS_MAX = 256
};

static size_t descriptor_budget(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return DESCRIPTORS_MAX;
    return (size_t)min_u64(DESCRIPTORS_MAX, limit.rlim_cur / 4 + 1);
}

static int open_root(struct store *store, const char *folder, struct error *error)
{
    char real[PATH_MAX];

    store->root_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (store->root_fd < 0 || !realpath(folder, real))
        return fail_errno(error, "%s", folder);
    store->root = arena_string(&store->arena, real);
    return store->root ? links_start(store, error) : fail_memory(error);
}

struct store *store_new(const char *folder, const struct store_options *options,
                        struct error *error)
{
    struct store *store = calloc(1, sizeof *store);

    if (!store) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    store->options = *options;
    store->descriptors_max = descriptor_budget();
    pthread_mutex_init(&store->lock, NULL);
    pthread_mutex_init(&store->report_lock, NULL);
    pthread_cond_init(&store->changed, NULL);
    if (open_root(store, folder, error) < 0) {
        store_free(store);
        return NULL;
    }
    return store;
}

static void free_record(struct file_state *record)
{
    if (!record)
        return;
    free(record->claims.items);
    free(record->peeks.items);
    free(record->reason);
    proof_release(record->proof);
    proof_release(record->latest);
    free(record);
}

void store_free(struct store *store)
{
    if (!store)
        return;
    descriptors_close_idle(store);
    for (size_t i = 0; i < store->all.count; i++)
        free_record(store->all.items[i]->record);
    receipts_close(store->receipts);
    if (store->root_fd >= 0)
        close(store->root_fd);
    free(store->all.items);
    free(store->shown.items);
    free(store->allowed.items);
    free(store->readable.items);
    free(store->problems.items);
    map_free(&store->by_path);
    map_free(&store->linked);
    map_free(&store->readable_set);
    map_free(&store->problems_seen);
    arena_free(&store->arena);
    arena_free(&store->report_arena);
    pthread_mutex_destroy(&store->lock);
    pthread_mutex_destroy(&store->report_lock);
    pthread_cond_destroy(&store->changed);
    free(store);
}

const char *store_root(const struct store *store)
{
    return store->root;
}

const struct store_options *store_options(const struct store *store)
{
    return &store->options;
}

const source_list *store_all_sources(const struct store *store)
{
    return &store->all;
}

const source_list *store_sources(const struct store *store)
{
    return &store->shown;
}

const path_list *store_readable_roots(const struct store *store)
{
    return &store->readable;
}

int store_cache_folder(const struct store *store)
{
    return receipts_folder(store->receipts);
}

void store_full_path(const struct store *store, const char *path, struct buf *out)
{
    if (path[0] != '/')
        buf_puts(out, store->root);
    path_append(out, path, strlen(path));
}

/* A glob is tried on the whole path and from each component on, and covers what lies below. */
bool store_excludes(const struct store *store, const char *path)
{
    for (size_t i = 0; i < store->options.exclude_count; i++) {
        for (const char *tail = path; tail; tail = strchr(tail, '/')) {
            tail += *tail == '/';
            if (fnmatch(store->options.excludes[i], tail, FNM_LEADING_DIR) == 0)
                return true;
        }
    }
    return false;
}

/* status is NULL if nothing is there. */
struct source *store_add(struct store *store, const char *path, const struct stat *status)
{
    struct source *source = arena_alloc(&store->arena, sizeof *source);

    if (!source)
        return NULL;
    source->store = store;
    source->path = arena_string(&store->arena, path);
    source->inside = path[0] != '/';
    if (status && S_ISREG(status->st_mode)) {
        source->present = true;
        source->executable = status->st_mode & (S_IXUSR | S_IXGRP | S_IXOTH);
        source->found = identity_of(status);
    }
    if (!source->path || !VEC_PUSH(&store->all, source) ||
        !map_add(&store->by_path, source->path, source))
        return NULL;
    return source;
}

struct file_state *source_state_of(struct source *source)
{
    struct file_state *known = source->record;

    if (known)
        return known;
    struct file_state *record = calloc(1, sizeof *record);
    if (!record)
        return NULL;
    record->state = STATE_UNHASHED;
    record->source = source;
    record->leader = record;
    if (atomic_compare_exchange_strong(&source->record, &known, record))
        return record;
    free(record);
    return known;
}

void store_shun_device(struct store *store, dev_t device)
{
    store->own_device = device;
}

void store_cancel(struct store *store)
{
    store->cancelled = true;
}

uint64_t store_epoch(const struct store *store)
{
    return store->epoch;
}

void store_progress(const struct store *store, uint64_t *done, uint64_t *total)
{
    *done = store->bytes_done;
    *total = max_u64(store->bytes_due, *done);
}
