/* The catalog's life. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "source/listing.h"
#include "source/remote/remote.h"
#include "util/checked.h"
#include "util/deadline.h"
#include "util/path.h"
#include "util/text.h"
#include "verify/check.h"
#include "verify/signature/signature.h"

#define STOP_SECONDS 1.0

enum {
    /* With no more weight files than this, all are read at once, and their faults said on the spot.
     */
    EAGER_FILES_MAX = 32,
    REMARKS_MAX = 5,
};

void catalog_lock(struct catalog *catalog)
{
    lock_acquire(&catalog->lock);
}

void catalog_unlock(struct catalog *catalog)
{
    struct reading *retired = catalog->retired;

    catalog->retired = NULL;
    lock_release(&catalog->lock);
    for (struct reading *next; retired; retired = next) {
        next = retired->next_retired;
        reading_retire(retired);
    }
}

void retire_later(struct catalog *catalog, struct reading *reading)
{
    if (!reading)
        return;
    reading->retired = true;
    reading->next_retired = catalog->retired;
    catalog->retired = reading;
    catalog->losses++;
}

uint64_t generation(const struct catalog *catalog)
{
    return 1 + catalog->changes + catalog->round + ledger_changes(catalog->workshop.ledger);
}

static int gather_rights(struct catalog *catalog, struct error *error)
{
    for (size_t i = 0; i <= catalog->sides.count; i++) {
        const path_list *paths =
            i == 0 ? volume_rights(catalog->volume) : &catalog->sides.items[i - 1]->rights;

        for (size_t j = 0; j < paths->count; j++) {
            if (!VEC_PUSH(&catalog->rights, paths->items[j]))
                return fail_memory(error);
        }
    }
    return 0;
}

const path_list *catalog_rights(const struct catalog *catalog)
{
    return &catalog->rights;
}

void catalog_cancel(struct catalog *catalog)
{
    ledger_cancel(catalog->workshop.ledger);
    for (size_t i = 0; i < catalog->sides.count; i++)
        catalog_cancel(catalog->sides.items[i]);
}

/* The main checkpoint is what the user has asked for, so like= must fit it. */
static int check_fit(struct catalog *catalog, struct error *error)
{
    struct reading *main = NULL;
    int result = catalog->like ? catalog_standing(catalog, STANDING_MAIN, &main, error) : 0;
    struct body *body = main ? body_open(main, error) : NULL;

    for (size_t i = 0; body && i < EDITION_KINDS && result == 0; i++) {
        if (body->editions[i].checkpoint.misfit)
            result = fail(error, "%s", body->editions[i].checkpoint.misfit);
    }
    body_release(body);
    reading_release(main);
    return main && !body ? -1 : result;
}

struct catalog *catalog_new(const char *source, const struct tree_options *options,
                            const struct presenter *presenter, struct log *log, struct error *error)
{
    struct catalog *catalog = malloc(sizeof *catalog);

    if (!catalog) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    *catalog = (struct catalog){
        .options = *options,
        .workshop = {.options = &catalog->options,
                     .presenter = presenter ? *presenter : (struct presenter){0},
                     .catalog = catalog,
                     .lock = LOCK_INIT(LOCK_BODIES),
                     .parsed = PTHREAD_COND_INITIALIZER},
        .log = log,
        .cache_folder = -1,
        .lock = LOCK_INIT(LOCK_CATALOG),
        .loaded = PTHREAD_COND_INITIALIZER,
    };
    if (options->manifest || options->pin.kind != DIGEST_NONE || options->key || options->ca) {
        catalog->options.store.trusted_only = true;
        catalog->options.store.verify = VERIFY_REQUIRE;
    }
    if (open_source(catalog, source, error) == 0 && sides_open(catalog, error) == 0 &&
        gather_rights(catalog, error) == 0)
        return catalog;
    catalog_free(catalog);
    return NULL;
}

static bool stop_at_first(void *context, struct candidate *candidate)
{
    (void)context;
    return has_tensors(candidate);
}

/* What the files of a SOURCE with no checkpoint turned out to be. */
struct absence {
    bool claimed; /* one makes a claim */
    bool unread;  /* one could not be read */
};

/* Why a sound file gave no tensor is noise beside a checkpoint, and the answer where there is none.
 */
static int explain_absence(struct catalog *catalog, struct absence *absence, struct error *error)
{
    candidate_list all = {0};
    int result = survey_all(catalog, error) < 0 ? -1 : all_candidates(catalog, &all, error);

    for (size_t i = 0, said = 0; i < all.count; i++) {
        const struct reading *reading = all.items[i]->reading;

        absence->claimed |= reading && reading->findings.claims > 0;
        absence->unread |= reading && store_was_unlucky(reading->store);
        if (reading && reading->remark && said++ < REMARKS_MAX)
            store_problem(reading->store, PROBLEM_NOTE, reading->subject.path, "%s",
                          reading->remark);
    }
    candidates_free(&all);
    return result;
}

static int check_usable(struct catalog *catalog, struct error *error)
{
    int found = survey_below(catalog, NULL, TIER_UNVOUCHED, stop_at_first, NULL, error);
    struct absence absence = {.claimed = catalog->trusted && catalog->trusted->findings.claims > 0};

    if (found != 0)
        return found < 0 ? -1 : 0;
    if (explain_absence(catalog, &absence, error) < 0)
        return -1;
    if (absence.claimed || catalog->members || catalog->dataset || catalog->options.allow_empty)
        return 0;
    /* A gated repository lists its files and their digests, and then refuses each one. */
    if (absence.unread && remote_is_url(catalog->source))
        return fail(error, "%s: no checkpoint could be read", catalog->source);
    if (catalog->implied_digests)
        return 0;
    return fail(error, "%s: holds no checkpoint, manifest or claim that can be used",
                catalog->source);
}

static int read_eager_sites(struct catalog *catalog, struct error *error)
{
    site_list sites = {0};
    int result = sites_copy(catalog, &sites, false, error);

    for (size_t i = 0; i < sites.count && result == 0; i++)
        result = survey_eager(catalog, sites.items[i], error);
    sites_free(&sites);
    return result;
}

int catalog_load(struct catalog *catalog, struct error *error)
{
    const struct tree_options *options = &catalog->options;

    if (sides_load(catalog, error) < 0 || sites_start(catalog, error) < 0 ||
        trust_choose(catalog, error) < 0)
        return -1;
    catalog_lock(catalog);
    catalog->irregular |= catalog->named || options->store.trusted_only ||
                          options->derive.average_count > 0 || options->derive.lora_count > 0;
    /* A tree that is to stay as it was cannot be read later, when its files may have gone. */
    bool all = !options->lazy || (options->live && options->rescan <= 0) || catalog->irregular ||
               catalog->weight_files <= EAGER_FILES_MAX;
    all &= catalog->workshop.presenter.lay_out || catalog->irregular;
    int result = all ? survey_all(catalog, error) : read_eager_sites(catalog, error);
    if (result == 0 && (choose_main(catalog, error) < 0 || check_usable(catalog, error) < 0 ||
                        derive_all(catalog, true, error) < 0))
        result = -1;
    catalog->batch = 1;
    catalog_unlock(catalog);
    return result < 0 ? -1 : check_fit(catalog, error);
}

void catalog_tidy(struct catalog *catalog)
{
    struct error error;

    catalog_lock(catalog);
    site_list pending = catalog->pending;
    catalog->pending = (site_list){0};
    catalog->batch++;
    catalog->changes += catalog->waiting;
    catalog->waiting = false;
    for (size_t i = 0; i < pending.count; i++) {
        pending.items[i]->pending = false;
        if (survey_eager(catalog, pending.items[i], &error) < 0)
            log_line(catalog->log, "%s", error.text);
    }
    sites_free(&pending);
    catalog_unlock(catalog);
}

bool catalog_stop(struct catalog *catalog)
{
    if (!catalog || !catalog->surveyor_started)
        return true;
    catalog->surveyor_started = !thread_join_within(catalog->surveyor, STOP_SECONDS);
    return !catalog->surveyor_started;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    catalog_lock(catalog);
    struct reading *readings[] = {catalog->merged, catalog->average, catalog->dataset,
                                  catalog->members, catalog->given};
    for (size_t i = 0; i < COUNT_OF(readings); i++)
        retire_later(catalog, readings[i]);
    for (size_t i = 0; i < catalog->adapters.count; i++)
        candidate_remove(catalog, catalog->adapters.items[i]);
    candidate_release(catalog->main);
    if (catalog->trusted_candidate)
        candidate_remove(catalog, catalog->trusted_candidate);
    sites_close(catalog);
    catalog_unlock(catalog);

    bodies_release_spared(&catalog->workshop);
    body_release(catalog->workshop.like);
    for (size_t i = 0; i < catalog->sides.count; i++)
        catalog_free(catalog->sides.items[i]);
    free(catalog->sides.items);
    free(catalog->rights.items);
    ledger_free(catalog->workshop.ledger);
    volume_free(catalog->volume);
    signature_keys_free(catalog->workshop.keys);
    free(catalog->adapters.items);
    map_free(&catalog->taken);
    map_free(&catalog->slots);
    map_free(&catalog->conventional);
    problems_free(&catalog->notes);
    buf_free(&catalog->latest);
    arena_free(&catalog->arena);
    free(catalog);
}

struct volume *catalog_volume(const struct catalog *catalog)
{
    return catalog->volume;
}

struct ledger *catalog_ledger(const struct catalog *catalog)
{
    return catalog->workshop.ledger;
}

int catalog_cache_folder(const struct catalog *catalog)
{
    return catalog->cache_folder;
}

bool catalog_is_whole(const struct catalog *catalog)
{
    return !catalog->named;
}

const char *catalog_trusted_path(const struct catalog *catalog)
{
    return catalog->trusted ? catalog->trusted->subject.path : NULL;
}

const char *catalog_signer(const struct catalog *catalog)
{
    return catalog->trusted ? catalog->trusted->findings.signer : NULL;
}

uint64_t catalog_losses(const struct catalog *catalog)
{
    return catalog->losses;
}
