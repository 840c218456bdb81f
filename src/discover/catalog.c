/* The catalog's life. */
#include <stdlib.h>
#include <string.h>

#include "discover/internal.h"
#include "manifest/hub.h"
#include "util/checked.h"
#include "util/deadline.h"
#include "verify/signature/signature.h"

#define STOP_SECONDS 1.0

enum {
    /* With no more weight files than this, all are read at once and their faults said. */
    EAGER_FILES_MAX = 32,
    REMARKS_MAX = 5,
};

struct catalog *catalog_new(const char *source, const struct tree_options *options,
                            const struct presenter *presenter, struct log *log, struct error *error)
{
    struct catalog *catalog = malloc(sizeof *catalog);

    if (!catalog)
        return fail_memory_null(error);
    *catalog = (struct catalog){
        .options = *options,
        .context = {.options = &catalog->options,
                    .presenter = *presenter,
                    .bodies = {.lock = LOCK_INIT(LOCK_BODIES), .parsed = PTHREAD_COND_INITIALIZER}},
        .log = log,
        .lock = LOCK_INIT(LOCK_CATALOG),
        .loaded = PTHREAD_COND_INITIALIZER,
        .overrides = calloc(1, sizeof(struct overrides)),
    };
    TAILQ_INIT(&catalog->context.bodies.idle);
    if (options->manifest || options->pin.kind != DIGEST_NONE || options->key || options->ca) {
        catalog->options.store.trusted_only = true;
        catalog->options.store.verify = VERIFY_REQUIRE;
    }
    catalog->adapters =
        arena_array(&catalog->arena, options->derive.lora_count, sizeof *catalog->adapters);
    if (!catalog->overrides || !catalog->adapters)
        error_set(error, ENOMEM, "out of memory");
    else if (open_source(catalog, source, error) == 0 && sides_open(catalog, error) == 0)
        return catalog;
    catalog_free(catalog);
    return NULL;
}

static int show_given(struct catalog *catalog, struct error *error)
{
    catalog->given = store_new(catalog->context.ledger, STORE_FOLLOWED);
    struct source *source =
        catalog->given ? store_source(catalog->given, catalog->context.named) : NULL;

    if (!source)
        return fail_memory(error);
    source_show(source);
    return store_publish(catalog->given, NULL, error);
}

/* A walk of a folder meets the records of a download. For a file, each one's is asked for. */
static int add_download_records(struct catalog *catalog, struct error *error)
{
    struct arena arena = {0};
    path_list paths = {0};
    int result = volume_backend(catalog->context.volume)->local
                     ? ledger_shown_paths(catalog->context.ledger, &arena, &paths, error)
                     : 0;

    for (size_t i = 0; i < paths.count && result == 0; i++) {
        const char *record = hub_record_of(&arena, paths.items[i]);

        if (!record)
            result = fail_memory(error);
        else if (paths.items[i][0] != '/' && !strstr(record, ".."))
            result = scan_folder_of(&catalog->context, record, error);
    }
    free(paths.items);
    arena_free(&arena);
    return result < 0 ? -1 : load_global_documents(catalog, error);
}

/* A tree that is to stay as it was cannot be read later, when its files may have gone. */
static bool is_read_at_once(const struct catalog *catalog)
{
    const struct tree_options *options = &catalog->options;

    return !options->lazy || (options->live && options->rescan <= 0) ||
           (catalog->weight_files <= EAGER_FILES_MAX && !options->main_name &&
            catalog->context.presenter.lay_out);
}

static int read_source(struct catalog *catalog, struct error *error)
{
    if (catalog->context.named)
        return show_given(catalog, error) < 0 || survey(catalog, error) < 0
                   ? -1
                   : add_download_records(catalog, error);
    return (is_read_at_once(catalog) ? survey : load_global_documents)(catalog, error);
}

/* Why a sound file gave no tensor is noise beside a checkpoint, and the answer without one. */
static int check_usable(struct catalog *catalog, struct error *error)
{
    int found = catalog_has_checkpoints(catalog, error);
    bool usable = catalog->options.allow_empty, unread = false;
    reading_list all = {0};

    if (found != 0 || survey(catalog, error) < 0)
        return found > 0 ? 0 : -1;
    int result = loaded_readings(catalog, &all, error);
    for (size_t i = 0, said = 0; i < all.count; i++) {
        const struct reading *reading = all.items[i];
        enum reading_kind kind = reading->subject.kind;

        usable |= reading->findings.claims > 0 || kind == READ_MEMBERS || kind == READ_DATASET;
        unread |= store_had_io_error(reading->store);
        if (reading->remark && said++ < REMARKS_MAX)
            store_problem(reading->store, PROBLEM_NOTE, reading->subject.path, "%s",
                          reading->remark);
    }
    readings_free(&all);
    if (result < 0 || usable || (catalog->implied_digests && !unread))
        return result;
    return fail(error, "%s: %s%s", catalog->source,
                unread ? "no checkpoint could be read"
                       : "holds no checkpoint, manifest or claim that can be used",
                catalog->options.live && !catalog->context.named && !unread
                    ? "; to wait for one, mount with -o allow_empty"
                    : "");
}

static int load_main(struct catalog *catalog, struct reading **reading, struct error *error)
{
    return catalog_root_part(catalog, ROOT_MAIN, reading, error);
}

/* With "patient", an input that has yet to arrive is no failure. */
static int check_part(struct catalog *catalog,
                      int (*load)(struct catalog *, struct reading **, struct error *),
                      bool patient, struct error *error)
{
    struct reading *reading = NULL;
    int result = load(catalog, &reading, error);

    if (reading && reading->failure && !(patient && reading->failure_code == ENOENT))
        result = fail_code(error, reading->failure_code, "%s", reading->failure);
    reading_release(reading);
    return result;
}

int catalog_load(struct catalog *catalog, struct error *error)
{
    const struct tree_options *options = &catalog->options;
    bool follows = options->allow_empty || (options->live && options->rescan > 0);

    if (sides_load(catalog, error) < 0 || folders_start(catalog, error) < 0 ||
        trust_choose(catalog, error) < 0 || read_source(catalog, error) < 0)
        return -1;
    if (((options->main_name || catalog->like) &&
         check_part(catalog, load_main, false, error) < 0) ||
        check_usable(catalog, error) < 0 ||
        (options->derive.average_count > 0 &&
         check_part(catalog, load_average, follows, error) < 0) ||
        check_part(catalog, load_merged,
                   options->allow_empty || options->main_name ||
                       (follows && options->derive.average_count > 0),
                   error) < 0)
        return -1;
    catalog->batch = 1;
    return 0;
}

int catalog_root_part(struct catalog *catalog, enum root_part part, struct reading **reading,
                      struct error *error)
{
    struct buf name = {0};
    int result;

    *reading = NULL;
    if (part == ROOT_MAIN) {
        if ((result = catalog_main(catalog, &name, error)) == 0 && name.length > 0)
            result = catalog_find(catalog, name.data, reading, error);
        buf_free(&name);
    } else if (part == ROOT_DATASET) {
        if ((result = overrides_refresh(catalog, error)) == 0)
            cell_peek(catalog, &catalog->dataset, 0, reading);
    } else if ((result = (part == ROOT_AVERAGE ? load_average : load_merged)(catalog, reading,
                                                                             error)) == 0 &&
               *reading && (*reading)->tensors_kept == 0) {
        reading_release(*reading);
        *reading = NULL;
    }
    return result;
}

void catalog_tidy(struct catalog *catalog)
{
    struct error error;

    catalog_lock(catalog);
    catalog->batch++;
    catalog->changes += catalog->waiting;
    catalog->waiting = false;
    catalog_unlock(catalog);
    if (load_global_documents(catalog, &error) < 0)
        log_line(catalog->log, "%s", error.text);
}

void catalog_cancel(struct catalog *catalog)
{
    ledger_cancel(catalog->context.ledger);
    for (size_t i = 0; i < catalog->sides.count; i++)
        catalog_cancel(catalog->sides.items[i]);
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
    struct cell *cells[] = {&catalog->merged, &catalog->average, &catalog->dataset,
                            &catalog->members};
    catalog_lock(catalog);
    for (size_t i = 0; i < COUNT_OF(cells); i++)
        cell_clear(catalog, cells[i]);
    for (size_t i = 0; catalog->adapters && i < catalog->options.derive.lora_count; i++)
        cell_clear(catalog, &catalog->adapters[i].cell);
    folders_close(catalog);
    catalog_unlock(catalog);

    overrides_free(catalog->overrides);
    reading_retire(catalog->trusted);
    store_free(catalog->given);
    bodies_release_spared(&catalog->context.bodies);
    body_release(catalog->context.like);
    for (size_t i = 0; i < catalog->sides.count; i++)
        catalog_free(catalog->sides.items[i]);
    ledger_free(catalog->context.ledger);
    volume_free(catalog->context.volume);
    signature_keys_free(catalog->context.keys);
    map_free(&catalog->context.vouched);
    choices_free(catalog);
    free(catalog->sides.items);
    free(catalog->facts.rights.items);
    arena_free(&catalog->arena);
    free(catalog);
}

const struct catalog_facts *catalog_facts(const struct catalog *catalog)
{
    return &catalog->facts;
}

uint64_t catalog_losses(const struct catalog *catalog)
{
    return catalog->losses;
}
