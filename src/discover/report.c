/* Every file and every problem, for status.json and for verify. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "source/listing.h"
#include "util/parallel.h"
#include "util/path.h"
#include "verify/check.h"

/* If no header has been read for this long, status.json goes on without the rest. */
#define PATIENCE_SECONDS 2.0

static int survey_and_derive(struct catalog *catalog, struct error *error)
{
    return survey_all(catalog, error) < 0 ? -1 : derive_all(catalog, false, error);
}

static void *run_surveyor(void *argument)
{
    struct catalog *catalog = argument;
    struct error error;

    catalog_lock(catalog);
    if (survey_and_derive(catalog, &error) < 0)
        log_line(catalog->log, "%s", error.text);
    catalog_unlock(catalog);
    catalog_lock(catalog);
    catalog->surveyor_running = false;
    pthread_cond_broadcast(&catalog->loaded);
    lock_release(&catalog->lock);
    return NULL;
}

/* False if it has stopped making progress. */
static bool await_surveyor(struct catalog *catalog)
{
    while (catalog->surveyor_running) {
        if (catalog->loads != catalog->loads_seen) {
            catalog->loads_seen = catalog->loads;
            catalog->progress_at = monotonic_seconds();
        }
        if (!lock_wait_until(&catalog->lock, &catalog->loaded,
                             catalog->progress_at + PATIENCE_SECONDS))
            return false;
    }
    return true;
}

static int survey_patiently(struct catalog *catalog, bool *finished, struct error *error)
{
    uint64_t now = generation(catalog);

    *finished = await_surveyor(catalog);
    if (!*finished ||
        (catalog->surveyed >= now && (!catalog->irregular || catalog->derived >= now)))
        return 0;
    if (catalog->surveyor_started)
        pthread_join(catalog->surveyor, NULL);
    catalog->progress_at = monotonic_seconds();
    catalog->surveyor_running = catalog->surveyor_started =
        thread_start(&catalog->surveyor, run_surveyor, catalog);
    if (!catalog->surveyor_started)
        return survey_and_derive(catalog, error);
    *finished = await_surveyor(catalog);
    return 0;
}

static int gather_problems(struct catalog *catalog, struct problems *problems, struct error *error)
{
    struct reading *const others[] = {catalog->members, catalog->dataset, catalog->average,
                                      catalog->merged};
    candidate_list all = {0};
    int result = all_candidates(catalog, &all, error) < 0
                     ? -1
                     : candidates_copy(&all, &catalog->adapters, error);

    volume_problems(catalog->volume, problems);
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i]->reading)
            store_give_problems(all.items[i]->reading->store, problems);
    }
    problems_merge(problems, &catalog->notes);
    for (size_t i = 0; i < 4; i++) {
        if (others[i])
            store_give_problems(others[i]->store, problems);
    }
    candidates_free(&all);
    return result;
}

struct gathering {
    struct arena *arena;
    path_list *paths;
    const char *folder;
    bool folders;
};

static int add_path(void *context, const char *name, const struct file_info *info,
                    struct error *error)
{
    const struct gathering *job = context;

    if (info->type == FILE_FOLDER && !job->folders)
        return 0;
    const char *path =
        arena_printf(job->arena, "%s%s%s", job->folder, *job->folder ? "/" : "", name);
    return path && VEC_PUSH(job->paths, path) ? 0 : fail_memory(error);
}

static int listed_paths(struct catalog *catalog, struct arena *arena, path_list *paths,
                        bool folders, struct error *error)
{
    struct gathering job = {.arena = arena, .paths = paths, .folders = folders};
    path_list all = {0};
    int result = volume_folders(catalog->volume, arena, &all, error);

    for (size_t i = 0; i < all.count && result == 0; i++) {
        job.folder = all.items[i];
        if (job.folder[0] != '/')
            result = volume_each(catalog->volume, job.folder, add_path, &job, error);
    }
    free(all.items);
    return result;
}

/* Under a trusted manifest only its own files, so that no added folder can pass for one of them. */
int searchable_paths(struct catalog *catalog, struct arena *arena, path_list *paths,
                     struct error *error)
{
    const source_list *listed = catalog->trusted ? store_sources(catalog->trusted->store) : NULL;
    struct map seen = {0};
    bool stored = true;

    if (!listed)
        return listed_paths(catalog, arena, paths, true, error);
    for (size_t i = 0; i < listed->count && stored; i++) {
        const char *path = source_path(listed->items[i]);
        size_t length = source_vouched_for(listed->items[i]) ? strlen(path) : 0;

        while (length > 0 && stored && !map_get(&seen, path, length)) {
            char *copy = arena_text(arena, path, length);

            stored = copy && map_put(&seen, copy, length, copy) && VEC_PUSH(paths, copy);
            length = copy ? path_folder_length(copy) : 0;
        }
    }
    map_free(&seen);
    return stored ? 0 : fail_memory(error);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int gather_paths(struct catalog *catalog, struct arena *arena, path_list *paths,
                        struct error *error)
{
    size_t kept = 0;

    if ((!catalog->named && listed_paths(catalog, arena, paths, false, error) < 0) ||
        ledger_shown_paths(catalog->workshop.ledger, arena, paths, error) < 0)
        return -1;
    VEC_SORT(paths, compare_paths);
    for (size_t i = 0; i < paths->count; i++) {
        if (kept == 0 || strcmp(paths->items[kept - 1], paths->items[i]) != 0)
            paths->items[kept++] = paths->items[i];
    }
    paths->count = kept;
    return 0;
}

int catalog_report(struct catalog *catalog, struct arena *arena, path_list *paths,
                   struct problems *problems, struct error *error)
{
    bool finished = true;

    catalog_lock(catalog);
    int result = catalog->options.live ? survey_patiently(catalog, &finished, error)
                                       : survey_and_derive(catalog, error);
    if (result == 0 && problems)
        result = gather_problems(catalog, problems, error);
    catalog_unlock(catalog);
    if (!finished && problems)
        problems_add(
            problems,
            (struct problem){
                "", "a part of SOURCE is slow to answer, so this report lacks some checkpoints",
                PROBLEM_UNSEEN});
    return result < 0 || !paths ? result : gather_paths(catalog, arena, paths, error);
}

bool catalog_is_manifest(struct catalog *catalog, const char *path)
{
    catalog_lock(catalog);
    const struct site *site = map_get(&catalog->sites, path, path_folder_length(path));
    const struct candidate *candidate = site ? map_find(&site->by_name, path_name(path)) : NULL;
    bool manifest = candidate && candidate->reading && candidate->reading->findings.claims > 0;
    catalog_unlock(catalog);
    return manifest || (catalog->trusted && strcmp(catalog->trusted->subject.path, path) == 0);
}

static bool has_digests(struct reading *reading)
{
    const source_list *sources = store_sources(reading->store);
    bool found = false;

    for (size_t i = 0; i < sources->count && !found; i++)
        found = sources->items[i] != reading->source && source_shown(sources->items[i]) &&
                source_vouched_for(sources->items[i]);
    return found || (!reading->subject.trusted && source_shown(reading->source) &&
                     source_vouched_for(reading->source));
}

bool catalog_has_digests(struct catalog *catalog)
{
    bool found = catalog->implied_digests && !catalog->options.store.trusted_only;
    candidate_list all = {0};
    struct error unused;

    catalog_lock(catalog);
    all_candidates(catalog, &all, &unused);
    for (size_t i = 0; i < all.count && !found; i++)
        found = all.items[i]->reading && has_digests(all.items[i]->reading);
    candidates_free(&all);
    catalog_unlock(catalog);
    return found;
}

struct listing_totals catalog_totals(struct catalog *catalog)
{
    struct listing_totals totals =
        catalog->named ? (struct listing_totals){0} : volume_totals(catalog->volume);
    struct arena arena = {0};
    path_list paths = {0};
    struct found_file found;
    struct error unused;

    if (catalog->named)
        ledger_shown_paths(catalog->workshop.ledger, &arena, &paths, &unused);
    for (size_t i = 0; i < paths.count && volume_find_listed(catalog->volume, paths.items[i],
                                                             &arena, &found, &unused) == 0;
         i++) {
        totals.files++;
        totals.bytes += found.info.identity.size;
        totals.path_bytes += strlen(paths.items[i]);
    }
    free(paths.items);
    arena_free(&arena);
    return totals;
}
