/* From a SOURCE to a tree, step by step. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tree/internal.h"
#include "util/path.h"
#include "util/text.h"

static int open_source(struct build *build, const char *source)
{
    struct tree *tree = build->tree;
    struct stat status;

    if (stat(source, &status) < 0)
        return fail_errno(build->error, "%s", source);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail(build->error, "%s: is neither a folder nor a regular file", source);
    tree->whole = S_ISDIR(status.st_mode);
    const char *name = path_name(source);
    const char *folder =
        tree->whole ? source : arena_printf(&build->arena, "%.*s.", (int)(name - source), source);
    if (!folder)
        return fail_memory(build->error);
    tree->store = build->store = store_new(folder, &tree->options.store, build->error);
    if (!tree->store || store_scan(tree->store, "", tree->whole,
                                   tree->whole ? &build->folders : NULL, build->error) < 0)
        return -1;
    if (tree->whole)
        return 0;
    build->named = store_source(tree->store, name);
    if (!build->named)
        return fail_memory(build->error);
    source_show(build->named);
    return 0;
}

static int nothing_to_show(struct build *build, const char *source)
{
    struct problem problem;

    for (size_t i = 0; i < build->catalog.count; i++) {
        const char *path = build->catalog.items[i].path;

        if (starts_with(path_name(path), "params_shard_") &&
            !store_problem_at(build->store, 0, &problem))
            return fail(build->error,
                        "%s: has shards such as %s, but no tensor-cache.json or ndarray-cache.json "
                        "that says what is in them; fetch that index, or convert the model again",
                        source, path);
    }
    return fail(build->error, "%s: holds no checkpoint, manifest or claim that can be used",
                source);
}

static int check_usable(struct build *build, const char *source)
{
    const struct tree *tree = build->tree;
    const struct findings *found = &build->findings;
    size_t kept = 0;

    for (size_t i = 0; i < tree->checkpoints.count; i++)
        kept += tree->checkpoints.items[i]->params.list.count;
    if (build->tensors_found > 0 && kept == 0 && tree->options.derive.select)
        store_problem(build->store, PROBLEM_NOTE, "", "select=%s matches no tensor's name",
                      tree->options.derive.select);
    if (build->tensors_found > 0 || found->claims > 0 || found->average.source ||
        found->dataset.source)
        return 0;
    return nothing_to_show(build, source);
}

static int finish_checkpoints(struct build *build)
{
    struct tree *tree = build->tree;

    for (size_t i = 0; i < tree->checkpoints.count; i++) {
        if (finish_tensors(build, tree->checkpoints.items[i]) < 0 ||
            ahead_prepare(tree, tree->checkpoints.items[i], build->error) < 0)
            return -1;
    }
    return name_checkpoints(build);
}

static int build_all(struct build *build, const char *source)
{
    struct manifest base = {.arena = &build->tree->arena, .findings = &build->findings};

    if (open_source(build, source) < 0 || discover(build) < 0 || finish_checkpoints(build) < 0 ||
        average_build(build) < 0)
        return -1;
    base.store = build->store;
    base.shows = build->tree->whole;
    if (hub_add_claims(&base, build->error) < 0 || check_usable(build, source) < 0 ||
        catalog_refresh(build) < 0 || place_nodes(build) < 0 ||
        store_settle(build->store, build->error) < 0)
        return -1;
    return trust_confirm(build);
}

struct tree *tree_build(const char *source, const struct tree_options *options, struct error *error)
{
    struct tree *tree = calloc(1, sizeof *tree);
    struct build build = {.tree = tree, .error = error};

    if (!tree) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    tree->options = *options;
    if (options->manifest || options->pin.kind != DIGEST_NONE) {
        tree->options.store.trusted_only = true;
        tree->options.store.verify = VERIFY_REQUIRE;
    }
    pthread_mutex_init(&tree->lock, NULL);
    clock_gettime(CLOCK_REALTIME, &tree->built);
    tree->cache = read_cache_new();
    int result = tree->cache ? build_all(&build, source) : fail_memory(error);

    findings_free(&build.findings);
    free(build.folders.items);
    free(build.catalog.items);
    map_free(&build.hub_folders);
    map_free(&build.taken);
    map_free(&build.scanned);
    map_free(&build.companions);
    arena_free(&build.arena);
    if (result == 0)
        return tree;
    tree_free(tree);
    return NULL;
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    ahead_stop(tree);
    if (tree->cache)
        read_cache_free(tree->cache);
    nodes_free(tree);
    for (size_t i = 0; i < tree->documents.count; i++)
        document_free(tree->documents.items[i]);
    for (size_t i = 0; i < tree->checkpoints.count; i++) {
        model_free(&tree->checkpoints.items[i]->model);
        checkpoint_free(tree->checkpoints.items[i]);
    }
    free(tree->documents.items);
    free(tree->checkpoints.items);
    store_free(tree->store);
    arena_free(&tree->arena);
    pthread_mutex_destroy(&tree->lock);
    free(tree);
}

struct store *tree_store(const struct tree *tree)
{
    return tree->store;
}

bool tree_is_whole(const struct tree *tree)
{
    return tree->whole;
}

struct read_ctx *tree_read_ctx(struct tree *tree)
{
    return read_ctx_new(tree->cache);
}

size_t tree_digest_count(const struct tree *tree)
{
    const source_list *sources = store_sources(tree->store);
    size_t count = 0;

    for (size_t i = 0; i < sources->count; i++)
        count += sources->items[i] != tree->trusted && source_vouched_for(sources->items[i]);
    return count;
}

void tree_totals(const struct tree *tree, uint64_t *bytes, uint64_t *files)
{
    const source_list *sources = store_sources(tree->store);

    *bytes = 0;
    *files = sources->count;
    for (size_t i = 0; i < sources->count; i++)
        *bytes += source_found_size(sources->items[i]);
}

const struct checkpoint *tree_checkpoint(const struct tree *tree, size_t index)
{
    return index < tree->checkpoints.count ? tree->checkpoints.items[index] : NULL;
}

const struct checkpoint *tree_main(const struct tree *tree)
{
    return tree->main;
}

const struct checkpoint *tree_average(const struct tree *tree)
{
    return tree->average;
}
