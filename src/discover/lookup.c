/* Questions about checkpoints/. */
#include <string.h>

#include "discover/internal.h"
#include "load/trainers.h"

/* 1 if the match holds a checkpoint that is shown. */
static int load_shown(const struct query *query, struct match *match)
{
    int found = match_load(query, match);

    return found == 0 ? match->entry && match->entry->listed : found;
}

static int add_folder(const struct query *query, const char *outer, const char *name,
                      struct entries *folders)
{
    const char *path = path_in(&folders->arena, outer, name);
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

int load_entries(const struct query *query, const struct plan *plan, bool all)
{
    struct reading *reading;

    for (size_t i = 0; plan && i < plan->entries.count; i++) {
        if (!all && !plan->entries.items[i]->claims_below)
            continue;
        if (load_entry(query, plan, plan->entries.items[i], &reading) < 0)
            return -1;
        reading_release(reading);
    }
    return 0;
}

/* 1 if the file is a checkpoint's part, a companion or a document, and so is no other's data. */
static int is_accounted_for(const struct query *query, struct plan *plan, const char *name)
{
    const struct plan_file *file = plan ? plan_file_named(plan, name) : NULL;
    struct match match = {.plan = plan, .entry = file ? file->entry : NULL};
    int found = match_load(query, &match);

    reading_release(match.reading);
    return found != 0 ? found : is_companion(name) || (file && class_is_document(&file->class));
}

/*
 * A weight file may claim the files that it keeps its data in, or miss one. So before the files of
 * a folder are shown, or "only" one, all that could do so are read, in it and in those above.
 */
static int load_claimants(const struct query *query, const char *folder, const char *only, bool all)
{
    struct arena arena = {0};
    int result = 0, accounted = 0;

    for (const char *at = folder; at && result == 0;) {
        struct plan *plan;

        result = load_plan(query, at, &plan);
        if (result == 0 && at == folder && only &&
            (accounted = is_accounted_for(query, plan, only)) < 0)
            result = -1;
        if (result == 0 && !accounted)
            result = load_entries(query, plan, all && at == folder);
        plan_release(plan);
        if (!*at)
            break;
        if (!(at = folder_of(&arena, at)))
            result = fail_memory(query->error);
    }
    arena_free(&arena);
    return result;
}

static int add_folder_files(const struct query *query, const struct match *match, const char *inner,
                            struct entries *files)
{
    const char *folder = path_in(&files->arena, match->plan->folder, inner);

    if (!folder)
        return fail_memory(query->error);
    if (load_claimants(query, folder, files->only, false) < 0)
        return -1;
    return add_files_beside(match->reading, inner, files, query->error);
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
                         ? add_folder_files(query, &match, inner, files)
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
    struct match match;
    int found = match_open(&(struct query){catalog, error, false}, name, &match);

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
    bool damaged;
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

int catalog_names(struct catalog *catalog, bool damaged, struct arena *arena,
                  checkpoint_names *names, struct error *error)
{
    struct name_listing job = {arena, names, damaged};
    int result = walk_below(
        &(struct walk){.query = {catalog, error, false}, .context = &job, .visit = add_name}, "");

    VEC_SORT(names, compare_naturally);
    return result;
}

int catalog_files(struct catalog *catalog, const char *folder, struct entries *entries,
                  struct error *error)
{
    if (overrides_refresh(catalog, error) < 0 ||
        (entries->only && add_files(&catalog->context, folder, entries, error) < 0))
        return -1;
    /* The way to a subfolder needs nothing to be read. */
    if (entries->list.count > 0 && entries->list.items[0].folder)
        return 0;
    if (load_claimants(&(struct query){catalog, error, false}, folder, entries->only, true) < 0)
        return -1;
    return add_files(&catalog->context, folder, entries, error);
}
