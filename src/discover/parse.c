/* Hands a reading's files to their format or their kind of manifest, and derives from the result.
 */
#include "discover/parse.h"

#include <stdlib.h>
#include <string.h>

#include "discover/trainers.h"
#include "format/format.h"
#include "manifest/hub.h"
#include "util/path.h"
#include "verify/check.h"

enum {
    POINTER_BYTES_MAX = 4096
};

struct parsing {
    struct reading *reading;
    struct body *body;
    struct load load;
    struct model model;
    enum load_result result;
};

static enum manifest_result offer_to_formats(void *context, struct json_span document,
                                             struct error *error)
{
    struct parsing *job = context;
    const struct subject_file *subject = &job->reading->subject;

    if (!subject->offered || subject->trusted)
        return !subject->trusted && format_role(job->load.name) == ROLE_INDEX ? MANIFEST_READ
                                                                              : MANIFEST_OTHER;
    job->result = load_index(&job->load, document, &job->model, error);
    return job->result == LOAD_FAILED  ? MANIFEST_FAILED
           : job->result == LOAD_OTHER ? MANIFEST_OTHER
                                       : MANIFEST_READ;
}

static struct manifest manifest_for(struct reading *reading, struct arena *arena,
                                    struct findings *findings)
{
    const struct subject_file *subject = &reading->subject;
    bool outside = subject->trusted && !source_inside(reading->source);

    return (struct manifest){
        .store = reading->store,
        .arena = arena,
        .findings = findings,
        .source = reading->source,
        .folder = arena_text(arena, subject->path, outside ? 0 : path_folder_length(subject->path)),
        .trusted = subject->trusted,
        .shows = reading->workshop->whole || subject->given,
        .given = subject->given,
        .keys = subject->trusted ? reading->workshop->keys : NULL,
        .only_file = subject->trusted ? reading->workshop->named : NULL,
        .index = format_role(path_name(subject->shown_path)) == ROLE_INDEX,
    };
}

/* Only an index is ever parsed again, and it has no findings. */
static int read_document(struct parsing *job, enum manifest_hint hint, struct error *error)
{
    struct reading *reading = job->reading;
    struct findings spare = {0};
    struct manifest manifest = reading->settled
                                   ? manifest_for(reading, &job->body->arena, &spare)
                                   : manifest_for(reading, &reading->arena, &reading->findings);

    if (!manifest.folder)
        return fail_memory(error);
    manifest.offer = offer_to_formats;
    manifest.offer_context = job;
    enum manifest_result result = manifest_read(&manifest, job->load.name, hint, error);
    findings_free(&spare);
    if (!reading->settled)
        reading->recognised = result != MANIFEST_OTHER;
    return result == MANIFEST_FAILED ? -1 : 0;
}

static int read_hub_record(struct reading *reading, struct error *error)
{
    struct manifest manifest = manifest_for(reading, &reading->arena, &reading->findings);

    reading->recognised = true;
    if (reading->subject.kind == READ_REPOSITORY)
        return hub_read_main_snapshot(&manifest, &reading->target, error);
    return hub_read(&manifest, error);
}

static int read_pointer(struct reading *reading, struct error *error)
{
    static const char space[] = " \t\r\n";
    struct buf text = {0}, path = {0};
    int result = source_read_text(reading->source, POINTER_BYTES_MAX, &text, error);

    while (text.length > 0 && strchr(space, text.data[text.length - 1]))
        buf_truncate(&text, text.length - 1);
    if (result == 0 && path_resolve(&path, buf_text(&text) + strspn(buf_text(&text), space), 0) &&
        (path.failed || !(reading->target = arena_string(&reading->arena, buf_text(&path)))))
        result = fail_memory(error);
    buf_free(&text);
    buf_free(&path);
    return result < 0 && error->code == ENOMEM ? -1 : 0;
}

static int read_files(struct parsing *job, struct error *error)
{
    const struct subject_file *subject = &job->reading->subject;

    if (!source_present(job->reading->source) && !subject->trusted)
        return 0;
    if (subject->kind == READ_DOCUMENT)
        return read_document(job, subject->hint, error);
    job->result = subject->kind == READ_FOLDER
                      ? load_folder(&job->load, subject->format, &job->model, error)
                      : load_weights(&job->load, &job->model, error);
    /* A file that is given as SOURCE is judged by its content, whatever its name. */
    if (job->result == LOAD_OTHER && subject->given &&
        format_role(job->load.name) != ROLE_WEIGHTS && !job->model.remark) {
        model_free(&job->model);
        return read_document(job, HINT_POSSIBLE, error);
    }
    if (!job->reading->settled)
        job->reading->recognised = job->result != LOAD_OTHER;
    return job->result == LOAD_FAILED ? -1 : 0;
}

static int place_own_file(struct reading *reading, struct source *file, struct error *error)
{
    const struct subject_file *subject = &reading->subject;
    const char *path = source_path(file);
    size_t folder = path_folder_length(subject->path);
    bool below = path[0] != '/' && !subject->named_by &&
                 strncmp(path, subject->path, folder) == 0 && (folder == 0 || path[folder] == '/');
    struct placed own = {file == reading->source ? path_name(subject->shown_path)
                         : below                 ? path + folder + (folder > 0)
                                                 : path_name(path),
                         path};

    if (!source_shown(file) ||
        (!source_present(file) && (!source_inside(file) || !path_is_tame(path, strlen(path)))))
        return 0;
    return VEC_PUSH(&reading->own, own) ? 0 : fail_memory(error);
}

/* Keeps what the catalog must know of a model once its tensors have been dropped. */
static int summarise(struct reading *reading, const struct model *model, struct error *error)
{
    reading->remark = model->remark;
    reading->format = model->tensors.count > 0 ? model->format : NULL;
    reading->tensors_found = model->tensors.count;
    reading->incomplete = model->incomplete;
    for (size_t i = 0; i < model->files.count && reading->format; i++) {
        if (!VEC_PUSH(&reading->files, model->files.items[i]))
            return fail_memory(error);
        if (place_own_file(reading, model->files.items[i], error) < 0)
            return -1;
    }
    if (!reading->format && reading->subject.kind == READ_WEIGHTS &&
        place_own_file(reading, reading->source, error) < 0)
        return -1;
    placed_sort(&reading->own);
    return 0;
}

static int derive_from_model(struct parsing *job, struct error *error)
{
    struct reading *reading = job->reading;
    struct body *body = job->body;
    const struct derive_options *options = &reading->workshop->options->derive;
    static const struct derive_options as_they_are;
    struct derivation derivation = {.arena = &body->arena,
                                    .store = reading->store,
                                    .options = reading->subject.adapter ? &as_they_are : options};
    struct checkpoint *checkpoint = &body->editions[EDITION_OWN].checkpoint;

    if (reading->subject.named_by &&
        !VEC_PUSH(&job->model.indexes, reading->subject.named_by->source))
        return fail_memory(error);
    checkpoint->name = checkpoint->path = reading->subject.shown_path;
    checkpoint->adapter = format_stem_is_adapter(reading->subject.stem);
    checkpoint->training_state =
        is_training_state(path_name(reading->subject.shown_path)) ||
        (reading->subject.kind == READ_FOLDER &&
         is_training_state(path_name(arena_text(&body->arena, reading->subject.path,
                                                path_folder_length(reading->subject.path)))));
    checkpoint->neighbours = &reading->neighbours;
    if (companions_find(reading, body, error) < 0)
        return -1;
    size_t lost = reading->lost.count;
    if (derive_checkpoint(&derivation, &job->model, checkpoint, error) < 0)
        return -1;
    if (reading->lost.count > lost)
        reading->lost_scheme = reading->lost.items[lost];
    if (reading->lost_scheme)
        checkpoint->scheme_source = reading->lost_scheme;
    const struct body *like = reading->subject.adapter ? NULL : reading->workshop->like;
    struct finishing with = {like ? &like->editions[EDITION_OWN].checkpoint : NULL,
                             reading->workshop->averaged};
    return derive_finish(&derivation, with, checkpoint,
                         &body->editions[EDITION_DEQUANTIZED].checkpoint, error);
}

static int parse_files(struct reading *reading, struct body *body, struct error *error)
{
    struct parsing job = {
        .reading = reading,
        .body = body,
        .load = {.arena = &body->arena,
                 .store = reading->store,
                 .neighbours = &reading->neighbours,
                 .source = reading->source,
                 .name = path_name(reading->subject.shown_path),
                 .alone = reading->subject.given},
        .result = LOAD_OTHER,
    };
    int result = read_files(&job, error);

    if (result == 0 && !reading->settled)
        result = summarise(reading, &job.model, error);
    if (result == 0 && job.model.tensors.count > 0)
        result = derive_from_model(&job, error);
    model_free(&job.model);
    return result;
}

static int open_inputs(const struct reading *reading, struct body *body, struct member *members,
                       struct error *error)
{
    for (size_t i = 0; i < reading->inputs.count; i++) {
        const struct input *input = &reading->inputs.items[i];
        struct body *inner = input->reading ? body_open(input->reading, error) : NULL;

        if (input->reading && !inner)
            return -1;
        body->inputs[body->input_count++] = inner;
        members[i] = (struct member){.label = input->label, .weight = input->weight};
        for (size_t kind = 0; inner && kind < EDITION_KINDS; kind++) {
            if (inner->editions[kind].checkpoint.format)
                members[i].checkpoint = &inner->editions[kind].checkpoint;
        }
    }
    return 0;
}

/* A configuration that names no scheme has had its say in the values too. */
static int rest_on_settings(const struct reading *reading, struct checkpoint *checkpoint,
                            struct error *error)
{
    for (size_t i = 0; i < reading->inputs.count && reading->workshop->options->store.trusted_only;
         i++) {
        const struct reading *input = reading->inputs.items[i].reading;
        const struct checkpoint *own =
            input ? &input->body->editions[EDITION_OWN].checkpoint : NULL;

        for (size_t j = 0; own && j < own->companion_count; j++) {
            if (source_vouched_for(own->companions[j].source) &&
                !VEC_PUSH(&checkpoint->indexes, own->companions[j].source))
                return fail_memory(error);
        }
        for (size_t j = 0; input && j < input->lost.count; j++) {
            if (!VEC_PUSH(&checkpoint->indexes, input->lost.items[j]))
                return fail_memory(error);
        }
    }
    return 0;
}

static int average(const struct reading *reading, const struct derivation *derivation,
                   const struct member *members, struct checkpoint *mean, struct error *error)
{
    const struct reading *manifest = reading->subject.named_by;
    const struct average_record *record = manifest ? &manifest->findings.average : NULL;
    bool own_decay = record && !derivation->options->has_decay;
    struct averaging plan = {
        .members = members,
        .count = reading->inputs.count,
        .has_decay = own_decay ? record->has_decay : derivation->options->has_decay,
        .decay = own_decay ? record->decay : derivation->options->decay,
        .record = record ? record->source : NULL,
        .metadata = record ? record->json : NULL,
    };

    return derive_average(derivation, &plan, mean, error);
}

static int combine(struct reading *reading, struct body *body, struct error *error)
{
    size_t count = reading->inputs.count;
    struct derivation derivation = {.arena = &body->arena,
                                    .store = reading->store,
                                    .options = &reading->workshop->options->derive};
    struct checkpoint *result = &body->editions[EDITION_OWN].checkpoint;
    struct member *members = arena_array(&body->arena, count, sizeof *members);

    body->inputs = arena_array(&body->arena, count, sizeof(void *));
    if (!members || !body->inputs)
        return fail_memory(error);
    if (open_inputs(reading, body, members, error) < 0 ||
        (reading->subject.kind == READ_AVERAGE
             ? average(reading, &derivation, members, result, error)
             : derive_merged(&derivation, members[0].checkpoint, members + 1, count - 1, result,
                             error)) < 0)
        return -1;
    return rest_on_settings(reading, result, error);
}

static int lay_out(struct reading *reading, struct body *body, struct error *error)
{
    const struct presenter *presenter = &reading->workshop->presenter;

    if (!reading->settled)
        reading->tensors_kept = body->editions[EDITION_OWN].checkpoint.params.list.count;
    for (size_t i = 0; i < EDITION_KINDS && presenter->lay_out; i++) {
        struct edition *edition = &body->editions[i];

        if (edition->checkpoint.format &&
            !(edition->layout = presenter->lay_out(presenter->context, body, reading->store,
                                                   &edition->checkpoint, error)))
            return -1;
    }
    return 0;
}

int reading_parse(struct reading *reading, struct body *body, struct error *error)
{
    switch (reading->subject.kind) {
    case READ_HUB:
    case READ_REPOSITORY:
        return read_hub_record(reading, error);
    case READ_POINTER:
        return read_pointer(reading, error);
    case READ_AVERAGE:
    case READ_MERGED:
        return combine(reading, body, error) < 0 ? -1 : lay_out(reading, body, error);
    case READ_NOTHING:
        return 0;
    default:
        return parse_files(reading, body, error) < 0 ? -1 : lay_out(reading, body, error);
    }
}
