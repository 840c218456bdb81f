/* Questions about checkpoints/. */
#include <string.h>

#include "discover/internal.h"
#include "load/trainers.h"
#include "util/path.h"
#include "util/text.h"

/* 1 if the match holds a checkpoint that is shown. */
static int load_shown(const struct query *query, struct match *match)
{
    int found = match_load(query, match);

    return found == 0 ? match->entry && match->entry->listed : found;
}

static int add_folder(const struct query *query, const char *outer, const char *name,
                      struct entries *folders)
{
    const char *path = arena_printf(&folders->arena, "%s%s%s", outer, *outer ? "/" : "", name);
    struct match match = {0};
    int held = path ? match_find(query, path, strlen(path), &match) : fail_memory(query->error);

    held = held < 0 ? -1 : load_shown(query, &match);
    int shown =
        held == 0 && match.slot && match.slot->folders ? has_checkpoint_below(query, path) : held;
    if (shown > 0)
        shown = entries_add(folders, name, strlen(name), held ? NULL : match.slot->folders->folder,
                            true, query->error);
    match_release(&match);
    return shown;
}

static int add_folders(const struct query *query, const char *name, struct entries *folders)
{
    struct names *names = NULL;
    struct match match;
    int result = match_find(query, name, strlen(name), &match);

    if (result == 0 && (match.slot || !*name))
        result = load_names(query, match.slot, &names);
    for (size_t i = 0; names && i < names->slots.count && result == 0; i++)
        result = add_folder(query, name, names->slots.items[i]->name, folders);
    names_release(names);
    match_release(&match);
    return result;
}

/* Those of the checkpoint with this name, and of the ones in whose folders it lies. */
static int add_own_files(const struct query *query, const char *name, struct entries *files)
{
    int result = 0;

    for (size_t length = strlen(name); length > 0 && result >= 0;) {
        const char *inner = name + length + (name[length] == '/');
        struct match match;

        result = match_find(query, name, length, &match) < 0 ? -1 : load_shown(query, &match);
        if (result > 0 && match.reading)
            result = match.entry->shows_folder
                         ? add_files_beside(match.reading, inner, files, query->error)
                         : entries_add_placed(files, &match.reading->own, inner, query->error);
        match_release(&match);
        while (--length > 0 && name[length] != '/')
            continue;
    }
    return result < 0 ? -1 : 0;
}

int catalog_list(struct catalog *catalog, const char *name, struct entries *folders,
                 struct entries *files, struct error *error)
{
    struct query query = {catalog, error, false};

    if ((folders->only ? add_folder(&query, name, folders->only, folders)
                       : add_folders(&query, name, folders)) < 0)
        return -1;
    return folders->only && folders->list.count > 0 ? 0 : add_own_files(&query, name, files);
}

int catalog_find(struct catalog *catalog, const char *name, struct reading **reading,
                 struct error *error)
{
    struct query query = {catalog, error, false};
    struct match match;
    int found =
        match_find(&query, name, strlen(name), &match) < 0 ? -1 : match_load(&query, &match);

    *reading = found > 0 ? reading_hold(match.reading) : NULL;
    match_release(&match);
    return found < 0 ? -1 : 0;
}

int catalog_has_checkpoints(struct catalog *catalog, struct error *error)
{
    return has_checkpoint_below(&(struct query){catalog, error, false}, "");
}

bool catalog_knows_name(struct catalog *catalog, const char *name)
{
    struct error unused;
    struct match match;

    match_find(&(struct query){catalog, &unused, true}, name, strlen(name), &match);
    bool known = match.slot;
    match_release(&match);
    return known;
}

struct name_listing {
    struct arena *arena;
    checkpoint_names *names;
    bool damaged; /* it lists those that are not shown for that reason, and no others */
};

static int add_name(struct walk *walk, struct match *match)
{
    const struct name_listing *job = walk->context;
    int shown = load_shown(&walk->query, match);

    if (shown < 0)
        return -1;
    if (job->damaged ? shown || !match->reading || !is_damaged(match->reading) : !shown)
        return WALK_ON;
    struct checkpoint_name listed = {.name = arena_string(job->arena, walk->name.data),
                                     .readable = match->reading && match->reading->format,
                                     .training_state = match->entry->training_state,
                                     .temporary = is_temporary(walk->name.data)};
    return listed.name && VEC_PUSH(job->names, listed) ? WALK_ON : fail_memory(walk->query.error);
}

static int compare_names(const void *a, const void *b)
{
    return natural_compare(((const struct checkpoint_name *)a)->name,
                           ((const struct checkpoint_name *)b)->name);
}

static int list_names(struct catalog *catalog, struct name_listing job, struct error *error)
{
    int result = walk_below(
        &(struct walk){.query = {catalog, error, false}, .context = &job, .visit = add_name}, "");

    VEC_SORT(job.names, compare_names);
    return result;
}

int catalog_names(struct catalog *catalog, struct arena *arena, checkpoint_names *names,
                  struct error *error)
{
    return list_names(catalog, (struct name_listing){arena, names, false}, error);
}

int catalog_damaged_names(struct catalog *catalog, struct arena *arena, checkpoint_names *names,
                          struct error *error)
{
    return list_names(catalog, (struct name_listing){arena, names, true}, error);
}

/*
 * A weight file may claim the files that it keeps its data in, or miss one. So all in a folder are
 * read, unless the one name that is wanted is that of a checkpoint's part or of a companion.
 */
static int load_claimants(const struct query *query, const struct plan *plan, const char *only)
{
    const struct plan_file *file = only ? plan_file_named(plan, only) : NULL;
    struct match match = {.plan = (struct plan *)plan, .entry = file ? file->entry : NULL};
    int found = match_load(query, &match);

    reading_release(match.reading);
    if (found == 0 && only && (is_companion(only) || (file && class_is_document(&file->class))))
        return 0;
    for (size_t i = 0; i < plan->entries.count && found == 0; i++) {
        found = load_entry(query, plan, plan->entries.items[i], &match.reading);
        reading_release(match.reading);
    }
    return found < 0 ? -1 : 0;
}

int catalog_files(struct catalog *catalog, const char *folder, struct entries *entries,
                  struct error *error)
{
    struct query query = {catalog, error, false};
    const char *nearest = folder;
    struct plan *plan = NULL;
    int result = overrides_refresh(catalog, error) < 0 ? -1 : load_plan(&query, folder, &plan);

    if (result == 0 && entries->only && add_files(&catalog->context, folder, entries, error) < 0)
        result = -1;
    if (result == 0 && plan && !(entries->list.count > 0 && entries->list.items[0].folder))
        result = load_claimants(&query, plan, entries->only);
    while (result == 0 && !plan && *nearest)
        result = (nearest = folder_of(&entries->arena, nearest)) ? load_plan(&query, nearest, &plan)
                                                                 : fail_memory(error);
    plan_release(plan);
    return result < 0 ? -1 : add_files(&catalog->context, folder, entries, error);
}
