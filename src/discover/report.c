/* Every file and every problem, for status.json and for verify. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "util/path.h"
#include "verify/check.h"

/* If no header has been read for this long, status.json goes on without the rest. */
#define PATIENCE_SECONDS 2.0

static int survey_folder(const struct query *query, const char *folder)
{
    struct plan *plan;
    int result = load_plan(query, folder, &plan) < 0 ? -1 : load_entries(query, plan, true);

    plan_release(plan);
    return result;
}

int survey(struct catalog *catalog, struct error *error)
{
    struct reading *average = NULL, *merged = NULL, *main = NULL;
    const struct folder *folder;
    struct arena arena = {0};
    path_list folders = {0};

    if (load_global_documents(catalog, error) < 0 || overrides_refresh(catalog, error) < 0)
        return -1;
    uint64_t now = generation(catalog);
    int result = 0;
    catalog_lock(catalog);
    for (size_t at = 0; result == 0 && (folder = map_next(&catalog->folders, &at));)
        result = paths_add(&folders, &arena, folder->path, error);
    catalog_unlock(catalog);
    paths_sort(&folders);
    for (size_t i = 0; i < folders.count && result == 0; i++)
        result = survey_folder(&(struct query){catalog, error, false}, folders.items[i]);
    if (result < 0 ||
        (catalog->options.live && catalog_root_part(catalog, ROOT_MAIN, &main, error) < 0) ||
        load_average(catalog, &average, error) < 0 || load_merged(catalog, &merged, error) < 0)
        result = -1;
    if (catalog->surveyed == 0)
        overrides_give_problems(catalog, NULL);
    catalog->surveyed = result == 0 ? now : 0;
    reading_release(main);
    reading_release(average);
    reading_release(merged);
    free(folders.items);
    arena_free(&arena);
    return result;
}

static void *run_surveyor(void *argument)
{
    struct catalog *catalog = argument;
    struct error error;

    if (survey(catalog, &error) < 0)
        log_line(catalog->log, "%s", error.text);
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

/* On a mount the survey has a thread of its own, which may be left hanging. */
static int survey_patiently(struct catalog *catalog, bool *finished, struct error *error)
{
    uint64_t now = generation(catalog);
    bool started = false;

    catalog_lock(catalog);
    bool needed = (*finished = await_surveyor(catalog)) && catalog->surveyed < now;
    if (needed && catalog->options.live) {
        if (catalog->surveyor_started)
            pthread_join(catalog->surveyor, NULL);
        catalog->progress_at = monotonic_seconds();
        started = catalog->surveyor_running = catalog->surveyor_started =
            thread_start(&catalog->surveyor, run_surveyor, catalog);
        *finished = await_surveyor(catalog);
    }
    catalog_unlock(catalog);
    return needed && !started ? survey(catalog, error) : 0;
}

int loaded_readings(struct catalog *catalog, reading_list *list, struct error *error)
{
    const struct cell *cells[] = {&catalog->members, &catalog->dataset, &catalog->average,
                                  &catalog->merged};
    const struct folder *folder;
    const struct file *file;
    int result = readings_add(list, catalog->trusted, error);

    catalog_lock(catalog);
    for (size_t at = 0; (folder = map_next(&catalog->folders, &at));) {
        for (size_t inner = 0; (file = map_next(&folder->files, &inner));) {
            result |= readings_add(list, file->document.reading, error);
            result |= readings_add(list, file->checkpoint.reading, error);
        }
    }
    for (size_t i = 0; i < catalog->options.derive.lora_count; i++)
        result |= readings_add(list, catalog->adapters[i].cell.reading, error);
    readings_sort(list);
    for (size_t i = 0; i < COUNT_OF(cells); i++)
        result |= readings_add(list, cells[i]->reading, error);
    catalog_unlock(catalog);
    return result;
}

static int gather_problems(struct catalog *catalog, struct problems *problems, struct error *error)
{
    reading_list all = {0};
    int result = loaded_readings(catalog, &all, error);

    volume_problems(catalog->context.volume, problems);
    for (size_t i = 0; i < all.count; i++)
        store_give_problems(all.items[i]->store, problems);
    readings_free(&all);
    overrides_give_problems(catalog, problems);
    return result;
}

int catalog_report(struct catalog *catalog, struct arena *arena, path_list *paths,
                   struct problems *problems, struct error *error)
{
    static const struct problem slow = {
        "", "a part of SOURCE is slow to answer, so this report lacks some checkpoints",
        PROBLEM_UNSEEN};
    bool finished;

    if (survey_patiently(catalog, &finished, error) < 0 ||
        gather_problems(catalog, problems, error) < 0 ||
        (!catalog->context.named &&
         add_listed_paths(&catalog->context, false, arena, paths, error) < 0) ||
        ledger_shown_paths(catalog->context.ledger, arena, paths, error) < 0)
        return -1;
    if (!finished)
        problems_add(problems, slow);
    paths_sort(paths);
    return 0;
}

bool catalog_is_manifest(struct catalog *catalog, const char *path)
{
    catalog_lock(catalog);
    const struct folder *folder = map_get(&catalog->folders, path, path_folder_length(path));
    const struct file *file = folder ? map_find(&folder->files, path_name(path)) : NULL;
    bool manifest = file && file->document.reading && file->document.reading->findings.claims > 0;
    catalog_unlock(catalog);
    return manifest || (catalog->trusted && strcmp(catalog->facts.trusted_path, path) == 0);
}

static bool has_digests(const struct reading *reading)
{
    const source_list *sources = store_sources(reading->store);
    bool found = false;

    for (size_t i = 0; i < sources->count && !found; i++)
        found = (sources->items[i] != reading->source || !reading->subject.trusted) &&
                source_shown(sources->items[i]) && source_vouched_for(sources->items[i]);
    return found;
}

bool catalog_has_digests(struct catalog *catalog)
{
    bool found = catalog->implied_digests && !catalog->options.store.trusted_only;
    reading_list all = {0};
    struct error unused;

    loaded_readings(catalog, &all, &unused);
    for (size_t i = 0; i < all.count && !found; i++)
        found = has_digests(all.items[i]);
    readings_free(&all);
    return found;
}

struct listing_totals catalog_totals(struct catalog *catalog)
{
    const struct parse_context *context = &catalog->context;
    struct listing_totals totals = {0};
    struct arena arena = {0};
    path_list paths = {0};
    struct found_file found;
    struct error unused;

    if (!context->named)
        return volume_totals(context->volume);
    ledger_shown_paths(context->ledger, &arena, &paths, &unused);
    for (size_t i = 0; i < paths.count && volume_find_listed(context->volume, paths.items[i],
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
