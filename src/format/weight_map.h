/* Hugging Face's shard index: which file holds each tensor. */
#ifndef FORMAT_WEIGHT_MAP_H
#define FORMAT_WEIGHT_MAP_H

#include "util/arena.h"
#include "util/json.h"
#include "util/map.h"

struct mapped_shard {
    const char *path;
    size_t tensors; /* how many are mapped to it */
};

struct weight_map {
    VEC(struct mapped_shard *) shards; /* in order of path */
    struct map by_path;
    struct map by_tensor; /* to its struct mapped_shard */
    struct arena arena;
};

/* 1 if the document is one, 0 if not. The caller zeroes map first, and frees it in any case. */
int weight_map_read(struct json_span document, struct weight_map *map, struct error *error);
void weight_map_free(struct weight_map *map);

#endif
