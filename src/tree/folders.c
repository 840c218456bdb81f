/* What is in each kind of folder. Of two with one name the first stays, so views are added first.
 */
#include <stdlib.h>
#include <string.h>

#include "tree/node.h"
#include "util/checked.h"
#include "util/path.h"

struct gathering {
    const struct tree *tree;
    const struct node *folder;
    const char *only;
    struct children *children;
    struct error *error;
};

/* Nothing is worked out for a name that is not wanted, or once the wanted one has been found. */
static bool wants(const struct gathering *job, const char *name)
{
    return !job->only ||
           (job->children->list.count == 0 && (!name || strcmp(job->only, name) == 0));
}

static int add(struct gathering *job, const char *name, struct node node)
{
    if (!name)
        return fail_memory(job->error);
    if (!wants(job, name))
        return 0;
    if (!VEC_PUSH(&job->children->list, (struct child){name, node, job->children->list.count}))
        return fail_memory(job->error);
    reading_hold(node.reading);
    return 0;
}

static struct arena *texts(struct gathering *job)
{
    return &job->children->entries[0].arena;
}

/* Its folders are like "folder" but for their path. */
static int add_entries(struct gathering *job, const struct entries *entries, struct node folder)
{
    for (size_t i = 0; i < entries->list.count; i++) {
        const struct folder_entry *entry = &entries->list.items[i];
        struct node node = {.kind = NODE_SOURCE, .path = entry->path};

        if (entry->folder) {
            node = folder;
            node.mirrors = entry->path;
            node.path = folder.kind == NODE_FILES ? entry->path
                                                  : path_in(texts(job), folder.path, entry->name);
        }
        if (add(job, node.path ? entry->name : NULL, node) < 0)
            return -1;
    }
    return 0;
}

static int add_view_files(struct gathering *job, const struct layout *layout, const char *folder)
{
    for (size_t i = 0; i < layout->files.count; i++) {
        const char *inner = path_within(layout->files.items[i].path, folder);
        const char *name = inner ? arena_text(texts(job), inner, strcspn(inner, "/")) : "";
        struct node node = {.kind = NODE_MADE,
                            .edition = job->folder->edition,
                            .index = (uint32_t)i,
                            .reading = layout->body->reading};

        if (name && inner && strchr(inner, '/')) {
            node.kind = NODE_BUNDLE;
            node.index = 0;
            name = (node.path = path_in(texts(job), folder, name)) ? name : NULL;
        }
        if (inner && add(job, name, node) < 0)
            return -1;
    }
    return 0;
}

int host_reading(const struct tree *tree, const struct node *host, struct reading **reading,
                 struct error *error)
{
    *reading = NULL;
    if (host->part != HOST_NAMED)
        return catalog_root_part(tree->catalog, host->part, reading, error);
    return *host->path ? catalog_find(tree->catalog, host->path, reading, error) : 0;
}

/* A checkpoint that is replaced between the two steps is asked for again. */
static int open_hosted(struct gathering *job, struct body **body)
{
    enum {
        ATTEMPTS_MAX = 3
    };
    struct reading *reading;

    for (int attempt = 1;; attempt++) {
        if (host_reading(job->tree, job->folder, &reading, job->error) < 0)
            return -1;
        *body = reading ? body_open(reading, job->error) : NULL;
        reading_release(reading);
        if (*body || !reading)
            return 0;
        if (job->error->code != ESTALE || attempt == ATTEMPTS_MAX)
            return -1;
    }
}

static int add_views(struct gathering *job)
{
    const struct node *host = job->folder;
    const struct view *view;
    struct body *body = NULL;
    bool wanted = !job->only || view_called(job->only) || strcmp(job->only, DEQUANTIZED) == 0;
    int result = wanted ? open_hosted(job, &body) : 0;
    const struct layout *layout = body ? body->editions[host->edition].layout : NULL;

    for (uint32_t i = 0; layout && result == 0 && (view = view_at(i)); i++) {
        if (layout->tensor_views >> i & 1)
            result = add(job, view->name,
                         (struct node){.kind = NODE_VIEW,
                                       .edition = host->edition,
                                       .index = i,
                                       .reading = body->reading});
    }
    if (layout && result == 0)
        result = add_view_files(job, layout, "");
    if (layout && result == 0 && host->edition == EDITION_OWN &&
        body->editions[EDITION_DEQUANTIZED].layout)
        result = add(job, DEQUANTIZED,
                     (struct node){.kind = NODE_HOST,
                                   .part = host->part,
                                   .edition = EDITION_DEQUANTIZED,
                                   .path = host->path});
    body_release(body);
    return result;
}

static int add_root_parts(struct gathering *job)
{
    static const struct {
        const char *name;
        enum root_part part;
    } parts[] = {{"average", ROOT_AVERAGE}, {"merged", ROOT_MERGED}, {"dataset", ROOT_DATASET}};
    int result = 0;

    for (size_t i = 0; i < COUNT_OF(parts) && result == 0; i++) {
        struct node node = {.kind = NODE_HOST, .part = (uint8_t)parts[i].part};
        struct reading *reading = NULL;

        if (wants(job, parts[i].name))
            result = catalog_root_part(job->tree->catalog, parts[i].part, &reading, job->error);
        if (parts[i].part == ROOT_DATASET)
            node = (struct node){.kind = NODE_DATASET, .reading = reading};
        if (reading)
            result = add(job, parts[i].name, node);
        reading_release(reading);
    }
    return result;
}

static int add_root(struct gathering *job)
{
    struct catalog *catalog = job->tree->catalog;
    struct buf latest = {0};
    int any = wants(job, "checkpoints") ? catalog_has_checkpoints(catalog, job->error) : 0;

    if (add(job, "status.json", (struct node){.kind = NODE_STATUS}) < 0 ||
        add(job, "files", (struct node){.kind = NODE_FILES, .path = "", .mirrors = ""}) < 0 ||
        any < 0 ||
        (any &&
         add(job, "checkpoints",
             (struct node){.kind = NODE_HOST, .part = HOST_NAMED, .path = "", .mirrors = ""}) < 0))
        return -1;
    int result = wants(job, "latest") ? catalog_latest(catalog, &latest, job->error) : 0;
    if (result == 0 && latest.length > 0)
        result = add(job, "latest", (struct node){.kind = NODE_LATEST});
    buf_free(&latest);
    return result < 0 ? -1 : add_root_parts(job);
}

static int add_host(struct gathering *job)
{
    const struct node *host = job->folder;
    struct entries *folders = &job->children->entries[1], *files = &job->children->entries[2];
    struct node inner = {.kind = NODE_HOST, .part = HOST_NAMED, .path = host->path};

    if (add_views(job) < 0)
        return -1;
    if (host->edition != EDITION_OWN || !wants(job, NULL))
        return 0;
    if (host->part != HOST_NAMED)
        return host->part == ROOT_MAIN ? add_root(job) : 0;
    if (catalog_list(job->tree->catalog, host->path, folders, files, job->error) < 0 ||
        add_entries(job, folders, inner) < 0)
        return -1;
    return add_entries(job, files, inner);
}

static int add_bundle(struct gathering *job, struct target *bundle)
{
    struct entries *companions = &job->children->entries[1];

    if (target_open(bundle, job->error) < 0 ||
        add_view_files(job, bundle->layout, job->folder->path) < 0)
        return -1;
    if (!wants(job, NULL) || strchr(job->folder->path, '/') ||
        bundle->layout->checkpoint->all_companions)
        return 0;
    if (reading_companions(job->folder->reading, companions, job->error) < 0)
        return -1;
    return add_entries(job, companions, (struct node){.kind = NODE_FILES});
}

static int add_dataset(struct gathering *job)
{
    const struct node *folder = job->folder;
    const placed_list *shards = &reading_dataset(folder->reading)->shards;
    struct entries *entries = &job->children->entries[1];

    if (folder->path)
        return entries_add_placed(entries, shards, folder->path, job->error) < 0
                   ? -1
                   : add_entries(job, entries, *folder);
    if (add(job, "summary.json", (struct node){.kind = NODE_SUMMARY, .reading = folder->reading}) <
        0)
        return -1;
    return shards->count == 0
               ? 0
               : add(job, "shards",
                     (struct node){.kind = NODE_DATASET, .path = "", .reading = folder->reading});
}

static int add_files(struct gathering *job)
{
    struct entries *entries = &job->children->entries[1];

    if (catalog_files(job->tree->catalog, job->folder->path, entries, job->error) < 0)
        return -1;
    return add_entries(job, entries, (struct node){.kind = NODE_FILES});
}

static int compare_children(const void *a, const void *b)
{
    const struct child *x = a, *y = b;
    int order = strcmp(x->name, y->name);

    return order ? order : (x->order > y->order) - (x->order < y->order);
}

static void drop_repeats(struct children *children)
{
    struct child *items = children->list.items;
    size_t kept = 0;

    VEC_SORT(&children->list, compare_children);
    for (size_t i = 0; i < children->list.count; i++) {
        if (kept == 0 || strcmp(items[kept - 1].name, items[i].name) != 0)
            items[kept++] = items[i];
        else
            reading_release(items[i].node.reading);
    }
    children->list.count = kept;
}

int folder_children(struct target *folder, const char *only, struct children *children,
                    struct error *error)
{
    struct gathering job = {folder->tree, folder->node, only, children, error};
    enum node_kind kind = folder->node->kind;

    *children = (struct children){.entries = {{.only = only}, {.only = only}, {.only = only}}};
    watch_catch_up(folder->tree->watch);
    int result = kind == NODE_HOST     ? add_host(&job)
                 : kind == NODE_FILES  ? add_files(&job)
                 : kind == NODE_BUNDLE ? add_bundle(&job, folder)
                                       : add_dataset(&job);
    drop_repeats(children);
    return result;
}

void children_free(struct children *children)
{
    for (size_t i = 0; i < children->list.count; i++)
        reading_release(children->list.items[i].node.reading);
    free(children->list.items);
    for (size_t i = 0; i < COUNT_OF(children->entries); i++)
        entries_free(&children->entries[i]);
    *children = (struct children){0};
}
