/* The survey of everything, in which manifests have their say in what is a checkpoint and its name.
 */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "manifest/hub.h"
#include "source/listing.h"
#include "util/path.h"

enum {
    /* A record's members may have indexes, whose shards may have manifests beside them. */
    ROUNDS_MAX = 4
};

struct survey {
    struct catalog *catalog;
    candidate_list all;
    struct problems notes;
    struct error *error;
};

static const struct findings *findings_of(const struct candidate *candidate)
{
    static const struct findings none;

    return candidate->reading && candidate->reading->vouched ? &candidate->reading->findings
                                                             : &none;
}

#define note(job, kind, path, ...)                                                                 \
    do {                                                                                           \
        struct error text;                                                                         \
        error_set(&text, 0, __VA_ARGS__);                                                          \
        problems_add(&(job)->notes, (struct problem){path, text.text, kind});                      \
    } while (0)

static int refresh_list(struct survey *job)
{
    candidates_free(&job->all);
    return all_candidates(job->catalog, &job->all, job->error);
}

static int read_documents(struct survey *job)
{
    site_list sites = {0};
    int result = sites_copy(job->catalog, &sites, true, job->error);

    /* Which snapshot of a repository counts is settled before anything in one is read. */
    for (size_t i = 0; i < sites.count && result == 0; i++) {
        if (strcmp(path_name(sites.items[i]->path), HUB_REFERENCES) == 0)
            result = survey_eager(job->catalog, sites.items[i], job->error);
    }
    for (size_t i = 0; i < sites.count && result == 0; i++)
        result = survey_eager(job->catalog, sites.items[i], job->error);
    for (size_t i = 0; i < sites.count && result == 0; i++) {
        if (sites.items[i]->beside)
            result = survey_documents(job->catalog, sites.items[i], job->error);
    }
    sites_free(&sites);
    return result < 0 ? -1 : refresh_list(job);
}

/* The manifest with the first record of a kind. Any other is a problem. */
static struct reading *first_record(struct survey *job, bool dataset)
{
    struct reading *first = NULL;

    for (size_t i = 0; i < job->all.count; i++) {
        const struct findings *found = findings_of(job->all.items[i]);
        const struct source *record = dataset ? found->dataset.source : found->average.source;

        if (record && first)
            note(job, PROBLEM_NOTE, source_path(record), "is a second %s; %s/ is that of %.300s",
                 dataset ? "dataset manifest" : "averaging record", dataset ? "dataset" : "average",
                 first->subject.path);
        else if (record)
            first = job->all.items[i]->reading;
    }
    return first;
}

/* Finds the files that a record names. One that is missing may turn up anywhere, so it is redone.
 */
static int place_record(struct survey *job, struct reading *record, struct reading **placed,
                        int (*site)(struct catalog *, struct reading *, struct error *))
{
    struct catalog *catalog = job->catalog;
    struct reading *old = *placed, *fresh = NULL;
    int result = 0;

    if (old ? old->subject.named_by == record && reading_is_current(old) &&
                  (!old->incomplete || old->placed_at == catalog->changes)
            : !record)
        return 0;
    if (record &&
        !(fresh = reading_new(&catalog->workshop,
                              &(struct subject_file){.kind = READ_NOTHING, .named_by = record})))
        return fail_memory(job->error);
    if (fresh) {
        fresh->placed_at = catalog->changes;
        catalog_unlock(catalog);
        result = site(catalog, fresh, job->error) < 0 ? -1 : reading_read(fresh, old, job->error);
        catalog_lock(catalog);
    }
    retire_later(catalog, result < 0 ? fresh : old);
    *placed = result < 0 ? old : fresh;
    return result;
}

static int scan_folder_of(struct catalog *catalog, const char *path, struct arena *arena,
                          struct error *error)
{
    const char *folder = arena_text(arena, path, path_folder_length(path));

    if (!folder)
        return fail_memory(error);
    catalog_unlock(catalog);
    int result = volume_excludes(catalog->volume, folder)
                     ? 0
                     : volume_scan(catalog->volume, folder, false, error);
    catalog_lock(catalog);
    return result;
}

/* Where SOURCE is a file, and outside it, only what has been shown can be a checkpoint. */
static int offer_shown_files(struct survey *job)
{
    struct catalog *catalog = job->catalog;
    struct arena arena = {0};
    path_list paths = {0};
    int result = ledger_shown_paths(catalog->workshop.ledger, &arena, &paths, job->error);

    for (size_t i = 0; i < paths.count && result == 0; i++) {
        const char *path = paths.items[i];

        if ((!catalog->named && path[0] != '/') || strstr(path, "..") ||
            map_find(&catalog->taken, path))
            continue;
        if (format_role(path_name(path)) != ROLE_NONE || format_folder_marked_by(path_name(path)))
            result = scan_folder_of(catalog, path, &arena, job->error) < 0
                         ? -1
                         : note_file(catalog, path, job->error);
    }
    free(paths.items);
    arena_free(&arena);
    return result;
}

/* A listed checkpoint that cannot be read still has its folder, with its own files. */
static int mark_listed(struct survey *job)
{
    struct catalog *catalog = job->catalog;
    int result = 0;

    for (size_t i = 0; i < job->all.count; i++)
        job->all.items[i]->listed = false;
    for (size_t i = 0; i < job->all.count && result == 0; i++) {
        const struct findings *found = findings_of(job->all.items[i]);

        for (size_t j = 0; j < found->checkpoints.count && result == 0; j++) {
            struct source *file = found->checkpoints.items[j].file;
            struct candidate *candidate = NULL;

            if (source_shown(file) && (source_inside(file) || source_present(file)) &&
                !(candidate = force_candidate(catalog, source_path(file), false, job->error)))
                result = -1;
            if (candidate)
                candidate->listed = true;
        }
    }
    return result;
}

static struct candidate *candidate_at(const struct catalog *catalog, const char *path)
{
    const struct site *site = map_get(&catalog->sites, path, path_folder_length(path));

    return site ? map_find(&site->by_name, path_name(path)) : NULL;
}

static void check_counts(struct survey *job, const struct findings *found)
{
    for (size_t i = 0; i < found->checkpoints.count; i++) {
        const struct listed_checkpoint *listed = &found->checkpoints.items[i];
        const struct candidate *candidate = candidate_at(job->catalog, source_path(listed->file));

        if (candidate && has_tensors(candidate) && listed->has_count &&
            listed->tensor_count != candidate->reading->tensors_found)
            note(job, PROBLEM_NOTE, source_path(listed->file),
                 "holds %zu tensors, but tensor_count_verified in %.300s is %llu",
                 candidate->reading->tensors_found, source_path(listed->manifest),
                 (unsigned long long)listed->tensor_count);
    }
}

static void check_snapshot(struct survey *job, const struct reading *reference)
{
    size_t length = path_folder_length(reference->target);
    const struct site *site, *other = NULL;

    for (size_t at = 0; (site = map_next(&job->catalog->sites, &at));) {
        if (!site->beside || path_folder_length(site->path) != length ||
            strncmp(site->path, reference->target, length) != 0)
            continue;
        if (strcmp(site->path, reference->target) == 0)
            return;
        other = !other || site->newest > other->newest ? site : other;
    }
    if (other)
        note(job, PROBLEM_NOTE, reference->subject.path,
             "names a snapshot that has no weights; download them, or give %.400s as SOURCE",
             other->path);
}

static void check_results(struct survey *job)
{
    for (size_t i = 0; i < job->all.count; i++) {
        const struct reading *reading = job->all.items[i]->reading;

        check_counts(job, findings_of(job->all.items[i]));
        job->catalog->released |= findings_of(job->all.items[i])->release;
        if (reading && reading->subject.kind == READ_REPOSITORY && reading->target &&
            reading->vouched)
            check_snapshot(job, reading);
        if (reading && !reading->vouched &&
            (reading->findings.release || reading->findings.average.source))
            note(job, PROBLEM_NOTE, reading->subject.path,
                 "is not used, since the trusted manifest does not vouch for it");
    }
}

static void name_after_steps(struct survey *job)
{
    const struct reading *members = job->catalog->members;
    const struct average_record *record =
        members ? &members->subject.named_by->findings.average : NULL;

    for (size_t i = 0; record && i < record->count; i++) {
        const char *path = members->member_paths[i];
        struct candidate *member = member_at(&job->all, path);

        if (member && record->members[i].has_step) {
            member->has_step = true;
            member->step = record->members[i].step;
            member->step_is_folder = strcmp(shown_path(member), path) != 0;
        } else if (!member) {
            note(job, PROBLEM_NOTE, source_path(record->source), "the member %.400s %s",
                 record->members[i].path,
                 path && store_path_kind(members->store, path) != PATH_ABSENT
                     ? "is not one checkpoint that can be read"
                     : "is missing; put it in SOURCE, or give map=OLD:NEW");
        }
    }
}

static int name_all(struct survey *job)
{
    bool vouched_newcomer = false;

    for (size_t i = 0; i < job->all.count; i++)
        vouched_newcomer |= !job->all.items[i]->slot && has_tensors(job->all.items[i]) &&
                            tier_of(job->all.items[i]) != TIER_UNVOUCHED;
    for (size_t i = 0; i < job->all.count && vouched_newcomer; i++) {
        if (tier_of(job->all.items[i]) == TIER_UNVOUCHED)
            take_name_away(job->catalog, job->all.items[i]);
    }
    if (choose_conventional(job->catalog, &job->all, job->error) < 0)
        return -1;
    name_after_steps(job);
    return give_names(job->catalog, &job->all, NULL, job->error);
}

static int add_given(struct survey *job)
{
    struct catalog *catalog = job->catalog;

    if (catalog->round > 0)
        return 0;
    if (catalog->outer_record && add_hub_record(catalog, catalog->outer_record, job->error) < 0)
        return -1;
    if (!catalog->named)
        return 0;
    catalog->given = reading_new(
        &catalog->workshop, &(struct subject_file){.kind = READ_NOTHING, .path = catalog->named});
    struct source *source =
        catalog->given ? store_source(catalog->given->store, catalog->named) : NULL;
    if (!source)
        return fail_memory(job->error);
    source_show(source);

    if (store_publish(catalog->given->store, NULL, job->error) < 0)
        return -1;
    bool trusted = catalog->trusted && strcmp(catalog->trusted->subject.path, catalog->named) == 0;
    return trusted || force_candidate(catalog, catalog->named, true, job->error) ? 0 : -1;
}

/* A walk of a folder meets the records of a download. Without one, each shown file's is asked for.
 */
static int add_download_records(struct survey *job)
{
    struct catalog *catalog = job->catalog;
    struct arena arena = {0};
    path_list paths = {0};
    int result = catalog->named && volume_backend(catalog->volume)->local
                     ? ledger_shown_paths(catalog->workshop.ledger, &arena, &paths, job->error)
                     : 0;

    for (size_t i = 0; i < paths.count && result == 0; i++) {
        const char *record = hub_record_of(&arena, paths.items[i]);

        if (!record)
            result = fail_memory(job->error);
        else if (paths.items[i][0] != '/' && !strstr(record, ".."))
            result = scan_folder_of(catalog, record, &arena, job->error);
    }
    free(paths.items);
    arena_free(&arena);
    return result;
}

static int survey_round(struct survey *job)
{
    struct catalog *catalog = job->catalog;

    problems_free(&job->notes);
    if (read_documents(job) < 0 ||
        place_record(job, first_record(job, false), &catalog->members, find_members) < 0 ||
        (catalog->workshop.averaged = catalog->members, false) ||
        place_record(job, first_record(job, true), &catalog->dataset, place_dataset) < 0 ||
        offer_shown_files(job) < 0 || mark_listed(job) < 0 || add_download_records(job) < 0)
        return -1;
    return survey_below(catalog, NULL, TIER_UNVOUCHED, NULL, NULL, job->error) < 0
               ? -1
               : refresh_list(job);
}

static int survey(struct survey *job)
{
    struct catalog *catalog = job->catalog;
    uint64_t loads = catalog->loads + 1;

    if (add_given(job) < 0)
        return -1;
    for (int round = 0;
         round < ROUNDS_MAX && loads != catalog->loads && (round == 0 || catalog->irregular);
         round++) {
        loads = catalog->loads;
        catalog->round++;
        if (survey_round(job) < 0)
            return -1;
    }
    catalog->released = false;
    check_results(job);
    return name_all(job);
}

int survey_all(struct catalog *catalog, struct error *error)
{
    struct survey job = {.catalog = catalog, .error = error};

    while (catalog->busy)
        lock_wait(&catalog->lock, &catalog->loaded);
    uint64_t now = generation(catalog), rounds = catalog->round;
    if (catalog->surveyed == now)
        return 0;
    catalog->busy = true;
    int result = survey(&job);
    for (size_t i = 0; i < job.notes.list.count; i++) {
        const struct problem *problem = &job.notes.list.items[i];

        if (problems_add(&catalog->notes, *problem))
            log_line(catalog->log, "%s%s%s", problem->path, *problem->path ? ": " : "",
                     problem->message);
    }
    problems_free(&catalog->notes);
    catalog->notes = job.notes;
    catalog->surveyed = result == 0 ? now + (catalog->round - rounds) : 0;
    catalog->busy = false;
    pthread_cond_broadcast(&catalog->loaded);
    candidates_free(&job.all);
    return result;
}

int survey_top(struct catalog *catalog, struct error *error)
{
    if (!catalog->irregular && survey_documents(catalog, map_find(&catalog->sites, ""), error) < 0)
        return -1;
    return catalog->irregular ? survey_all(catalog, error) : 0;
}
