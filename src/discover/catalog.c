/* The catalog: the sources, under the paths by which checkpoints are found and named. */
#include <string.h>

#include "tree/internal.h"
#include "util/path.h"
#include "util/text.h"

#define HUB_PREFIX "models--"

bool is_taken(const struct build *build, const char *path)
{
    return map_find(&build->taken, path) != NULL;
}

int take(struct build *build, const char *path)
{
    return map_add(&build->taken, path, build) ? 0 : fail_memory(build->error);
}

const char *folder_of(struct build *build, const char *path)
{
    return arena_text(&build->tree->arena, path, path_folder_length(path));
}

int report_file(struct build *build, enum problem_kind kind, struct source *source)
{
    if (build->error->code == ENOMEM)
        return fail_within(build->error, "%s", source_path(source));
    store_problem(build->store, kind, source_path(source), "%s", build->error->text);
    return 0;
}

/* The length of the path's models--* folder: 0 if that is SOURCE itself, -1 if there is none. */
static ptrdiff_t hub_folder_length(const struct build *build, const char *path)
{
    if (path[0] != '/' && starts_with(path_name(store_root(build->store)), HUB_PREFIX))
        return 0;
    for (const char *at = path, *slash; (slash = strchr(at, '/')); at = slash + 1) {
        if (starts_with(at, HUB_PREFIX))
            return slash - path;
    }
    return -1;
}

static const struct hub_folder *hub_folder(struct build *build, const char *path, size_t length)
{
    struct hub_folder *hub = map_get(&build->hub_folders, path, length);
    struct buf snapshot = {0};

    if (hub)
        return hub;
    const char *folder = arena_text(&build->arena, path, length);
    hub = arena_alloc(&build->arena, sizeof *hub);
    int found =
        folder && hub && map_put(&build->hub_folders, folder, length, hub)
            ? hub_main_snapshot(build->store, folder, &snapshot, &hub->reference, build->error)
            : -1;
    if (found > 0 && !(hub->snapshot = arena_string(&build->arena, snapshot.data)))
        found = -1;
    buf_free(&snapshot);
    return found < 0 ? NULL : hub;
}

/* A models--* folder stands for its main snapshot. Sets a NULL path for its other contents. */
static int apply_hub(struct build *build, struct named_file *entry)
{
    const char *path = entry->path;
    ptrdiff_t length = build->tree->whole && path[0] != '/' ? hub_folder_length(build, path) : -1;
    const struct hub_folder *hub = length < 0 ? NULL : hub_folder(build, path, (size_t)length);

    if (length >= 0 && !hub)
        return fail_memory(build->error);
    if (!hub || !hub->snapshot)
        return 0;
    const char *inner = path_within(path, hub->snapshot);
    if (!inner) {
        entry->path = strchr(path + length + (length > 0), '/') ? NULL : path;
        return 0;
    }
    entry->named_by = hub->reference;
    entry->path = arena_printf(&build->tree->arena, "%.*s%s%s", (int)length, path,
                               length > 0 ? "/" : "", inner);
    return entry->path ? 0 : fail_memory(build->error);
}

static int compare_entries(const void *a, const void *b)
{
    const struct named_file *x = a, *y = b;
    int order = strcmp(x->path, y->path);

    return order ? order : strcmp(source_path(x->source), source_path(y->source));
}

int catalog_refresh(struct build *build)
{
    const source_list *sources = store_all_sources(build->store);
    size_t before = build->catalog.count;

    while (build->sources_cataloged < sources->count) {
        struct source *source = sources->items[build->sources_cataloged++];
        struct named_file entry = {source_path(source), source, NULL};

        if (apply_hub(build, &entry) < 0)
            return -1;
        if (entry.path && !VEC_PUSH(&build->catalog, entry))
            return fail_memory(build->error);
    }
    while (build->aliases_cataloged < build->findings.aliases.count) {
        const struct alias *alias = &build->findings.aliases.items[build->aliases_cataloged++];

        if (!VEC_PUSH(&build->catalog,
                      (struct named_file){alias->path, alias->file, alias->manifest}))
            return fail_memory(build->error);
    }
    if (build->catalog.count > before)
        VEC_SORT(&build->catalog, compare_entries);
    return 0;
}

/* The first entry that is not before the text "prefix" followed by the byte "next". */
static size_t lower_bound(const struct build *build, const char *prefix, char next)
{
    size_t low = 0, high = build->catalog.count, length = strlen(prefix);

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const char *path = build->catalog.items[middle].path;
        int order = strncmp(path, prefix, length);

        if (order < 0 || (order == 0 && (uint8_t)path[length] < (uint8_t)next))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct named_file *catalog_find(const struct build *build, const char *path)
{
    size_t at = lower_bound(build, path, '\0');

    return at < build->catalog.count && strcmp(build->catalog.items[at].path, path) == 0
               ? &build->catalog.items[at]
               : NULL;
}

void catalog_range(const struct build *build, const char *folder, size_t *first, size_t *end)
{
    *first = *folder ? lower_bound(build, folder, '/') : 0;
    *end = *folder ? lower_bound(build, folder, '/' + 1) : build->catalog.count;
}

int catalog_sibling(struct build *build, const struct named_file *from, const char *written,
                    struct named_file *sibling)
{
    const char *real = source_path(from->source);
    const struct named_file *named = NULL;
    struct buf path = {0};

    /* The siblings of a blob are other blobs, known by the names that they were given. */
    buf_add(&path, from->path, path_folder_length(from->path));
    if (from->named_by && path_resolve(&path, written, 0) && !path.failed)
        named = catalog_find(build, buf_text(&path));
    if (named && named->named_by == from->named_by) {
        *sibling = *named;
    } else {
        buf_truncate(&path, 0);
        buf_add(&path, real, path_folder_length(real));
        sibling->source =
            path.failed ? NULL : store_resolve(build->store, buf_text(&path), written);
        sibling->path = sibling->source ? source_path(sibling->source) : NULL;
        sibling->named_by = NULL;
    }
    buf_free(&path);
    if (!sibling->source)
        return fail_memory(build->error);
    source_show(sibling->source);
    return take(build, sibling->path);
}
