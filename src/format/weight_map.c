#include "format/weight_map.h"

#include <stdlib.h>
#include <string.h>

#include "reader/tensor.h"
#include "util/text.h"

static struct mapped_shard *shard_for(struct weight_map *map, const struct buf *path)
{
    struct mapped_shard *shard = map_get(&map->by_path, path->data, path->length);

    if (shard)
        return shard;
    shard = arena_alloc(&map->arena, sizeof *shard);
    if (!shard || !(shard->path = arena_text(&map->arena, path->data, path->length)) ||
        !map_put(&map->by_path, shard->path, path->length, shard) || !VEC_PUSH(&map->shards, shard))
        return NULL;
    return shard;
}

static int add_tensor(struct weight_map *map, const struct buf *name, const struct buf *path,
                      struct error *error)
{
    if (name->failed || path->failed)
        return fail_memory(error);
    if (path->length == 0 || strlen(path->data) != path->length)
        return fail(error, "weight_map gives no file name for %.200s", buf_text(name));
    if (map_get(&map->by_tensor, buf_text(name), name->length))
        return fail(error, "weight_map lists %.200s twice", buf_text(name));
    if (map->by_tensor.count == TENSOR_COUNT_MAX)
        return fail(error, "lists more than the limit of %s tensors",
                    grouped(TENSOR_COUNT_MAX).text);
    struct mapped_shard *shard = shard_for(map, path);
    const char *key = arena_text(&map->arena, buf_text(name), name->length);
    if (!shard || !key || !map_put(&map->by_tensor, key, name->length, shard))
        return fail_memory(error);
    shard->tensors++;
    return 0;
}

static int compare_shards(const void *a, const void *b)
{
    return natural_compare((*(struct mapped_shard *const *)a)->path,
                           (*(struct mapped_shard *const *)b)->path);
}

int weight_map_read(struct json_span document, struct weight_map *map, struct error *error)
{
    struct json_span table, key, value;
    struct buf name = {0}, path = {0};
    int result = 0;

    if (!json_member(document, "weight_map", &table) || !json_is_object(table))
        return 0;
    for (struct json_iter iter = json_iterate(table);
         result == 0 && json_next(&iter, &key, &value);) {
        buf_truncate(&name, 0);
        buf_truncate(&path, 0);
        json_unquote(&name, key);
        json_unquote(&path, value);
        result = add_tensor(map, &name, &path, error);
    }
    VEC_SORT(&map->shards, compare_shards);
    buf_free(&name);
    buf_free(&path);
    return result < 0 ? -1 : 1;
}

void weight_map_free(struct weight_map *map)
{
    free(map->shards.items);
    map_free(&map->by_path);
    map_free(&map->by_tensor);
    arena_free(&map->arena);
}
