/* Makes a checkpoint of one weight file, of numbered parts, or of an index and its shards. */
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "format/weight_map.h"
#include "tree/internal.h"
#include "util/path.h"
#include "util/text.h"

enum {
    MISSING_PARTS_MAX = 100 /* that are listed: a name can promise a million */
};

struct loading {
    struct build *build;
    struct checkpoint *checkpoint;
    const struct named_file *entry; /* the file that is being parsed */
    uint64_t tensors_promised;      /* by a split GGUF */
};

struct checkpoint *checkpoint_new(struct build *build, const char *path)
{
    struct checkpoint *checkpoint = arena_alloc(&build->tree->arena, sizeof *checkpoint);

    if (!checkpoint || !(checkpoint->folder = folder_of(build, path)) ||
        !VEC_PUSH(&build->tree->checkpoints, checkpoint)) {
        error_set(build->error, ENOMEM, "out of memory");
        return NULL;
    }
    checkpoint->path = path;
    checkpoint->decoded = &checkpoint->params;
    return split_stem(build, checkpoint) == 0 ? checkpoint : NULL;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    tensor_set_free(&checkpoint->params);
    tensor_set_free(&checkpoint->merged);
    free(checkpoint->indexes.items);
    free(checkpoint->headers.items);
    free(checkpoint->files.items);
}

static int add_source(struct loading *loading, source_list *list, struct source *source)
{
    if (!source || (list->count > 0 && list->items[list->count - 1] == source))
        return 0;
    return VEC_PUSH(list, source) ? 0 : fail_memory(loading->build->error);
}

static struct source *find_sibling(void *context, const char *path)
{
    struct loading *loading = context;
    struct named_file sibling;

    if (catalog_sibling(loading->build, loading->entry, path, &sibling) < 0 ||
        add_source(loading, &loading->checkpoint->files, sibling.source) < 0 ||
        source_claim(sibling.source, &(struct claim){.origin = source_path(loading->entry->source)},
                     loading->build->error) < 0)
        return NULL;
    return sibling.source;
}

static void note_problem(void *context, const char *text)
{
    const struct loading *loading = context;

    store_problem(loading->build->store, PROBLEM_NOTE, source_path(loading->entry->source), "%s",
                  text);
}

static int keep_results(struct loading *loading, const struct parse *parse)
{
    struct checkpoint *checkpoint = loading->checkpoint;

    if (!checkpoint->format) {
        checkpoint->format = parse->format->name;
        checkpoint->rank = parse->format->rank;
    }
    if (!checkpoint->metadata && parse->metadata.length > 0 &&
        !(checkpoint->metadata = arena_string(parse->arena, parse->metadata.data)))
        return fail_memory(loading->build->error);
    checkpoint->incomplete |= parse->incomplete;
    if (parse->parts > 1)
        loading->tensors_promised = parse->tensors_in_all_parts;
    if (add_source(loading, &checkpoint->indexes, loading->entry->named_by) < 0)
        return -1;
    return add_source(loading, &checkpoint->headers, parse->source);
}

/* 1 if it was read, 2 if it is bad and has been reported, 0 if it is not a weight file. */
static int parse_file(struct loading *loading, const struct named_file *entry,
                      const struct json_span *json)
{
    struct build *build = loading->build;
    struct parse parse = {
        .arena = &build->tree->arena,
        .source = entry->source,
        .name = path_name(entry->path),
        .json = json ? *json : (struct json_span){0},
        .tensors = &loading->checkpoint->params.list,
        .context = loading,
        .sibling = find_sibling,
        .problem = note_problem,
    };

    size_t mark = source_header_mark(entry->source);

    loading->entry = entry;
    int result = (json ? format_parse_json : format_parse_binary)(&parse, build->error);
    if (result == 0 && parse.metadata.failed)
        result = fail_memory(build->error);
    if (result < 0)
        result = report_file(build, json ? PROBLEM_LOST_CLAIMS : PROBLEM_NOTE, entry->source) < 0
                     ? -1
                     : 2;
    else if (parse.format)
        result = keep_results(loading, &parse) < 0 ? -1 : 1;
    if (result != 1 && !json)
        source_forget_headers(entry->source, mark);
    buf_free(&parse.metadata);
    loading->entry = NULL;
    return result;
}

/* One of several files. If it cannot be read, the checkpoint lacks its tensors. */
static int parse_part(struct loading *loading, const struct named_file *part, const char *origin)
{
    struct build *build = loading->build;
    int result = source_present(part->source) ? parse_file(loading, part, NULL) : 2;

    if (result == 0)
        store_problem(build->store, PROBLEM_NOTE, source_path(part->source),
                      "is not a weight file, though %.300s needs it as one; download it again",
                      origin);
    loading->checkpoint->incomplete |= result != 1;
    if (result < 0 ||
        source_claim(part->source, &(struct claim){.origin = origin}, build->error) < 0 ||
        add_source(loading, &loading->checkpoint->files, part->source) < 0)
        return -1;
    return result;
}

/* The entry's path, with another part's number. */
static const char *part_path(struct build *build, const struct named_file *entry,
                             const struct shard_number *shard, unsigned number)
{
    const char *digits = path_name(entry->path) + shard->start + 1;

    return arena_printf(&build->arena, "%.*s%0*u%s", (int)(digits - entry->path), entry->path,
                        shard->digits, number, digits + shard->digits);
}

static int load_parts(struct loading *loading, const struct named_file *entry,
                      const struct shard_number *shard)
{
    struct build *build = loading->build;
    unsigned first = shard->number == 0 ? 0 : 1, missing = 0;

    for (unsigned number = first; number <= shard->total && missing < MISSING_PARTS_MAX; number++) {
        const char *path = part_path(build, entry, shard, number);
        struct named_file part;

        if (!path)
            return fail_memory(build->error);
        /* A few writers count from 0, and then end either at the total or one before it. */
        if (first == 0 && number == shard->total && !catalog_find(build, path))
            break;
        if (catalog_sibling(build, entry, path_name(path), &part) < 0 ||
            parse_part(loading, &part, source_path(entry->source)) < 0)
            return -1;
        missing += !source_present(part.source);
    }
    return 1;
}

static int finish(struct loading *loading, const struct named_file *entry, int result)
{
    struct build *build = loading->build;
    struct checkpoint *checkpoint = loading->checkpoint;
    size_t count = checkpoint->params.list.count;

    if (result > 0 && count > TENSOR_COUNT_MAX) {
        store_problem(build->store, PROBLEM_NOTE, source_path(entry->source),
                      "has more than the limit of %s tensors", grouped(TENSOR_COUNT_MAX).text);
        count = 0;
    }
    if (result > 0 && loading->tensors_promised && loading->tensors_promised != count) {
        checkpoint->incomplete = true;
        store_problem(build->store, PROBLEM_NOTE, source_path(entry->source),
                      "is part of a split model of %s tensors, of which %s were found; all parts "
                      "must be there, named NAME-00001-of-0000N.gguf",
                      grouped(loading->tensors_promised).text, grouped(count).text);
    }
    build->tensors_found += count;
    if (count == 0) {
        checkpoint_free(checkpoint);
        build->tree->checkpoints.count--;
    }
    return result < 0 ? -1 : result > 0;
}

int load_binary(struct build *build, const struct named_file *entry)
{
    struct loading loading = {.build = build, .checkpoint = checkpoint_new(build, entry->path)};
    struct shard_number shard;

    if (!loading.checkpoint || take(build, entry->path) < 0)
        return -1;
    /* The first part of a split GGUF is how the whole is named; any other shard is just itself. */
    if (find_shard_number(path_name(entry->path), &shard) &&
        (entry->source != build->named || ends_with(entry->path, ".gguf")))
        return finish(&loading, entry, load_parts(&loading, entry, &shard));
    int result = add_source(&loading, &loading.checkpoint->files, entry->source);
    return finish(&loading, entry, result < 0 ? -1 : parse_file(&loading, entry, NULL));
}

/* Drops the shard's copies of tensors that the index puts elsewhere, and counts the rest. */
static void match_shard(struct loading *loading, const struct weight_map *map,
                        const struct mapped_shard *shard, const struct named_file *part,
                        size_t first)
{
    tensor_list *list = &loading->checkpoint->params.list;
    const char *index = source_path(loading->checkpoint->indexes.items[0]);
    struct store *store = loading->build->store;
    size_t kept = first, mapped = 0;

    for (size_t i = first; i < list->count; i++) {
        const struct tensor *tensor = &list->items[i];
        const struct mapped_shard *home =
            map_get(&map->by_tensor, tensor->name, tensor->name_length);

        mapped += home == shard;
        if (!home || home == shard)
            list->items[kept++] = *tensor;
        else
            store_problem(store, PROBLEM_NOTE, source_path(part->source),
                          "its %.200s is left out, since %.200s has that tensor in %.200s",
                          tensor->name, index, home->path);
    }
    list->count = kept;
    if (mapped >= shard->tensors)
        return;
    loading->checkpoint->incomplete = true;
    store_problem(store, PROBLEM_NOTE, source_path(part->source),
                  "lacks %zu of the %zu tensors that %.300s lists in it; download both again",
                  shard->tensors - mapped, shard->tensors, index);
}

static int load_shards(struct loading *loading, const struct named_file *index,
                       const struct weight_map *map)
{
    struct build *build = loading->build;
    struct checkpoint *checkpoint = loading->checkpoint;

    if (add_source(loading, &checkpoint->indexes, index->source) < 0)
        return -1;
    for (size_t i = 0; i < map->shards.count; i++) {
        size_t first = checkpoint->params.list.count;
        struct named_file part;

        if (first > TENSOR_COUNT_MAX)
            break;
        if (catalog_sibling(build, index, map->shards.items[i]->path, &part) < 0)
            return -1;
        int result = parse_part(loading, &part, source_path(index->source));
        if (result < 0)
            return -1;
        if (result == 1)
            match_shard(loading, map, map->shards.items[i], &part, first);
    }
    return 1;
}

int load_json(struct build *build, const struct named_file *entry, struct json_span document)
{
    struct loading loading = {.build = build, .checkpoint = checkpoint_new(build, entry->path)};
    struct weight_map map = {0};

    if (!loading.checkpoint || add_source(&loading, &loading.checkpoint->files, entry->source) < 0)
        return -1;
    int result = parse_file(&loading, entry, &document);
    if (result == 0) {
        result = weight_map_read(document, &map, build->error);
        if (result > 0)
            result = load_shards(&loading, entry, &map);
    }
    weight_map_free(&map);
    return finish(&loading, entry, result);
}
