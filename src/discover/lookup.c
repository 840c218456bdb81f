/* From a name under checkpoints/ to what is there. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "discover/trainers.h"

#include "util/path.h"
#include "util/text.h"

/* The folders of SOURCE whose checkpoints are named within "name". Held; either may be NULL. */
static int sites_for(struct catalog *catalog, const char *name, size_t length,
                     struct site *sites[2], struct error *error)
{
    struct buf nested = {0};

    buf_puts(&nested, "checkpoints");
    if (length > 0)
        path_append(&nested, name, length);
    bool is_nested = length >= strlen("checkpoints") && path_within(name, "checkpoints");
    sites[0] = is_nested ? NULL : map_get(&catalog->sites, name, length);
    sites[1] = nested.failed ? NULL : map_find(&catalog->sites, nested.data);
    for (size_t i = 0; i < 2; i++) {
        if (sites[i])
            sites[i]->references++;
    }
    bool failed = nested.failed;
    buf_free(&nested);
    return failed ? fail_memory(error) : 0;
}

static int survey_within(struct catalog *catalog, const char *name, size_t length, const char *stem,
                         candidate_list *found, struct error *error)
{
    struct site *sites[2];
    int result = sites_for(catalog, name, length, sites, error);

    for (size_t i = 0; i < 2; i++) {
        if (result == 0 && sites[i])
            result = survey_stem(catalog, sites[i], stem, found, error);
        site_release(sites[i]);
    }
    return result;
}

/* The rivals for a name: the checkpoints with that stem, and the one that stands for that folder.
 */
static int settle_name(struct catalog *catalog, const char *name, struct error *error)
{
    candidate_list rivals = {0};
    int result = survey_within(catalog, name, strlen(name), NULL, &rivals, error);

    if (result == 0)
        result = choose_conventional(catalog, &rivals, error);
    if (result == 0)
        result =
            survey_within(catalog, name, path_folder_length(name), path_name(name), &rivals, error);
    if (result == 0)
        result = give_names(catalog, &rivals, name, error);
    candidates_free(&rivals);
    return result;
}

/* The last component may be a stem with an extension, or with a repeat's number, or both. */
static int settle_variants(struct catalog *catalog, char *name, struct error *error)
{
    for (char *at = name + strlen(name), *last = name + path_folder_length(name); --at > last;) {
        char cut = *at;

        if (cut != '.' && cut != '~')
            continue;
        *at = '\0';
        int result = settle_name(catalog, name, error);
        *at = cut;
        if (result < 0)
            return -1;
    }
    return settle_name(catalog, name, error);
}

int resolve_name(struct catalog *catalog, const char *name, struct error *error)
{
    if (survey_top(catalog, error) < 0)
        return -1;
    if (catalog->irregular || catalog->surveyed == generation(catalog))
        return 0;
    /* A name that was escaped, cut or numbered on the way no longer says which folder it is of. */
    const char *tilde = strchr(name, '~');
    if (strchr(name, '\\') || (tilde && tilde < path_name(name)) ||
        strlen(path_name(name)) >= NAME_MAX - 12)
        return survey_all(catalog, error);
    char *copy = strdup(name);
    int result = copy ? 0 : fail_memory(error);
    for (size_t at = 1, length = strlen(name); at <= length && result == 0; at++) {
        if (name[at] && name[at] != '/')
            continue;
        copy[at] = '\0';
        result = settle_variants(catalog, copy, error);
        copy[at] = name[at];
    }
    free(copy);
    return result < 0 || !catalog->irregular ? result : survey_all(catalog, error);
}

int name_candidate(struct catalog *catalog, struct candidate *candidate, struct error *error)
{
    struct arena arena = {0};
    bool takes_folder;
    int result = 0;

    /* The first round may make it stand for its folder, and then has named it. */
    const char *name = candidate->slot ? "" : wished_name(&arena, candidate, &takes_folder);
    if (!name)
        result = fail_memory(error);
    else if (*name)
        result = resolve_name(catalog, name, error);
    arena_free(&arena);
    return result;
}

bool slot_is_visible(const struct slot *slot)
{
    if (slot->holder && (has_tensors(slot->holder) || slot->holder->listed))
        return true;
    for (slot = slot->children; slot; slot = slot->next) {
        if (slot_is_visible(slot))
            return true;
    }
    return false;
}

struct finds {
    candidate_list found;
    struct error *error;
    int result;
};

static bool keep_first(void *context, struct candidate *candidate)
{
    struct finds *first = context;

    first->result = candidates_add(&first->found, candidate, first->error);
    return true;
}

/* A folder that only holds others is there as soon as one checkpoint in it is found. */
static int find_slot(struct catalog *catalog, const char *name, const struct slot **slot,
                     struct error *error)
{
    struct finds first = {.error = error};
    struct site *sites[2] = {0};
    int result = resolve_name(catalog, name, error);

    *slot = map_find(&catalog->slots, name);
    if (result == 0 && !catalog->irregular && !(*slot && slot_is_visible(*slot)))
        result = sites_for(catalog, name, strlen(name), sites, error);
    for (size_t i = 0; i < 2; i++) {
        if (result == 0 && sites[i] && first.found.count == 0)
            result =
                survey_below(catalog, sites[i]->path, TIER_UNVOUCHED, keep_first, &first, error) < 0
                    ? -1
                    : first.result;
        site_release(sites[i]);
    }
    if (result == 0 && first.found.count > 0)
        result = name_candidate(catalog, first.found.items[0], error);
    candidates_free(&first.found);
    *slot = map_find(&catalog->slots, name);
    *slot = *slot && slot_is_visible(*slot) ? *slot : NULL;
    return result;
}

static int add_slot(struct entries *folders, const struct slot *slot, struct error *error)
{
    const char *name = path_name(slot->name);

    return entries_add(folders, name, strlen(name), slot->holder ? NULL : slot->mirrors, true,
                       error);
}

static bool keep_all(void *context, struct candidate *candidate)
{
    struct finds *all = context;

    return (all->result = candidates_add(&all->found, candidate, all->error)) < 0;
}

static int name_all_within(struct catalog *catalog, const char *name, struct error *error)
{
    struct finds all = {.error = error};
    struct site *sites[2] = {0};
    int result = resolve_name(catalog, name, error);

    if (result == 0 && !catalog->irregular && catalog->surveyed != generation(catalog))
        result = sites_for(catalog, name, strlen(name), sites, error);
    for (size_t i = 0; i < 2; i++) {
        if (result == 0 && sites[i])
            result =
                survey_below(catalog, sites[i]->path, TIER_UNVOUCHED, keep_all, &all, error) < 0
                    ? -1
                    : all.result;
        site_release(sites[i]);
    }
    for (size_t i = 0; i < all.found.count && result == 0; i++)
        result = name_candidate(catalog, all.found.items[i], error);
    candidates_free(&all.found);
    return result;
}

static int list_slots(struct catalog *catalog, const char *name, struct entries *folders,
                      struct error *error)
{
    const struct slot *slot;

    if (folders->only) {
        const char *inner =
            arena_printf(&folders->arena, "%s%s%s", name, *name ? "/" : "", folders->only);

        if (!inner || find_slot(catalog, inner, &slot, error) < 0)
            return inner ? -1 : fail_memory(error);
        return slot ? add_slot(folders, slot, error) : 0;
    }
    if ((*name ? name_all_within(catalog, name, error) : survey_all(catalog, error)) < 0)
        return -1;
    slot = map_find(&catalog->slots, name);
    for (slot = slot ? slot->children : NULL; slot; slot = slot->next) {
        if (slot_is_visible(slot) && add_slot(folders, slot, error) < 0)
            return -1;
    }
    return 0;
}

int catalog_list(struct catalog *catalog, const char *name, struct entries *folders,
                 struct entries *files, struct error *error)
{
    catalog_lock(catalog);
    int result = list_slots(catalog, name, folders, error) < 0
                     ? -1
                     : list_own_files(catalog, name, files, error);
    catalog_unlock(catalog);
    return result;
}

int catalog_find(struct catalog *catalog, const char *name, struct reading **reading,
                 struct error *error)
{
    catalog_lock(catalog);
    int result = resolve_name(catalog, name, error);
    const struct slot *slot = result == 0 ? map_find(&catalog->slots, name) : NULL;
    *reading = slot && slot->holder && has_tensors(slot->holder)
                   ? reading_hold(slot->holder->reading)
                   : NULL;
    catalog_unlock(catalog);
    return result;
}

int catalog_has_checkpoints(struct catalog *catalog, bool *any, struct error *error)
{
    const struct slot *slot;

    catalog_lock(catalog);
    int result = find_slot(catalog, "", &slot, error);
    *any = slot;
    catalog_unlock(catalog);
    return result;
}

bool catalog_knows_name(struct catalog *catalog, const char *name)
{
    catalog_lock(catalog);
    bool known = map_find(&catalog->slots, name);
    catalog_unlock(catalog);
    return known;
}

static int by_natural_name(const void *a, const void *b)
{
    return natural_compare(((const struct named_reading *)a)->name,
                           ((const struct named_reading *)b)->name);
}

int list_checkpoints(struct catalog *catalog, struct arena *arena, named_list *list,
                     struct error *error)
{
    const struct slot *slot;

    for (size_t at = 0; (slot = map_next(&catalog->slots, &at));) {
        if (!slot->holder || (!has_tensors(slot->holder) && !slot->holder->listed))
            continue;
        struct named_reading named = {arena_string(arena, slot->name),
                                      has_tensors(slot->holder) ? slot->holder->reading : NULL};
        if (!named.name || !VEC_PUSH(list, named))
            return fail_memory(error);
        reading_hold(named.reading);
    }
    VEC_SORT(list, by_natural_name);
    return 0;
}

int catalog_checkpoints(struct catalog *catalog, struct arena *arena, named_list *list,
                        struct error *error)
{
    catalog_lock(catalog);
    int result =
        survey_all(catalog, error) < 0 ? -1 : list_checkpoints(catalog, arena, list, error);
    catalog_unlock(catalog);
    return result;
}

int catalog_names(struct catalog *catalog, struct arena *arena, checkpoint_names *names,
                  struct error *error)
{
    named_list all = {0};
    int result = catalog_checkpoints(catalog, arena, &all, error);

    for (size_t i = 0; i < all.count && result == 0; i++) {
        const char *name = all.items[i].name;
        struct checkpoint_name listed = {name, all.items[i].reading,
                                         is_training_state(path_name(name)), is_temporary(name)};

        result = VEC_PUSH(names, listed) ? 0 : fail_memory(error);
    }
    named_list_free(&all);
    return result;
}

void named_list_free(named_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        reading_release(list->items[i].reading);
    free(list->items);
    *list = (named_list){0};
}
