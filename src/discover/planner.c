/* Gathers what a plan or a set of names is made from, and swaps the new one in. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "util/path.h"

static bool list_files(const struct catalog *catalog, const struct folder *folder,
                       struct plan *plan)
{
    const struct file *file;

    plan->step = override_at(catalog, folder->path)->step;
    for (size_t at = 0; (file = map_next(&folder->files, &at));) {
        const struct override *said = override_at(catalog, file->path);
        struct plan_file listed = {
            .name = arena_string(&plan->arena, path_name(file->path)),
            .class = is_offered(catalog, file->path) || class_is_document(&file->class)
                         ? file->class
                         : (struct file_class){0},
            .arrival = file->arrival,
            .modified = file->modified,
            .untrusted = is_untrusted(&catalog->context, said->blob ? said->blob : file->path),
            .listed = said->listed,
            .step = said->step,
        };

        if (!listed.name || !VEC_PUSH(&plan->files, listed))
            return false;
    }
    return true;
}

static int read_document(const struct query *query, struct plan *plan, struct plan_file *file)
{
    struct reading *reading;
    int result = load_document(query->catalog, plan->folder, file->name, &reading, query->error);

    if (!reading)
        return result;
    file->format = reading->format;
    file->lists_shards = reading->lists_shards;
    file->shards_absent = reading->lists_shards && !reading->has_shard;
    file->part_count = reading->parts.count;
    bool stored = (file->parts = arena_array(&plan->arena, file->part_count, sizeof(char *)));
    for (size_t i = 0; i < file->part_count && stored; i++)
        stored = (file->parts[i] = arena_string(&plan->arena, reading->parts.items[i]));
    reading_release(reading);
    return stored ? 0 : fail_memory(query->error);
}

/* A file that no checkpoint is read from any more loses its reading. */
static void install_plan(struct catalog *catalog, struct folder *folder, struct plan *plan)
{
    for (size_t i = 0; i < plan->files.count; i++) {
        const struct plan_file *listed = &plan->files.items[i];
        struct file *file = map_find(&folder->files, listed->name);

        if (file && (file->checkpoint.closed = !listed->entry || listed->entry->file != listed))
            cell_clear(catalog, &file->checkpoint);
    }
    plan_release(folder->plan);
    folder->plan = plan_hold(plan);
}

/* The manifests above a folder bear on it too, so they are read first. */
static int replan(const struct query *query, struct plan **plan, uint64_t now)
{
    struct catalog *catalog = query->catalog;
    struct plan *fresh = *plan, *parent = NULL;
    const char *above = *fresh->folder == '/' ? "" : folder_of(&fresh->arena, fresh->folder);
    int result = !above           ? fail_memory(query->error)
                 : *fresh->folder ? load_plan(query, above, &parent)
                                  : 0;

    for (size_t i = 0; i < fresh->files.count && result == 0; i++) {
        if (class_is_document(&fresh->files.items[i].class))
            result = read_document(query, fresh, &fresh->files.items[i]);
    }
    catalog_lock(catalog);
    struct folder *folder = result == 0 ? map_find(&catalog->folders, fresh->folder) : NULL;
    if (folder && folder->planned < now && !plan_make(fresh, parent, folder->plan)) {
        result = fail_memory(query->error);
    } else if (folder && folder->planned < now) {
        install_plan(catalog, folder, fresh);
        folder->planned = now;
    }
    *plan = folder && result == 0 ? plan_hold(folder->plan) : NULL;
    catalog_unlock(catalog);
    plan_release(parent);
    plan_release(fresh);
    return result;
}

int load_plan(const struct query *query, const char *path, struct plan **plan)
{
    struct catalog *catalog = query->catalog;

    catalog_lock(catalog);
    uint64_t now = generation(catalog);
    const struct folder *folder = map_find(&catalog->folders, path);
    bool current = !folder || query->peek || folder->planned >= now;
    *plan = !current ? plan_new(path) : folder ? plan_hold(folder->plan) : NULL;
    bool stored = current || (*plan && list_files(catalog, folder, *plan));
    catalog_unlock(catalog);
    if (stored)
        return current ? 0 : replan(query, plan, now);
    plan_release(*plan);
    *plan = NULL;
    return fail_memory(query->error);
}

/* ---- Names ---- */

struct naming {
    const struct query *query;
    struct names *names;
    bool top;
    bool has_views; /* a checkpoint has the name that these are within */
};

static int request_entry(const struct naming *job, const struct plan *plan,
                         const struct plan_entry *entry, const char *wish, const char *extension)
{
    struct name_request request = {.wish = wish,
                                   .folder = plan->folder,
                                   .key = entry->key,
                                   .extension = extension,
                                   .untrusted = entry->untrusted,
                                   .rank = entry->rank,
                                   .arrival = entry->arrival,
                                   .modified = entry->modified};

    return wish && names_request(job->names, request) ? 0 : fail_memory(job->query->error);
}

/* With "steps", only those that an averaging record names; they are all at the top. */
static int request_entries(struct naming *job, const char *folder, bool steps)
{
    struct plan *plan;
    int result = load_plan(job->query, folder, &plan);

    for (size_t i = 0; plan && i < plan->entries.count && result == 0; i++) {
        const struct plan_entry *entry = plan->entries.items[i];

        if (entry->nameless || entry->step.known != steps)
            continue;
        if (steps)
            result = request_entry(job, plan, entry,
                                   arena_printf(&job->names->arena, "step_%llu",
                                                (unsigned long long)entry->step.number),
                                   "");
        else if (entry == plan->conventional && !job->top)
            job->has_views = true;
        else
            result = request_entry(job, plan, entry, entry->name.stem, entry->name.extension);
    }
    plan_release(plan);
    return result;
}

/* A repository of Hugging Face's cache stands for its main snapshot. */
static const char *stand_in(const struct catalog *catalog, const char *folder)
{
    const char *snapshot = override_at(catalog, folder)->snapshot;

    return snapshot ? snapshot : folder;
}

/* What is in SOURCE's own checkpoints/ is named as if it were at the top. */
static int request_contents(struct naming *job, const char *path, bool may_merge)
{
    struct catalog *catalog = job->query->catalog;
    const struct folder *child;
    const char *merged = NULL;
    bool stored = true;

    catalog_lock(catalog);
    const struct folder *folder = map_find(&catalog->folders, path);
    for (child = folder ? LIST_FIRST(&folder->children) : NULL; child && stored;
         child = LIST_NEXT(child, among_siblings)) {
        struct name_request request = {.wish = path_name(child->path),
                                       .folder = stand_in(catalog, child->path),
                                       .arrival = child->arrival,
                                       .modified = child->modified};

        if (may_merge && *child->path != '/' && strcmp(request.wish, CHECKPOINTS) == 0)
            stored = (merged = arena_string(&job->names->arena, child->path));
        else if (child->near_weights)
            stored = names_request(job->names, request);
    }
    catalog_unlock(catalog);
    if (!stored)
        return fail_memory(job->query->error);
    if (request_entries(job, path, false) < 0)
        return -1;
    return merged ? request_contents(job, merged, false) : 0;
}

static int request_steps(struct naming *job)
{
    struct catalog *catalog = job->query->catalog;
    path_list folders = {0};
    int result = 0;

    catalog_lock(catalog);
    const path_list *listed = &catalog->overrides->step_folders;
    for (size_t i = 0; i < listed->count && result == 0; i++)
        result = paths_add(&folders, &job->names->arena, listed->items[i], job->query->error);
    catalog_unlock(catalog);
    for (size_t i = 0; i < folders.count && result == 0; i++)
        result = request_entries(job, folders.items[i], true);
    free(folders.items);
    return result;
}

/* A subfolder is planned here only if another wants its name. So a run's steps are not. */
static int request_rivals(struct naming *job, const struct names *previous)
{
    struct names *names = job->names;
    struct map wished = {0}, contested = {0};
    size_t count = names->requests.count;
    int result = 0;

    for (size_t i = 0; i < count && result == 0; i++) {
        const char *wish = names->requests.items[i].wish;

        if (!map_add(map_find(&wished, wish) ? &contested : &wished, wish, names))
            result = fail_memory(job->query->error);
    }
    for (size_t i = 0; i < count && result == 0; i++) {
        struct name_request *request = &names->requests.items[i];
        struct plan *plan = NULL;

        request->unrivalled = !request->key && !map_find(&contested, request->wish) &&
                              !names_were_contested(previous, request->folder);
        if (!request->key && !request->unrivalled)
            result = load_plan(job->query, request->folder, &plan);
        if (plan && plan->conventional && !plan->conventional->step.known)
            result = request_entry(job, plan, plan->conventional, request->wish, NULL);
        plan_release(plan);
    }
    map_free(&wished);
    map_free(&contested);
    return result;
}

static int gather_requests(struct naming *job, const struct name_slot *slot, const char *top,
                           const struct names *previous)
{
    int result = !slot && (request_contents(job, top, true) < 0 || request_steps(job) < 0) ? -1 : 0;

    for (const struct name_request *folder = slot ? slot->folders : NULL; folder && result == 0;
         folder = folder->next)
        result = request_contents(job, folder->folder, false);
    if (job->has_views || (slot && slot->holder && slot->holder->key))
        job->names->is_view = job->query->catalog->context.presenter.is_reserved;
    return result < 0 ? -1 : request_rivals(job, previous);
}

/* They are kept with the oldest of the folders that they are the names of. */
int load_names(const struct query *query, const struct name_slot *slot, struct names **names)
{
    struct catalog *catalog = query->catalog;
    const char *home = !slot ? "" : slot->folders ? slot->folders->folder : NULL;
    struct naming job = {.query = query, .top = !slot};

    catalog_lock(catalog);
    uint64_t now = generation(catalog);
    struct folder *folder = home ? map_find(&catalog->folders, home) : NULL;
    bool current = !folder || query->peek || folder->named >= now;
    *names = folder ? names_hold(folder->names) : NULL;
    job.names = current ? NULL : names_new();
    const char *top = job.names ? arena_string(&job.names->arena, stand_in(catalog, "")) : NULL;
    catalog_unlock(catalog);
    if (current)
        return 0;
    int result = top ? gather_requests(&job, slot, top, *names) : fail_memory(query->error);
    names_release(*names);

    catalog_lock(catalog);
    folder = result == 0 ? map_find(&catalog->folders, home) : NULL;
    if (folder && folder->named < now && !names_make(job.names, folder->names)) {
        result = fail_memory(query->error);
    } else if (folder && folder->named < now) {
        names_release(folder->names);
        folder->names = names_hold(job.names);
        folder->named = now;
    }
    *names = folder && result == 0 ? names_hold(folder->names) : NULL;
    catalog_unlock(catalog);
    names_release(job.names);
    return result;
}
