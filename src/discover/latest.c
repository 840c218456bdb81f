/* Which whole checkpoint was modified last. They are read newest first, until none could beat it.
 */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "util/checked.h"
#include "util/text.h"

struct contest {
    struct catalog *catalog;
    struct candidate *best;
    uint64_t time;
    const struct candidate *previous;
};

static bool has_many_files(const struct candidate *candidate)
{
    struct shard_number number;

    return candidate->subject.kind != READ_WEIGHTS || find_shard_number(candidate->key, &number);
}

/* No later than this, whatever a reading will show. */
static uint64_t time_bound(const struct candidate *candidate)
{
    if (!candidate->site)
        return UINT64_MAX;
    return has_many_files(candidate) ? max_u64(candidate->site->newest, candidate->modified)
                                     : candidate->modified;
}

static uint64_t time_of(const struct candidate *candidate)
{
    uint64_t latest = 0;

    for (size_t i = 0; i < candidate->reading->files.count; i++) {
        struct timespec time = source_modified(candidate->reading->files.items[i]);

        latest = max_u64(latest, (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
    }
    return min_u64(latest, time_bound(candidate));
}

/* A folder that has a checkpoint's files stands for that one, even while it cannot yet be read. */
static bool is_inside_another(const struct candidate *candidate)
{
    const struct site *site = candidate->site;

    for (const struct slot *slot = candidate->slot->parent; slot; slot = slot->parent) {
        if (slot->holder && slot->holder->takes_folder)
            return true;
    }
    if (site && site->folder_marks > 0 && candidate->subject.kind != READ_FOLDER &&
        !candidate->standing)
        return true;
    if (candidate->subject.named_by || candidate->reading->subject.named_by)
        return false;
    for (site = candidate->standing && site ? site->parent : site; site && site->parent;
         site = site->parent) {
        if (site->contenders > 0 && strcmp(site->path, "checkpoints") != 0)
            return true;
    }
    return false;
}

static int compare_stems(const struct candidate *x, const struct candidate *y)
{
    if (!x->site || !y->site)
        return !x->site - !y->site;
    int order = strcmp(x->site->path, y->site->path);
    return order ? order : strcmp(x->subject.stem, y->subject.stem);
}

/* The shards of one checkpoint come together, so that one survey does for them all. */
static int compare_bounds(const void *a, const void *b)
{
    const struct candidate *x = *(struct candidate *const *)a, *y = *(struct candidate *const *)b;
    int order = (time_bound(x) < time_bound(y)) - (time_bound(x) > time_bound(y));

    return order ? order : compare_stems(x, y);
}

static int consider(struct contest *contest, struct candidate *candidate, struct error *error)
{
    struct catalog *catalog = contest->catalog;
    int result = 0;

    if (candidate->site && (!contest->previous || compare_stems(contest->previous, candidate) != 0))
        result = survey_stem(catalog, candidate->site, candidate->subject.stem, NULL, error);
    contest->previous = candidate;
    if (result < 0 || !has_tensors(candidate) || name_candidate(catalog, candidate, error) < 0)
        return result < 0 || has_tensors(candidate) ? -1 : 0;
    if (!has_tensors(candidate) || !candidate->slot || tier_of(candidate) == TIER_UNVOUCHED ||
        is_inside_another(candidate))
        return 0;
    uint64_t time = time_of(candidate);
    const struct slot *rival = contest->best ? contest->best->slot : NULL;
    if (rival &&
        (time < contest->time ||
         (time == contest->time && natural_compare(candidate->slot->name, rival->name) < 0)))
        return 0;
    if (is_whole(catalog, candidate->reading)) {
        contest->best = candidate;
        contest->time = time;
    }
    return 0;
}

bool is_whole(struct catalog *catalog, struct reading *reading)
{
    reading_hold(reading);
    catalog_unlock(catalog);
    bool whole = reading_is_whole(reading);
    reading_release(reading);
    catalog_lock(catalog);
    /* Its writer may close it without changing it. */
    catalog->waiting |= !whole;
    return whole;
}

static int gather_entrants(struct catalog *catalog, candidate_list *entrants, struct error *error)
{
    site_list sites = {0};
    struct candidate *candidate;
    int result = sites_copy(catalog, &sites, false, error);

    for (size_t i = 0; i < sites.count && result == 0; i++) {
        result = site_open(catalog, sites.items[i], error);
        for (size_t at = 0; result == 0 && (candidate = map_next(&sites.items[i]->by_name, &at));) {
            enum reading_kind kind = candidate->subject.kind;

            if (kind == READ_WEIGHTS || kind == READ_FOLDER || has_tensors(candidate) ||
                format_role(candidate->key) == ROLE_INDEX)
                result = candidates_add(entrants, candidate, error);
            if (result == 0)
                result = candidates_copy(entrants, &candidate->blobs, error);
        }
    }
    sites_free(&sites);
    VEC_SORT(entrants, compare_bounds);
    return result;
}

int choose_latest(struct catalog *catalog, struct error *error)
{
    struct contest contest = {.catalog = catalog};
    candidate_list entrants = {0};

    if (survey_top(catalog, error) < 0)
        return -1;
    uint64_t now = generation(catalog) + ledger_failures(catalog->workshop.ledger);
    if (catalog->latest_chosen == now || catalog->named)
        return 0;
    int result = gather_entrants(catalog, &entrants, error);
    for (size_t i = 0;
         i < entrants.count && result == 0 && time_bound(entrants.items[i]) >= contest.time; i++)
        result = consider(&contest, entrants.items[i], error);
    if (result == 0) {
        buf_free(&catalog->latest);
        buf_puts(&catalog->latest,
                 contest.best && contest.best->slot ? contest.best->slot->name : "");
        result = catalog->latest.failed ? fail_memory(error) : 0;
    }
    catalog->latest_chosen = result == 0 ? now : 0;
    candidates_free(&entrants);
    return result;
}

int catalog_latest(struct catalog *catalog, struct buf *name, struct error *error)
{
    catalog_lock(catalog);
    int result = choose_latest(catalog, error);
    if (result == 0 && catalog->latest.length > 0)
        buf_puts(name, catalog->latest.data);
    catalog_unlock(catalog);
    return name->failed ? fail_memory(error) : result;
}
