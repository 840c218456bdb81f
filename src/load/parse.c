/* Hands a reading's files to their format or their kind of manifest, and derives from the result.
 */
#include "load/parse.h"

#include <string.h>

#include "format/format.h"
#include "format/weight_map.h"
#include "load/trainers.h"
#include "manifest/hub.h"
#include "util/path.h"
#include "util/text.h"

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

/* The shards are not read yet, so that one which hangs holds up no other checkpoint. */
static int list_shards(struct reading *reading, struct json_span document, struct error *error)
{
    const struct neighbours *neighbours = &reading->neighbours;
    struct weight_map map = {0};
    int found = weight_map_read(document, &map, error);

    for (size_t i = 0; found > 0 && i < map.shards.count; i++) {
        const char *written = map.shards.items[i]->path, *index = reading->subject.shown_path;
        struct buf path = {0};

        buf_add(&path, index, path_folder_length(index));
        if (path_resolve(&path, written, 0) &&
            (path.failed ||
             paths_add(&reading->parts, &reading->arena, buf_text(&path), error) < 0))
            found = fail_memory(error);
        reading->has_shard = reading->has_shard || neighbours->find(neighbours->context, written);
        buf_free(&path);
    }
    weight_map_free(&map);
    reading->lists_shards = found > 0;
    return found < 0 && error->code == ENOMEM ? -1 : 0;
}

static enum manifest_result offer_to_formats(void *context, struct json_span document,
                                             struct error *error)
{
    struct parsing *job = context;
    const struct subject *subject = &job->reading->subject;

    if (!subject->offered || subject->trusted)
        return !subject->trusted && format_role(job->load.name) == ROLE_INDEX ? MANIFEST_READ
                                                                              : MANIFEST_OTHER;
    if (subject->kind != READ_SHARDS && !job->reading->settled &&
        strstr(job->load.name, ".index.") && list_shards(job->reading, document, error) < 0)
        return MANIFEST_FAILED;
    if (job->reading->lists_shards)
        return MANIFEST_READ;
    job->result = load_index(&job->load, document, &job->model, error);
    return job->result == LOAD_FAILED  ? MANIFEST_FAILED
           : job->result == LOAD_OTHER ? MANIFEST_OTHER
                                       : MANIFEST_READ;
}

static struct manifest manifest_for(struct reading *reading, struct arena *arena,
                                    struct findings *findings)
{
    const struct subject *subject = &reading->subject;
    bool outside = subject->trusted && !source_inside(reading->source);

    return (struct manifest){
        .store = reading->store,
        .arena = arena,
        .findings = findings,
        .source = reading->source,
        .folder = arena_text(arena, subject->path, outside ? 0 : path_folder_length(subject->path)),
        .trusted = subject->trusted,
        .shows = !reading->context->named || subject->given,
        .given = subject->given,
        .local = subject->local,
        .keys = subject->trusted ? reading->context->keys : NULL,
        .only_file = subject->trusted ? reading->context->named : NULL,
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
    VEC_SORT(&manifest.findings->aliases, compare_texts);
    findings_free(&spare);
    if (!reading->settled)
        reading->recognised = result != MANIFEST_OTHER;
    return result == MANIFEST_FAILED ? -1 : 0;
}

static int read_hub_record(struct reading *reading, struct error *error)
{
    struct manifest manifest = manifest_for(reading, &reading->arena, &reading->findings);

    reading->recognised = true;
    if (reading->subject.kind == READ_SNAPSHOT)
        return hub_read_main_snapshot(&manifest, &reading->target, error);
    return hub_read(&manifest, error);
}

static const char *trimmed(struct buf *text)
{
    static const char space[] = " \t\r\n";

    while (text->length > 0 && strchr(space, text->data[text->length - 1]))
        buf_truncate(text, text->length - 1);
    return buf_text(text) + strspn(buf_text(text), space);
}

static int read_pointer(struct reading *reading, struct error *error)
{
    struct buf text = {0}, path = {0};
    int result = source_read_text(reading->source, POINTER_BYTES_MAX, &text, error);

    if (result == 0 && text_to_utf8(&text, error) == 0 &&
        step_pointer_target(reading->subject.path, trimmed(&text), &path) &&
        (path.failed || !(reading->target = arena_string(&reading->arena, buf_text(&path)))))
        result = fail_memory(error);
    buf_free(&text);
    buf_free(&path);
    return result < 0 && error->code == ENOMEM ? -1 : 0;
}

static int read_files(struct parsing *job, struct error *error)
{
    const struct subject *subject = &job->reading->subject;

    if (!source_present(job->reading->source) && !subject->trusted)
        return 0;
    if (subject->kind == READ_DOCUMENT || subject->kind == READ_SHARDS)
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
    const struct subject *subject = &reading->subject;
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
    reading->incomplete = model->incomplete;
    if (reading->format && reading->subject.counted_by &&
        reading->subject.tensor_count != model->tensors.count)
        store_problem(reading->store, PROBLEM_NOTE, reading->subject.path,
                      "holds %zu tensors, but tensor_count_verified in %.300s is %llu",
                      model->tensors.count, reading->subject.counted_by,
                      (unsigned long long)reading->subject.tensor_count);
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
    const struct derive_options *options = &reading->context->options->derive;
    static const struct derive_options as_they_are;
    struct derivation derivation = {.arena = &body->arena,
                                    .store = reading->store,
                                    .options = reading->subject.adapter ? &as_they_are : options};
    struct checkpoint *checkpoint = &body->editions[EDITION_OWN].checkpoint;

    if (reading->subject.named_by &&
        !VEC_PUSH(&job->model.indexes, reading->subject.named_by->source))
        return fail_memory(error);
    checkpoint->name = checkpoint->path = reading->subject.shown_path;
    checkpoint->adapter = format_stem_is_adapter(job->load.name);
    checkpoint->training_state = reading->subject.training_state;
    checkpoint->neighbours = &reading->neighbours;
    if (companions_find(reading, body, error) < 0)
        return -1;
    const struct companion *config = checkpoint_companion(checkpoint, "config.json");
    if (!reading->settled)
        reading->configured = config && source_present(config->source);
    if (derive_checkpoint(&derivation, &job->model, checkpoint, error) < 0)
        return -1;
    const struct body *like = reading->subject.adapter ? NULL : reading->context->like;
    struct finishing with = {like ? &like->editions[EDITION_OWN].checkpoint : NULL,
                             reading->subject.averaged};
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

static int note_failure(struct reading *reading, int code, const char *text, struct error *error)
{
    reading->failure_code = code;
    return (reading->failure = arena_string(&reading->arena, text)) ? 0 : fail_memory(error);
}

/* One that cannot be derived is kept with no tensor, for its problem. */
static int combine(struct reading *reading, struct body *body, struct error *error)
{
    struct checkpoint *result = &body->editions[EDITION_OWN].checkpoint;

    if (combine_inputs(reading, body, error) == 0)
        return 0;
    if (reading->settled || error->code == ENOMEM)
        return -1;
    checkpoint_free(result);
    *result = (struct checkpoint){0};
    /* An input has changed meanwhile, or could not be read just now. */
    if (error->code == ESTALE || error->code == EIO)
        store_outdate(reading->store);
    store_problem(reading->store, PROBLEM_NOTE, "", "%s", error->text);
    return note_failure(reading, error->code, error->text, error);
}

static int lay_out(struct reading *reading, struct body *body, struct error *error)
{
    const struct presenter *presenter = &reading->context->presenter;

    if (!reading->settled)
        reading->tensors_kept = body->editions[EDITION_OWN].checkpoint.params.list.count;
    for (size_t i = 0; i < EDITION_KINDS && presenter->lay_out; i++) {
        struct edition *edition = &body->editions[i];

        if (edition->checkpoint.misfit && !reading->settled &&
            note_failure(reading, EINVAL, edition->checkpoint.misfit, error) < 0)
            return -1;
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
    case READ_SNAPSHOT:
        return read_hub_record(reading, error);
    case READ_POINTER:
        return read_pointer(reading, error);
    case READ_AVERAGE:
    case READ_MERGED:
        return combine(reading, body, error) < 0 ? -1 : lay_out(reading, body, error);
    case READ_MEMBERS:
        return find_members(reading, error);
    case READ_DATASET:
        return place_dataset(reading, error);
    default:
        return parse_files(reading, body, error) < 0 ? -1 : lay_out(reading, body, error);
    }
}
