/* A Hugging Face shard index, held against the files that are really there. */
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "format/loading.h"
#include "format/record.h"
#include "format/weight_map.h"
#include "verify/parts.h"

enum {
    SUCCESSORS_MAX = 4 /* other saves that are tried in place of a stale index's */
};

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

        mapped += home == shard || loading->model->format->index_renames;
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

static struct source *find(const struct load *load, const char *path)
{
    return load->neighbours->find(load->neighbours->context, path);
}

static void expect_shards(const struct load *load, const struct weight_map *map)
{
    source_list parts = {0};

    for (size_t i = 0; i < map->shards.count; i++) {
        struct source *part = find(load, map->shards.items[i]->path);

        if (part && !VEC_PUSH(&parts, part))
            break;
    }
    if (parts.count > 0)
        loading_expect_parts(&parts, map->shards.items[0]->path);
}

/* A trainer that saves over a folder writes the index last. False when memory runs out. */
static bool withhold_if_saved_over(struct loading *loading, struct source *part, size_t first)
{
    const struct load *load = loading->load;
    tensor_list *list = &loading->model->tensors;
    struct error reason;

    if (!source_is_saved_over(part, load->source, true))
        return true;
    loading->model->incomplete = true;
    store_problem(load->store, PROBLEM_UNFINISHED, source_path(part), SAVED_OVER,
                  source_path(load->source));
    error_set(&reason, EINVAL, "%.300s: " SAVED_OVER, source_path(part), source_path(load->source));
    for (size_t i = first; i < list->count; i++) {
        if (!(list->items[i].data =
                  reader_broken(load->arena, list->items[i].data->size, reason.text)))
            return false;
    }
    return true;
}

static enum load_result load_shards(struct loading *loading, const struct weight_map *map)
{
    struct model *model = loading->model;

    if (!VEC_PUSH(&model->indexes, loading->load->source))
        return fail_memory(loading->error);
    expect_shards(loading->load, map);
    for (size_t i = 0; i < map->shards.count && model->tensors.count <= TENSOR_COUNT_MAX; i++) {
        size_t first = model->tensors.count;
        struct source *part;
        enum load_result result = loading_parse_part(loading, map->shards.items[i]->path, &part);

        if (result == LOAD_FAILED)
            return result;
        if (result != LOAD_DONE)
            continue;
        match_shard(loading, map, map->shards.items[i], part, first);
        if (!withhold_if_saved_over(loading, part, first))
            return fail_memory(loading->error);
    }
    return LOAD_DONE;
}

/* ---- Files that the index does not list ---- */

/* The weight files beside an index that have its stem and the extension of its shards. */
struct namesakes {
    struct arena arena;
    struct name_parts parts;
    VEC(const char *) names;
};

static int add_namesake(void *context, const char *name, bool folder, struct error *error)
{
    struct namesakes *namesakes = context;
    struct name_parts parts;

    if (folder || format_role(name) != ROLE_WEIGHTS)
        return 0;
    if (!format_split_name(&namesakes->arena, name, &parts))
        return fail_memory(error);
    if (strcmp(parts.stem, namesakes->parts.stem) != 0 ||
        strcmp(parts.extension, namesakes->parts.extension) != 0)
        return 0;
    const char *kept = arena_string(&namesakes->arena, name);
    return kept && VEC_PUSH(&namesakes->names, kept) ? 0 : fail_memory(error);
}

static int find_namesakes(const struct load *load, struct namesakes *namesakes, struct error *error)
{
    if (!format_split_name(&namesakes->arena, load->name, &namesakes->parts))
        return fail_memory(error);
    return load->neighbours->list(load->neighbours->context, "", add_namesake, namesakes, error);
}

/* Says that a file which is there belongs to this checkpoint. False when memory runs out. */
static bool adopt(const struct load *load, const char *path)
{
    return load->neighbours->require(load->neighbours->context, path) != NULL;
}

/* How many shards a name says that there are, or 0. */
static unsigned total_in(const char *name)
{
    struct shard_number shard;

    return find_shard_number(name, &shard) ? shard.total : 0;
}

/* A shard of the same save is part of this checkpoint, though its loader would not read it. */
static enum load_result name_omitted(struct loading *loading, const struct weight_map *map,
                                     const struct namesakes *namesakes)
{
    const struct load *load = loading->load;

    for (size_t i = 0; i < namesakes->names.count; i++) {
        const char *name = namesakes->names.items[i];
        bool omitted = total_in(name) == total_in(map->shards.items[0]->path) &&
                       !map_find(&map->by_path, name);
        struct source *shard = omitted ? find(load, name) : NULL;

        if (!shard)
            continue;
        if (!adopt(load, name) || !loading_add_file(loading, shard, name))
            return fail_memory(loading->error);
        loading->model->incomplete = true;
        store_problem(load->store, PROBLEM_NOTE, source_path(shard),
                      "is a shard that %.300s does not list, so its tensors are not shown",
                      source_path(load->source));
    }
    return LOAD_DONE;
}

static bool holds_all(const struct model *model, const struct weight_map *map)
{
    size_t held = 0;

    for (size_t i = 0; i < model->tensors.count; i++)
        held += map_get(&map->by_tensor, model->tensors.items[i].name,
                        model->tensors.items[i].name_length) != NULL;
    return !model->incomplete && held == map->by_tensor.count;
}

/* Takes over the model of this file and its other parts, if it is what the index describes. */
static enum load_result try_successor(struct loading *loading, const struct weight_map *map,
                                      const char *name)
{
    struct load load = *loading->load;
    struct model model = {0};

    load.source = find(&load, name);
    load.name = name;
    load.alone = false;
    enum load_result result =
        load.source ? load_weights(&load, &model, loading->error) : LOAD_OTHER;
    if (result != LOAD_FAILED && !holds_all(&model, map))
        result = LOAD_OTHER;
    if (result == LOAD_DONE && !adopt(&load, name))
        result = fail_memory(loading->error);
    for (size_t i = 0; result == LOAD_DONE && i < model.files.count; i++) {
        if (!VEC_PUSH(&loading->model->files, model.files.items[i]))
            result = fail_memory(loading->error);
    }
    if (result == LOAD_DONE) {
        source_list own = model.files;

        model.files = loading->model->files;
        *loading->model = model;
        model = (struct model){.files = own};
        store_problem(load.store, PROBLEM_NOTE, source_path(loading->load->source),
                      "is stale: none of its shards is there, and its tensors are shown from "
                      "%.300s%s; delete it",
                      name, total_in(name) > 1 ? " and the rest" : "");
    }
    model_free(&model);
    return result;
}

/* A model that is saved again in fewer or more shards can leave its old index behind. */
static enum load_result load_successor(struct loading *loading, const struct weight_map *map,
                                       const struct namesakes *namesakes)
{
    enum load_result result = LOAD_OTHER;
    size_t tries = 0;

    for (size_t i = 0; i < namesakes->names.count && result == LOAD_OTHER && tries < SUCCESSORS_MAX;
         i++) {
        const char *name = namesakes->names.items[i];
        struct shard_number shard;

        if (!find_shard_number(name, &shard) || shard.number == 1) {
            result = try_successor(loading, map, name);
            tries++;
        }
    }
    return result;
}

static enum load_result load_listed(struct loading *loading, const struct weight_map *map)
{
    struct namesakes namesakes = {0};
    enum load_result result = LOAD_OTHER;
    size_t absent = 0;

    while (absent < map->shards.count && !find(loading->load, map->shards.items[absent]->path))
        absent++;
    bool all_absent = absent > 0 && absent == map->shards.count;
    bool has_gaps =
        map->shards.count > 0 && map->shards.count < total_in(map->shards.items[0]->path);

    if ((all_absent || has_gaps) && find_namesakes(loading->load, &namesakes, loading->error) < 0)
        result = LOAD_FAILED;
    else if (all_absent)
        result = load_successor(loading, map, &namesakes);
    if (result == LOAD_OTHER) {
        result = load_shards(loading, map);
        if (result == LOAD_DONE && has_gaps)
            result = name_omitted(loading, map, &namesakes);
    }
    free(namesakes.names.items);
    arena_free(&namesakes.arena);
    return result;
}

/* Trainers for reinforcement learning publish a step as its difference from the one before. */
static bool is_difference(struct json_span document)
{
    static const char *const key[] = {"delta_encoding"};
    struct json_span encoding;

    record_fields(json_find(document, "metadata"), key, 1, &encoding);
    return encoding.length > 0 && encoding.text[0] != 'f' && !json_string_equals(encoding, "");
}

/* Its shards are taken all the same, or each would be shown as a checkpoint of bytes. */
static enum load_result refuse_difference(struct loading *loading, const struct weight_map *map)
{
    const struct load *load = loading->load;

    for (size_t i = 0; i < map->shards.count; i++) {
        if (!adopt(load, map->shards.items[i]->path))
            return fail_memory(loading->error);
    }
    store_problem(load->store, PROBLEM_NOTE, source_path(load->source),
                  "lists a compressed difference from another step (delta_encoding), not weights; "
                  "apply it to that step with the trainer that wrote it");
    return LOAD_REFUSED;
}

enum load_result shard_index_load(struct loading *loading, struct json_span document)
{
    struct weight_map map = {0};
    int found = weight_map_read(document, &map, loading->error);
    enum load_result result = LOAD_OTHER;

    if (found > 0)
        result = (is_difference(document) ? refuse_difference : load_listed)(loading, &map);
    weight_map_free(&map);
    if (found < 0 && loading->error->code == ENOMEM)
        return LOAD_FAILED;
    if (found < 0)
        store_problem(loading->load->store, PROBLEM_LOST_CLAIMS, source_path(loading->load->source),
                      "%s", loading->error->text);
    return found < 0 ? LOAD_REFUSED : result;
}
