/* A tree's life. */
#include <stdlib.h>
#include <string.h>

#include "source/listing.h"
#include "tree/node.h"
#include "util/path.h"

static int open_tree(struct tree *tree, const char *source, struct error *error)
{
    const struct store_options *store = &tree->options.store;
    struct presenter presenter = layout_presenter(tree);

    if (!(tree->log = log_new(store->log, store->log_context)) ||
        !(tree->cache = read_cache_new()) || !(tree->inodes = inodes_new()) ||
        !(tree->ahead = ahead_new()))
        return fail_memory(error);
    if (!(tree->catalog = catalog_new(source, &tree->options, &presenter, tree->log, error)))
        return -1;
    tree->source = catalog_facts(tree->catalog);
    return (tree->store = store_new(tree->source->ledger, STORE_PASSING)) ? 0 : fail_memory(error);
}

struct tree *tree_new(const char *source, const struct tree_options *options, struct error *error)
{
    struct tree *tree = calloc(1, sizeof *tree);

    if (!tree)
        return fail_memory_null(error);
    tree->options = *options;
    clock_gettime(CLOCK_REALTIME, &tree->built);
    if (open_tree(tree, source, error) == 0)
        return tree;
    tree_free(tree);
    return NULL;
}

struct tree_rights tree_rights(struct tree *tree)
{
    return (struct tree_rights){&tree->source->rights, tree->source->cache_folder};
}

static int take_inventory(struct tree *tree, struct error *error)
{
    struct problems problems = {0};
    struct arena arena = {0};
    path_list paths = {0};
    int result = catalog_report(tree->catalog, &arena, &paths, &problems, error);

    store_take_problems(tree->store, &problems);
    for (size_t i = 0; i < paths.count && result == 0; i++)
        result = store_source(tree->store, paths.items[i]) ? 0 : fail_memory(error);
    problems_free(&problems);
    free(paths.items);
    arena_free(&arena);
    return result;
}

int tree_load(struct tree *tree, struct error *error)
{
    read_cache_allow_spool(tree->cache, tree->source->cache_folder, tree->options.store.cache_size);
    if (catalog_load(tree->catalog, error) < 0)
        return -1;
    tree->has_digests = catalog_has_digests(tree->catalog);
    return tree->options.lazy ? 0 : take_inventory(tree, error);
}

struct tree *tree_build(const char *source, const struct tree_options *options, struct error *error)
{
    struct tree *tree = tree_new(source, options, error);

    if (tree && tree_load(tree, error) == 0)
        return tree;
    tree_free(tree);
    return NULL;
}

static void tidy(void *context)
{
    struct tree *tree = context;

    volume_close_idle(tree->source->volume);
    catalog_tidy(tree->catalog);
    inodes_sweep(tree);
}

int tree_follow(struct tree *tree, struct error *error)
{
    struct watch_options options = {tree->options.rescan, tidy, tree};

    return (tree->watch = watch_start(tree->source->volume, &options, error)) ? 0 : -1;
}

void tree_cancel(struct tree *tree)
{
    catalog_cancel(tree->catalog);
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    if (tree->catalog)
        tree_cancel(tree);
    bool stopped = watch_stop(tree->watch);
    stopped &= ahead_stop(tree->ahead);
    stopped &= catalog_stop(tree->catalog);
    if (!stopped)
        return;
    inodes_free(tree->inodes);
    store_free(tree->store);
    catalog_free(tree->catalog);
    read_cache_free(tree->cache);
    log_free(tree->log);
    arena_free(&tree->arena);
    free(tree);
}

const char *tree_root(const struct tree *tree)
{
    return volume_root(tree->source->volume);
}

struct log *tree_log(const struct tree *tree)
{
    return tree->log;
}

struct store *tree_store(const struct tree *tree)
{
    return tree->store;
}

bool tree_is_whole(const struct tree *tree)
{
    return tree->source->whole;
}

bool tree_has_digests(const struct tree *tree)
{
    return tree->has_digests;
}

const char *tree_signer(const struct tree *tree)
{
    return tree->source->signer;
}

void tree_shun_device(struct tree *tree, dev_t device)
{
    volume_shun_device(tree->source->volume, device);
}

struct read_ctx *tree_read_ctx(struct tree *tree)
{
    return read_ctx_new(tree->cache);
}

static const char *first_file_below(struct tree *tree, const char *folder)
{
    struct entries entries = {0};
    struct error unused;
    const char *found = NULL;

    catalog_files(tree->catalog, folder, &entries, &unused);
    for (size_t i = 0; i < entries.list.count && !found; i++) {
        const struct folder_entry *entry = &entries.list.items[i];

        found = entry->folder ? first_file_below(tree, entry->path)
                              : arena_string(&tree->arena, entry->path);
    }
    entries_free(&entries);
    return found;
}

const char *tree_hidden_by(struct tree *tree, const char *mountpoint)
{
    const path_list *roots = &tree->source->rights;
    const char *inner = path_within(mountpoint, tree_root(tree));

    for (size_t i = 0; i < roots->count; i++) {
        if (path_within(roots->items[i], mountpoint))
            return roots->items[i];
    }
    return first_file_below(tree, inner ? inner : mountpoint);
}

bool tree_is_unlisted(const struct tree *tree, struct source *source)
{
    struct source_status status;

    source_status(source, &status);
    return source_present(source) && !status.hashed && !status.exempt &&
           !catalog_is_manifest(tree->catalog, source_path(source));
}

bool counts_as_digest(const struct tree *tree, struct source *source)
{
    const char *trusted = tree->source->trusted_path;

    return (!trusted || strcmp(trusted, source_path(source)) != 0) && source_vouched_for(source);
}

size_t tree_digest_count(const struct tree *tree)
{
    const source_list *sources = store_sources(tree->store);
    size_t count = 0;

    for (size_t i = 0; i < sources->count; i++)
        count += counts_as_digest(tree, sources->items[i]);
    return count;
}

void tree_totals(const struct tree *tree, uint64_t *bytes, uint64_t *files)
{
    struct listing_totals totals = catalog_totals(tree->catalog);

    *bytes = totals.bytes;
    *files = totals.files;
}
