/* Release manifests, records, pointers and the stores of Hugging Face and Ollama, as rows. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "manifest/hub.h"
#include "util/path.h"

const struct override *override_at(const struct catalog *catalog, const char *path)
{
    static const struct override nothing;
    const struct override *found = map_find(&catalog->overrides->by_path, path);

    lock_assert_held(&catalog->lock);
    return found ? found : &nothing;
}

/* Of a repository in Hugging Face's cache that has a main snapshot, only that one is. */
bool is_offered(const struct catalog *catalog, const char *path)
{
    const struct override *said = override_at(catalog, path), *repository = NULL;
    const char *named = catalog->context.named;
    size_t length;

    if (said->shown || named || *path == '/')
        return said->shown || (named && strcmp(path, named) == 0);
    if (hub_repository_of(volume_root(catalog->context.volume), path, &length))
        repository = map_get(&catalog->overrides->by_path, path, length);
    return !repository || !repository->snapshot || path_within(path, repository->snapshot) ||
           hub_wants(volume_root(catalog->context.volume), path) != HUB_NOTHING;
}

void overrides_free(struct overrides *overrides)
{
    if (!overrides)
        return;
    readings_free(&overrides->readings);
    map_free(&overrides->by_path);
    free(overrides->step_folders.items);
    arena_free(&overrides->arena);
    free(overrides);
}

struct building {
    struct overrides *overrides;
    struct override spare; /* takes what is said once memory has run out */
    bool failed;
};

static struct override *row_for(struct building *job, const char *path, size_t length)
{
    struct overrides *overrides = job->overrides;
    struct override *row = map_get(&overrides->by_path, path, length);

    if (row || ((row = arena_alloc(&overrides->arena, sizeof *row)) &&
                (row->path = arena_text(&overrides->arena, path, length)) &&
                map_add(&overrides->by_path, row->path, row)))
        return row;
    job->failed = true;
    return &job->spare;
}

static void add_listed(struct building *job, struct reading *manifest)
{
    const struct findings *found = &manifest->findings;

    job->overrides->no_main |= found->release;
    for (size_t i = 0; i < found->checkpoints.count; i++) {
        struct source *file = found->checkpoints.items[i].file;

        if (source_shown(file) && (source_inside(file) || source_present(file))) {
            struct override *row = row_for(job, source_path(file), strlen(source_path(file)));

            row->listed = &found->checkpoints.items[i];
            row->shown = true;
        }
    }
    for (size_t i = 0; i < found->aliases.count; i++) {
        const struct alias *alias = &found->aliases.items[i];
        enum file_role role = format_role(path_name(alias->path));

        if (role == ROLE_INDEX || role == ROLE_WEIGHTS) {
            struct override *row = row_for(job, alias->path, strlen(alias->path));

            row->blob = source_path(alias->file);
            row->named_by = manifest;
            row->shown = true;
        }
    }
}

static void add_steps(struct building *job, const struct reading *members)
{
    const struct average_record *record = &members->subject.named_by->findings.average;
    path_list *folders = &job->overrides->step_folders;

    job->overrides->no_main = true;
    for (size_t i = 0; i < record->count; i++) {
        const char *path = members->member_paths[i];

        if (!path || !record->members[i].has_step)
            continue;
        row_for(job, path, strlen(path))->step = (struct step){true, record->members[i].step};
        if (store_path_kind(members->store, path) != PATH_FOLDER)
            path = folder_of(&job->overrides->arena, path);
        job->failed |= !path || !VEC_PUSH(folders, path);
    }
    paths_sort(folders);
}

static const struct source *record_of(const struct reading *reading, enum reading_kind kind)
{
    return kind == READ_DATASET ? reading->findings.dataset.source
                                : reading->findings.average.source;
}

/* Only the first averaging record counts, and the first dataset manifest. */
static struct reading *first_record(const reading_list *readings, enum reading_kind kind)
{
    for (size_t i = 0; i < readings->count; i++) {
        if (record_of(readings->items[i], kind))
            return readings->items[i];
    }
    return NULL;
}

static int build(struct catalog *catalog, struct overrides *overrides, struct error *error)
{
    struct building job = {.overrides = overrides};
    size_t length;

    for (size_t i = 0; i < overrides->readings.count; i++) {
        struct reading *reading = overrides->readings.items[i];

        add_listed(&job, reading);
        if (reading->subject.kind == READ_MEMBERS)
            add_steps(&job, reading);
        else if (reading->subject.kind == READ_POINTER && !overrides->pointer)
            overrides->pointer = reading->target;
        else if (reading->subject.kind == READ_SNAPSHOT &&
                 hub_repository_of(store_root(reading->store), reading->subject.path, &length))
            row_for(&job, reading->subject.path, length)->snapshot = reading->target;
        for (size_t j = 0; j < reading->shown.count; j++) {
            row_for(&job, reading->shown.items[j], strlen(reading->shown.items[j]))->shown = true;
            if (scan_folder_of(&catalog->context, reading->shown.items[j], error) < 0)
                return -1;
        }
    }
    return job.failed ? fail_memory(error) : 0;
}

static int place_record(struct catalog *catalog, enum reading_kind kind, uint64_t now,
                        reading_list *readings, struct error *error)
{
    struct subject subject = {.kind = kind, .named_by = first_record(readings, kind)};
    struct reading *placed;
    int result = cell_update(catalog, kind == READ_DATASET ? &catalog->dataset : &catalog->members,
                             subject.named_by ? &subject : NULL, now, &placed, error);

    result = result < 0 ? -1 : readings_add(readings, placed, error);
    reading_release(placed);
    return result;
}

static int gather(struct catalog *catalog, uint64_t now, reading_list *readings,
                  struct error *error)
{
    const struct file *file;
    struct plan *top;
    int result = load_plan(&(struct query){catalog, error, false}, "", &top);

    plan_release(top);
    catalog_lock(catalog);
    LIST_FOREACH(file, &catalog->global_files, among_global)
    {
        if (result == 0 && file->document.reading && file->document.reading->overrides)
            result = readings_add(readings, file->document.reading, error);
    }
    catalog_unlock(catalog);
    if (result < 0 || readings_add(readings, catalog->trusted, error) < 0)
        return -1;
    readings_sort(readings);
    return place_record(catalog, READ_MEMBERS, now, readings, error) < 0
               ? -1
               : place_record(catalog, READ_DATASET, now, readings, error);
}

static bool is_made_from(const struct overrides *overrides, const reading_list *readings)
{
    bool same = overrides->readings.count == readings->count;

    for (size_t i = 0; same && i < readings->count; i++)
        same = overrides->readings.items[i] == readings->items[i];
    return same;
}

static int update_files(struct catalog *catalog, const struct overrides *overrides,
                        struct error *error)
{
    const struct override *row;
    int result = 0;

    for (size_t at = 0; result == 0 && (row = map_next(&overrides->by_path, &at));)
        result = row->shown ? file_update(catalog, row->path, error) : 0;
    return result;
}

static int swap(struct catalog *catalog, struct overrides **fresh, struct error *error)
{
    struct overrides *old = catalog->overrides;

    catalog->overrides = *fresh;
    catalog->changes++;
    *fresh = old;
    return update_files(catalog, catalog->overrides, error) < 0 ? -1
                                                                : update_files(catalog, old, error);
}

int overrides_refresh(struct catalog *catalog, struct error *error)
{
    uint64_t now = generation(catalog);

    if (catalog->overridden >= now)
        return 0;
    struct overrides *fresh = calloc(1, sizeof *fresh);
    int result = fresh ? gather(catalog, now, &fresh->readings, error) : fail_memory(error);
    catalog_lock(catalog);
    if (result == 0 && !is_made_from(catalog->overrides, &fresh->readings)) {
        catalog_unlock(catalog);
        result = build(catalog, fresh, error);
        catalog_lock(catalog);
        if (result == 0 && catalog->overridden < now)
            result = swap(catalog, &fresh, error);
    }
    if (result == 0 && catalog->overridden < now)
        catalog->overridden = now;
    catalog_unlock(catalog);
    overrides_free(fresh);
    return result;
}

/* A repository's main snapshot may have been downloaded without its weights. */
static const struct folder *better_snapshot(const struct catalog *catalog, const char *snapshot)
{
    const struct folder *own = map_find(&catalog->folders, snapshot), *other, *newest = NULL;
    const struct folder *all = map_get(&catalog->folders, snapshot, path_folder_length(snapshot));

    if (!all || (own && own->near_weights))
        return NULL;
    for (other = LIST_FIRST(&all->children); other; other = LIST_NEXT(other, among_siblings)) {
        if (other->near_weights && (!newest || other->modified > newest->modified))
            newest = other;
    }
    return newest;
}

/* False if nothing is wrong with it. */
static bool find_fault(const struct catalog *catalog, const struct reading *reading,
                       struct error *text)
{
    enum reading_kind kind = reading->findings.dataset.source ? READ_DATASET : READ_MEMBERS;
    const struct reading *first =
        record_of(reading, kind) ? first_record(&catalog->overrides->readings, kind) : reading;
    const struct folder *better =
        reading->subject.kind == READ_SNAPSHOT ? better_snapshot(catalog, reading->target) : NULL;
    bool lost = reading->subject.kind == READ_POINTER && *reading->target &&
                !catalog->overrides->no_main && catalog->main.generation > 0 &&
                catalog->main.name.length == 0 && !catalog->options.main_name;

    if (lost)
        error_set(text, 0, STEP_IS_LOST, reading->target);
    else if (first != reading)
        error_set(text, 0, "is a second %s of %.300s",
                  kind == READ_DATASET ? "dataset manifest; dataset/ is that"
                                       : "averaging record; average/ is that",
                  first->subject.path);
    else if (better)
        error_set(text, 0,
                  "names a snapshot that has no weights; download them, or give %.400s as SOURCE",
                  better->path);
    return lost || first != reading || better;
}

void overrides_give_problems(struct catalog *catalog, struct problems *problems)
{
    struct error text;

    catalog_lock(catalog);
    for (size_t i = 0; i < catalog->overrides->readings.count; i++) {
        const struct reading *reading = catalog->overrides->readings.items[i];

        if (!find_fault(catalog, reading, &text))
            continue;
        if (problems)
            problems_add(problems,
                         (struct problem){reading->subject.path, text.text, PROBLEM_NOTE});
        else
            log_line(catalog->log, "%s: %s", reading->subject.path, text.text);
    }
    catalog_unlock(catalog);
}
