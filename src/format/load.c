#include "format/load.h"

#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "format/names.h"
#include "format/weight_map.h"
#include "util/path.h"
#include "util/text.h"

enum {
    MISSING_PARTS_MAX = 100 /* that are listed: a name can promise a million */
};

struct loading {
    const struct load *load;
    struct model *model;
    struct error *error;
    struct source *source;     /* the file that is being parsed, */
    const char *path;          /* and its path from the checkpoint's folder */
    uint64_t tensors_promised; /* by a part, for all of the parts */
    const char *parts_named;
};

void model_free(struct model *model)
{
    free(model->tensors.items);
    free(model->indexes.items);
    free(model->headers.items);
    free(model->files.items);
    *model = (struct model){0};
}

static enum load_result out_of_memory(struct loading *loading)
{
    error_set(loading->error, ENOMEM, "out of memory");
    return LOAD_FAILED;
}

static bool add_source(source_list *list, struct source *source)
{
    return (list->count > 0 && list->items[list->count - 1] == source) || VEC_PUSH(list, source);
}

/* A file that "by" names, which is then missing if it is not there. */
static struct source *require(struct loading *loading, const char *path, const struct source *by)
{
    const struct neighbours *neighbours = loading->load->neighbours;
    struct source *source = neighbours->require(neighbours->context, path);

    if (!source || !add_source(&loading->model->files, source) ||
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

static void note_problem(void *context, enum problem_kind kind, const char *text)
{
    const struct loading *loading = context;

    store_problem(loading->load->store, kind, source_path(loading->source), "%s", text);
}

static enum load_result keep_results(struct loading *loading, const struct parse *parse)
{
    struct model *model = loading->model;

    if (!model->format)
        model->format = parse->format;
    if (!model->metadata && parse->metadata.length > 0 &&
        !(model->metadata = arena_string(parse->arena, parse->metadata.data)))
        return out_of_memory(loading);
    model->incomplete |= parse->incomplete;
    if (parse->tensors_in_all_parts) {
        loading->tensors_promised = parse->tensors_in_all_parts;
        loading->parts_named = parse->format->parts_named;
    }
    return add_source(&model->headers, parse->source) ? LOAD_DONE : out_of_memory(loading);
}

/* With neither a document nor a format, the file's first bytes choose the parser. */
static enum load_result parse_file(struct loading *loading, struct source *source, const char *path,
                                   const struct json_span *json, const struct format *format)
{
    const struct load *load = loading->load;
    struct error *error = loading->error;
    struct parse parse = {
        .arena = load->arena,
        .source = source,
        .end = source_found_size(source),
        .name = path_name(path),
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
    int parsed = format ? format_parse_as(format, &parse, error)
                 : json ? format_parse_json(&parse, error)
                        : format_parse_binary(&parse, error);
    if (parsed < 0 ? error->code == ENOMEM : parse.metadata.failed) {
        result = out_of_memory(loading);
        error_prefix(error, "%s", source_path(source));
    } else if (parsed < 0) {
        enum problem_kind kind = parse.unfinished ? PROBLEM_UNFINISHED : PROBLEM_NOTE;

        store_problem(load->store, json ? PROBLEM_LOST_CLAIMS : kind, source_path(source), "%s",
                      error->text);
        result = LOAD_REFUSED;
    } else if (parse.format) {
        result = keep_results(loading, &parse);
    }
    if (result != LOAD_DONE && !json)
        source_forget_headers(source, mark);
    buf_free(&parse.metadata);
    return result;
}

/* One of several files. If it cannot be read, the model lacks its tensors. */
static enum load_result parse_part(struct loading *loading, const char *path, struct source **part)
{
    const struct load *load = loading->load;

    if (!(*part = require(loading, path, load->source)))
        return out_of_memory(loading);
    enum load_result result =
        source_present(*part) ? parse_file(loading, *part, path, NULL, NULL) : LOAD_REFUSED;
    if (result == LOAD_OTHER)
        store_problem(load->store, PROBLEM_NOTE, source_path(*part),
                      "is not a weight file, though %.300s needs it as one; download it again",
                      source_path(load->source));
    loading->model->incomplete |= result != LOAD_DONE;
    return result;
}

static enum load_result load_parts(struct loading *loading, const struct shard_number *shard)
{
    const struct load *load = loading->load;
    const char *digits = load->name + shard->start + 1;
    unsigned first = shard->number == 0 ? 0 : 1, missing = 0;

    for (unsigned number = first; number <= shard->total && missing < MISSING_PARTS_MAX; number++) {
        const char *path = arena_printf(load->arena, "%.*s%0*u%s", (int)(digits - load->name),
                                        load->name, shard->digits, number, digits + shard->digits);
        struct source *part;

        if (!path)
            return out_of_memory(loading);
        /* A few writers count from 0, and then end either at the total or one before it. */
        if (first == 0 && number == shard->total &&
            !load->neighbours->find(load->neighbours->context, path))
            break;
        if (parse_part(loading, path, &part) == LOAD_FAILED)
            return LOAD_FAILED;
        missing += !source_present(part);
    }
    return LOAD_DONE;
}

static enum load_result finish(struct loading *loading, enum load_result result)
{
    const struct load *load = loading->load;
    struct model *model = loading->model;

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

    if (!add_source(&model->files, load->source))
        return out_of_memory(&loading);
    return finish(&loading, parse_file(&loading, load->source, load->name, NULL, format));
}

enum load_result load_weights(const struct load *load, struct model *model, struct error *error)
{
    struct loading loading = {.load = load, .model = model, .error = error};
    const struct format *promised = format_promised(load->name);
    struct shard_number shard;

    if (find_shard_number(load->name, &shard) &&
        (!load->alone || (promised && promised->parts_named)))
        return finish(&loading, load_parts(&loading, &shard));
    if (!add_source(&model->files, load->source))
        return out_of_memory(&loading);
    return finish(&loading, parse_file(&loading, load->source, load->name, NULL, NULL));
}

/* Drops the shard's copies of tensors that the index puts elsewhere, and counts the rest. */
static void match_shard(struct loading *loading, const struct weight_map *map,
                        const struct mapped_shard *shard, const struct source *part, size_t first)
{
    tensor_list *list = &loading->model->tensors;
    const char *index = source_path(loading->load->source);
    struct store *store = loading->load->store;
    size_t kept = first, mapped = 0;

    for (size_t i = first; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];
        const struct mapped_shard *home =
            map_get(&map->by_tensor, tensor->name, tensor->name_length);

        mapped += home == shard;
        if (!home || home == shard)
            list->items[kept++] = *tensor;
        else
            store_problem(store, PROBLEM_NOTE, source_path(part),
                          "its %.200s is left out, since %.200s has that tensor in %.200s",
                          tensor->name, index, home->path);
    }
    list->count = kept;
    if (mapped >= shard->tensors)
        return;
    loading->model->incomplete = true;
    store_problem(store, PROBLEM_NOTE, source_path(part),
                  "lacks %zu of the %zu tensors that %.300s lists in it; download both again",
                  shard->tensors - mapped, shard->tensors, index);
}

static enum load_result load_shards(struct loading *loading, const struct weight_map *map)
{
    struct model *model = loading->model;

    if (!add_source(&model->indexes, loading->load->source))
        return out_of_memory(loading);
    for (size_t i = 0; i < map->shards.count && model->tensors.count <= TENSOR_COUNT_MAX; i++) {
        size_t first = model->tensors.count;
        struct source *part;
        enum load_result result = parse_part(loading, map->shards.items[i]->path, &part);

        if (result == LOAD_FAILED)
            return result;
        if (result == LOAD_DONE)
            match_shard(loading, map, map->shards.items[i], part, first);
    }
    return LOAD_DONE;
}

static enum load_result load_weight_map(struct loading *loading, struct json_span document)
{
    struct weight_map map = {0};
    int found = weight_map_read(document, &map, loading->error);
    enum load_result result = found > 0 ? load_shards(loading, &map) : LOAD_OTHER;

    weight_map_free(&map);
    if (found < 0 && loading->error->code == ENOMEM)
        return LOAD_FAILED;
    if (found < 0)
        store_problem(loading->load->store, PROBLEM_LOST_CLAIMS, source_path(loading->load->source),
                      "%s", loading->error->text);
    return found < 0 ? LOAD_REFUSED : result;
}

enum load_result load_index(const struct load *load, struct json_span document, struct model *model,
                            struct error *error)
{
    struct loading loading = {.load = load, .model = model, .error = error};

    if (!add_source(&model->files, load->source))
        return out_of_memory(&loading);
    enum load_result result = parse_file(&loading, load->source, load->name, &document, NULL);
    return finish(&loading, result == LOAD_OTHER ? load_weight_map(&loading, document) : result);
}
