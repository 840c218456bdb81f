/* The life of a reading. */
#include <stdlib.h>
#include <string.h>

#include "discover/parse.h"
#include "util/parallel.h"
#include "util/path.h"
#include "verify/check.h"

#define RETRY_SECONDS 1.0

static bool keep_text(struct arena *arena, const char **text)
{
    return !*text || (*text = arena_string(arena, *text));
}

struct reading *reading_new(struct workshop *workshop, const struct subject_file *subject)
{
    struct reading *reading = malloc(sizeof *reading);

    if (!reading)
        return NULL;
    *reading = (struct reading){
        .references = 1,
        .workshop = workshop,
        .subject = *subject,
        .store = store_new(workshop->ledger, subject->trusted ? STORE_TRUSTED : STORE_FOLLOWED)};
    reading_hold(subject->named_by);
    neighbours_start(reading);
    if (reading->store && keep_text(&reading->arena, &reading->subject.path) &&
        keep_text(&reading->arena, &reading->subject.shown_path) &&
        keep_text(&reading->arena, &reading->subject.stem))
        return reading;
    reading_release(reading);
    return NULL;
}

struct reading *reading_hold(struct reading *reading)
{
    if (reading)
        reading->references++;
    return reading;
}

void reading_release(struct reading *reading)
{
    if (!reading || --reading->references > 0)
        return;
    store_free(reading->store);
    reading_release(reading->subject.named_by);
    for (size_t i = 0; i < reading->inputs.count; i++)
        reading_release(reading->inputs.items[i].reading);
    findings_free(&reading->findings);
    free(reading->inputs.items);
    free(reading->configurations.items);
    free(reading->files.items);
    free(reading->lost.items);
    free(reading->took.items);
    free(reading->own.items);
    free(reading->dataset.shards.items);
    arena_free(&reading->arena);
    free(reading);
}

void reading_retire(struct reading *reading)
{
    struct error unused;

    if (!reading)
        return;
    reading->retired = true;
    store_publish(NULL, reading->store, &unused);
    body_retire(reading);
    reading_release(reading);
}

struct store *reading_store(const struct reading *reading)
{
    return reading->store;
}

const struct dataset *reading_dataset(const struct reading *reading)
{
    return &reading->dataset;
}

bool reading_is_retired(const struct reading *reading)
{
    return reading->retired;
}

bool reading_is_current(const struct reading *reading)
{
    return !store_is_stale(reading->store) &&
           (!store_was_unlucky(reading->store) ||
            monotonic_seconds() < reading->read_at + RETRY_SECONDS);
}

bool reading_is_whole(const struct reading *reading)
{
    bool whole = reading->format && !reading->incomplete &&
                 !store_has_problem(reading->store, PROBLEM_UNFINISHED);

    for (size_t i = 0; i < reading->files.count && whole; i++)
        whole = source_is_whole(reading->files.items[i]);
    return whole;
}

/*
 * A checkpoint's bytes are checked when it is opened. What a record says takes effect at once, so
 * it must also be the very record that the trusted manifest lists.
 */
static bool is_vouched_for(struct reading *reading)
{
    const struct findings *found = &reading->findings;
    struct need need = {.source = reading->source, .kind = NEED_INDEX};
    struct error error;

    if (!reading->workshop->options->store.trusted_only || !reading->source)
        return true;
    if (!source_vouched_for(reading->source))
        return false;
    bool steers = found->release || found->average.source || found->dataset.source ||
                  found->aliases.count > 0 || reading->target;
    return !steers || needs_check(&(need_list){&need, 1, 1}, &error) == 0;
}

static int compare_aliases(const void *a, const void *b)
{
    return strcmp(((const struct alias *)a)->path, ((const struct alias *)b)->path);
}

int reading_read(struct reading *reading, struct reading *old, struct error *error)
{
    const char *path = reading->subject.path;

    if (path && !(reading->source = store_source(reading->store, path)))
        return fail_memory(error);
    struct body *body = body_make(reading, error);
    if (!body)
        return -1;
    reading->body = body;
    reading->settled = true;
    VEC_SORT(&reading->findings.aliases, compare_aliases);
    int result = store_publish(reading->store, old ? old->store : NULL, error);
    reading->vouched = is_vouched_for(reading);
    reading->read_at = monotonic_seconds();
    store_settle(reading->store);
    body_release(body);
    return result;
}
