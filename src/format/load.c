#include "format/load.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "format/loading.h"
#include "util/path.h"
#include "util/text.h"
#include "verify/expect.h"

enum {
    MISSING_PARTS_MAX = 100 /* that are listed: a name can promise a million */
};

void model_free(struct model *model)
{
    free(model->tensors.items);
    free(model->indexes.items);
    free(model->headers.items);
    free(model->files.items);
    *model = (struct model){0};
}

static bool ends_in(const source_list *list, const struct source *source)
{
    return list->count > 0 && list->items[list->count - 1] == source;
}

static bool add_header(struct model *model, struct source *source)
{
    return ends_in(&model->headers, source) || VEC_PUSH(&model->headers, source);
}

/* aria2 makes a file at its whole size, and keeps a control file beside it until it is full. */
bool loading_add_file(struct loading *loading, struct source *source, const char *path)
{
    const struct neighbours *neighbours = loading->load->neighbours;
    char control[PATH_MAX];

    if (ends_in(&loading->model->files, source))
        return true;
    snprintf(control, sizeof control, "%s.aria2", path);
    if (source_present(source) && neighbours->find(neighbours->context, control) &&
        !map_add(&loading->downloading, source_path(source), source))
        return false;
    return VEC_PUSH(&loading->model->files, source);
}

/* A file that "by" names, which is then missing if it is not there. */
static struct source *require(struct loading *loading, const char *path, const struct source *by)
{
    const struct neighbours *neighbours = loading->load->neighbours;
    struct source *source = neighbours->require(neighbours->context, path);

    if (!source || !loading_add_file(loading, source, path) ||
        source_claim(source, &(struct claim){.origin = source_path(by)}, loading->error) < 0)
        return NULL;
    return source;
}

static struct source *find_sibling(void *context, const char *path)
{
    struct loading *loading = context;
    struct buf full = {0};

    if (path[0] != '/')
        buf_add(&full, loading->path, (size_t)(path_name(loading->path) - loading->path));
    buf_puts(&full, path);
    struct source *source = full.failed ? NULL : require(loading, buf_text(&full), loading->source);
    buf_free(&full);
    return source;
}

static void note_problem(void *context, const struct source *file, enum problem_kind kind,
                         const char *text)
{
    const struct loading *loading = context;

    store_problem(loading->load->store, kind, source_path(file), "%s", text);
}

/* Ollama has stored each tensor in a file of its own as "data". False when memory runs out. */
static bool take_given_name(struct loading *loading, const struct parse *parse)
{
    const struct neighbours *neighbours = parse->neighbours;

    if (!neighbours->tensor_name || parse->tensors->count != parse->first_tensor + 1)
        return true;
    struct tensor *tensor = &parse->tensors->items[parse->first_tensor];
    const char *name = neighbours->tensor_name(neighbours->context, loading->path);

    if (!name || strlen(name) > TENSOR_NAME_MAX || strcmp(tensor->name, "data") != 0)
        return true;
    tensor->name = arena_string(parse->arena, name);
    tensor->name_length = (uint32_t)strlen(name);
    return tensor->name != NULL;
}

static enum load_result keep_results(struct loading *loading, const struct parse *parse)
{
    struct model *model = loading->model;

    if (!model->format)
        model->format = parse->format;
    if (!model->metadata && parse->metadata.length > 0 &&
        !(model->metadata = arena_string(parse->arena, parse->metadata.data)))
        return fail_memory(loading->error);
    model->incomplete |= parse->incomplete;
    if (parse->quantizers)
        model->quantizers = parse->quantizers;
    if (parse->attachments)
        model->attachments = parse->attachments;
    if (parse->tensors_in_all_parts) {
        loading->tensors_promised = parse->tensors_in_all_parts;
        loading->parts_named = parse->format->parts_named;
    }
    if (!add_header(model, parse->source))
        return fail_memory(loading->error);
    return take_given_name(loading, parse) ? LOAD_DONE : fail_memory(loading->error);
}

/* With neither a document nor a format, the file's first bytes choose the parser. */
static enum load_result parse_file(struct loading *loading, struct source *source, const char *path,
                                   const struct json_span *json, const struct format *format)
{
    const struct load *load = loading->load;
    struct error *error = loading->error;
    struct parse parse = {
        .arena = load->arena,
        .error = error,
        .source = source,
        .end = source_found_size(source),
        .name = path_name(path),
        .ambiguous = source == load->source && !load->alone &&
                     format_role(load->name) == ROLE_AMBIGUOUS && !format_promised(load->name),
        .json = json ? *json : (struct json_span){0},
        .tensors = &loading->model->tensors,
        .neighbours = load->neighbours,
        .context = loading,
        .sibling = find_sibling,
        .problem = note_problem,
    };
    size_t mark = source_header_mark(source);
    enum load_result result = LOAD_OTHER;

    loading->source = source;
    loading->path = path;
    int parsed = format ? format_parse_as(format, &parse)
                 : json ? format_parse_json(&parse)
                        : format_parse_binary(&parse);
    if (parsed < 0 ? error->code == ENOMEM : parse.metadata.failed) {
        result = fail_memory(loading->error);
        error_prefix(error, "%s", source_path(source));
    } else if (parsed < 0) {
        enum problem_kind kind = parse.unfinished ? PROBLEM_UNFINISHED : PROBLEM_NOTE;

        store_problem(load->store, json ? PROBLEM_LOST_CLAIMS : kind, source_path(source), "%s",
                      error->text);
        result = LOAD_REFUSED;
    } else if (parse.format) {
        result = keep_results(loading, &parse);
    }
    loading->model->remark = parse.remark;
    if (result != LOAD_DONE && !json)
        source_forget_headers(source, mark);
    buf_free(&parse.metadata);
    return result;
}

void loading_expect_parts(source_list *parts, const char *name)
{
    const struct format *format = format_promised(path_name(name));

    if (format && format->header_length)
        sources_fetch_headers(parts, format->header_length);
    free(parts->items);
}

enum load_result loading_parse_part(struct loading *loading, const char *path, struct source **part)
{
    const struct load *load = loading->load;

    if (!(*part = require(loading, path, load->source)))
        return fail_memory(loading->error);
    enum load_result result =
        source_present(*part) ? parse_file(loading, *part, path, NULL, NULL) : LOAD_REFUSED;
    if (result == LOAD_OTHER)
        store_problem(load->store, PROBLEM_NOTE, source_path(*part),
                      "is not a weight file, though %.300s needs it as one; download it again",
                      source_path(load->source));
    loading->model->incomplete |= result != LOAD_DONE;
    return result;
}

static const char *part_path(const struct load *load, const struct shard_number *shard,
                             unsigned number)
{
    const char *digits = load->name + shard->start + 1;

    return arena_printf(load->arena, "%.*s%0*u%s", (int)(digits - load->name), load->name,
                        shard->digits, number, digits + shard->digits);
}

static enum load_result load_parts(struct loading *loading, const struct shard_number *shard)
{
    const struct load *load = loading->load;
    unsigned first = shard->number == 0 ? 0 : 1, missing = 0;
    source_list parts = {0};

    for (unsigned number = first; number <= shard->total; number++) {
        const char *path = part_path(load, shard, number);
        struct source *part = path ? load->neighbours->find(load->neighbours->context, path) : NULL;

        if (!part || !VEC_PUSH(&parts, part))
            break;
    }
    loading_expect_parts(&parts, load->name);
    for (unsigned number = first; number <= shard->total && missing < MISSING_PARTS_MAX; number++) {
        const char *path = part_path(load, shard, number);
        struct source *part;

        if (!path)
            return fail_memory(loading->error);
        /* A few writers count from 0, and then end either at the total or one before it. */
        if (first == 0 && number == shard->total &&
            !load->neighbours->find(load->neighbours->context, path))
            break;
        if (loading_parse_part(loading, path, &part) == LOAD_FAILED)
            return LOAD_FAILED;
        missing += !source_present(part);
    }
    return LOAD_DONE;
}

#define DOWNLOADING                                                                                \
    "is still being downloaded by aria2, whose .aria2 file is beside it; let it finish"

/* Fails the tensors that need a file that is not yet filled. */
static enum load_result withhold_downloading(struct loading *loading)
{
    tensor_list *tensors = &loading->model->tensors;
    need_list needs = {0};
    struct error reason;
    bool enough_memory = true;

    for (size_t i = 0; i < tensors->count && enough_memory; i++) {
        struct tensor *tensor = &tensors->items[i];
        const struct source *unfilled =
            map_find(&loading->downloading, source_path(tensor->header));

        needs.count = 0;
        if (reader_needs(tensor->data, &needs, &reason) < 0)
            enough_memory = reason.code != ENOMEM;
        for (size_t k = 0; k < needs.count && !unfilled; k++)
            unfilled = map_find(&loading->downloading, source_path(needs.items[k].source));
        if (!unfilled)
            continue;
        error_set(&reason, EINVAL, "%s: " DOWNLOADING, source_path(unfilled));
        tensor->data = reader_broken(loading->load->arena, tensor->data->size, reason.text);
        enough_memory &= tensor->data != NULL;
    }
    free(needs.items);
    return enough_memory ? LOAD_DONE : fail_memory(loading->error);
}

static enum load_result report_downloading(struct loading *loading, enum load_result result)
{
    const struct load *load = loading->load;

    if (result == LOAD_FAILED || (result == LOAD_OTHER && format_role(load->name) != ROLE_WEIGHTS))
        return result;
    for (size_t i = 0; i < loading->model->files.count; i++) {
        const struct source *source = loading->model->files.items[i];

        if (map_find(&loading->downloading, source_path(source)))
            store_problem(load->store, PROBLEM_UNFINISHED, source_path(source), DOWNLOADING);
    }
    loading->model->incomplete = true;
    return result == LOAD_DONE ? withhold_downloading(loading) : LOAD_REFUSED;
}

/* DeepSpeed's ZeRO 3 leaves a parameter with the shape [0] while its ranks hold the parts. */
static void report_placeholders(const struct load *load, struct model *model)
{
    const struct tensor *first = NULL;
    uint64_t count = 0;

    for (size_t i = 0; i < model->tensors.count; i++) {
        const struct tensor *tensor = &model->tensors.items[i];

        if (tensor->rank == 1 && tensor->shape[0] == 0 && ends_with(tensor->name, "weight") &&
            count++ == 0)
            first = tensor;
    }
    if (count < 2)
        return;
    model->incomplete = true;
    store_problem(load->store, PROBLEM_NOTE, source_path(load->source),
                  "has %s weights that are empty, such as %.200s, as when a model is saved under "
                  "ZeRO 3 without being gathered; use its global_step folder, or save it with "
                  "stage3_gather_16bit_weights_on_model_save",
                  grouped(count).text, first->name);
}

static enum load_result finish(struct loading *loading, enum load_result result)
{
    const struct load *load = loading->load;
    struct model *model = loading->model;

    if (loading->downloading.count > 0)
        result = report_downloading(loading, result);
    map_free(&loading->downloading);
    if (result == LOAD_DONE)
        report_placeholders(load, model);
    if (result == LOAD_DONE && model->format && model->tensors.count == 0 && !model->incomplete)
        model->remark = "holds no tensor";
    if (result == LOAD_DONE && model->tensors.count > TENSOR_COUNT_MAX) {
        store_problem(load->store, PROBLEM_NOTE, source_path(load->source),
                      "has more than the limit of %s tensors", grouped(TENSOR_COUNT_MAX).text);
        model->tensors.count = 0;
    }
    if (result == LOAD_DONE && loading->tensors_promised &&
        loading->tensors_promised != model->tensors.count) {
        model->incomplete = true;
        store_problem(load->store, PROBLEM_NOTE, source_path(load->source),
                      "is part of a split model of %s tensors, of which %s were found; all parts "
                      "must be there, named %s",
                      grouped(loading->tensors_promised).text, grouped(model->tensors.count).text,
                      loading->parts_named);
    }
    return result;
}

enum load_result load_folder(const struct load *load, const struct format *format,
                             struct model *model, struct error *error)
{
    struct loading loading = {.load = load, .model = model, .error = error};

    if (!loading_add_file(&loading, load->source, load->name))
        return finish(&loading, fail_memory(error));
    enum load_result result = parse_file(&loading, load->source, load->name, NULL, format);

    /* The file that marks a folder need not be the one that names its tensors. */
    for (size_t i = 0; i < model->tensors.count && result == LOAD_DONE; i++) {
        if (!add_header(model, model->tensors.items[i].header))
            result = fail_memory(error);
    }
    return finish(&loading, result);
}

enum load_result load_weights(const struct load *load, struct model *model, struct error *error)
{
    struct loading loading = {.load = load, .model = model, .error = error};
    const struct format *promised = format_promised(load->name);
    struct shard_number shard;

    if (find_shard_number(load->name, &shard) &&
        (!load->alone || (promised && promised->parts_named)))
        return finish(&loading, load_parts(&loading, &shard));
    if (!loading_add_file(&loading, load->source, load->name))
        return finish(&loading, fail_memory(error));
    return finish(&loading, parse_file(&loading, load->source, load->name, NULL, NULL));
}

enum load_result load_index(const struct load *load, struct json_span document, struct model *model,
                            struct error *error)
{
    struct loading loading = {.load = load, .model = model, .error = error};

    if (!loading_add_file(&loading, load->source, load->name))
        return finish(&loading, fail_memory(error));
    enum load_result result = parse_file(&loading, load->source, load->name, &document, NULL);
    return finish(&loading, result == LOAD_OTHER ? shard_index_load(&loading, document) : result);
}
