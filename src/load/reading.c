/* The life of a reading. */
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/parallel.h"
#include "util/path.h"
#include "verify/check.h"

#define RETRY_SECONDS 1.0

bool subjects_equal(const struct subject *a, const struct subject *b)
{
    bool same = a->kind == b->kind && same_text(a->path, b->path) && a->hint == b->hint &&
                a->named_by == b->named_by && a->offered == b->offered &&
                a->training_state == b->training_state && a->averaged == b->averaged &&
                same_text(a->counted_by, b->counted_by) && a->tensor_count == b->tensor_count &&
                same_text(a->refusal, b->refusal) && a->input_count == b->input_count;

    for (size_t i = 0; same && i < a->input_count; i++) {
        const struct input *x = &a->inputs[i], *y = &b->inputs[i];

        same =
            x->reading == y->reading && x->present == y->present && same_text(x->label, y->label);
    }
    return same;
}

static bool keep_text(struct arena *arena, const char **text)
{
    return !*text || (*text = arena_string(arena, *text));
}

struct reading *reading_new(struct parse_context *context, const struct subject *subject)
{
    struct reading *reading = malloc(sizeof *reading);

    if (!reading)
        return NULL;
    *reading = (struct reading){
        .references = 1,
        .context = context,
        .subject = *subject,
        .store = store_new(context->ledger, subject->trusted ? STORE_TRUSTED : STORE_FOLLOWED)};
    struct subject *own = &reading->subject;
    struct arena *arena = &reading->arena;
    reading_hold(own->named_by);
    neighbours_start(reading);
    bool stored = reading->store && keep_text(arena, &own->path) &&
                  keep_text(arena, &own->shown_path) && keep_text(arena, &own->counted_by) &&
                  keep_text(arena, &own->refusal) &&
                  (own->inputs = arena_array(arena, subject->input_count, sizeof *own->inputs));
    for (own->input_count = 0; stored && own->input_count < subject->input_count;) {
        struct input *input = &own->inputs[own->input_count];

        *input = subject->inputs[own->input_count++];
        reading_hold(input->reading);
        stored = keep_text(arena, &input->label);
    }
    if (stored)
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
    for (size_t i = 0; i < reading->subject.input_count; i++)
        reading_release(reading->subject.inputs[i].reading);
    findings_free(&reading->findings);
    free(reading->files.items);
    free(reading->lost.items);
    free(reading->parts.items);
    free(reading->shown.items);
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
           (!store_had_io_error(reading->store) ||
            monotonic_seconds() < reading->read_at + RETRY_SECONDS);
}

/*
 * A checkpoint's bytes are checked when it is opened. What a record says takes effect at once, so
 * it must also be the very record that the trusted manifest lists.
 */
static bool is_vouched_for(struct reading *reading, bool is_record)
{
    struct need need = {.source = reading->source, .kind = NEED_INDEX};
    struct error error;

    if (!reading->context->options->store.trusted_only || !reading->source)
        return true;
    return source_vouched_for(reading->source) &&
           (!is_record || needs_check(&(need_list){&need, 1, 1}, &error) == 0);
}

/* Where SOURCE is a file, and outside it, only what a manifest has shown can be a checkpoint. */
static bool note_shown(struct reading *reading)
{
    const source_list *sources = store_sources(reading->store);

    for (size_t i = 0; i < sources->count; i++) {
        const char *path = source_path(sources->items[i]), *name = path_name(path);

        if ((reading->context->named || *path == '/') && !strstr(path, "..") &&
            (format_role(name) != ROLE_NONE || format_folder_marked_by(name)) &&
            source_shown(sources->items[i]) && !VEC_PUSH(&reading->shown, path))
            return false;
    }
    return true;
}

static int judge_findings(struct reading *reading, struct error *error)
{
    const struct subject *subject = &reading->subject;
    const struct findings *found = &reading->findings;
    bool names = found->release || found->average.source;
    bool is_record = names || found->dataset.source || found->aliases.count > 0 || reading->target;
    bool shows = subject->given || subject->kind == READ_MEMBERS || subject->kind == READ_DATASET ||
                 (subject->kind == READ_DOCUMENT && !subject->local);

    reading->vouched = is_vouched_for(reading, is_record);
    if (shows && !note_shown(reading))
        return fail_memory(error);
    reading->overrides = reading->vouched && !subject->local &&
                         (is_record || found->checkpoints.count > 0 || reading->shown.count > 0);
    if (names && !reading->vouched)
        store_problem(reading->store, PROBLEM_NOTE, subject->path,
                      "is not used, since the trusted manifest does not vouch for it");
    else if (is_record && subject->local)
        store_problem(reading->store, PROBLEM_NOTE, subject->path,
                      "counts only for its digests; put \"manifest\" in its name, or give it or "
                      "its folder as SOURCE");
    return 0;
}

int reading_read(struct reading *reading, struct reading *old, struct error *error)
{
    const char *path = reading->subject.path;

    lock_assert_may_block();
    if (path && !(reading->source = store_source(reading->store, path)))
        return fail_memory(error);
    struct body *body = body_make(reading, error);
    if (!body)
        return -1;
    reading->body = body;
    reading->settled = true;
    int result = store_publish(reading->store, old ? old->store : NULL, error);
    if (result == 0)
        result = judge_findings(reading, error);
    reading->read_at = monotonic_seconds();
    store_settle(reading->store);
    body_release(body);
    return result;
}

int readings_add(reading_list *list, struct reading *reading, struct error *error)
{
    if (reading && !VEC_PUSH(list, reading))
        return fail_memory(error);
    reading_hold(reading);
    return 0;
}

static int compare_readings(const void *a, const void *b)
{
    const char *x = (*(struct reading *const *)a)->subject.shown_path;
    const char *y = (*(struct reading *const *)b)->subject.shown_path;

    return x && y ? strcmp(x, y) : !x - !y;
}

void readings_sort(reading_list *list)
{
    VEC_SORT(list, compare_readings);
}

void readings_free(reading_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        reading_release(list->items[i]);
    free(list->items);
}
