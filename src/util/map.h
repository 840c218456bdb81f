/* A hash table from byte strings to pointers. A zeroed map is empty. */
#ifndef UTIL_MAP_H
#define UTIL_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map {
    struct map_slot *slots;
    size_t count;
    size_t capacity;
};

/* A hash with a secret key, so that a file cannot be made of names that collide. */
uint64_t hash_bytes(const void *bytes, size_t length);

/* NULL if the key is absent. */
void *map_get(const struct map *map, const void *key, size_t length);
/* Adds or replaces. The key is not copied and the value is not NULL. False when memory runs out. */
bool map_put(struct map *map, const void *key, size_t length, void *value);
void *map_find(const struct map *map, const char *key);
bool map_add(struct map *map, const char *key, void *value);
/* The key need not be there. */
void map_remove(struct map *map, const void *key, size_t length);
void map_drop(struct map *map, const char *key);
/* The values in no order, from *position = 0 until NULL. The map may not change meanwhile. */
void *map_next(const struct map *map, size_t *position);
void map_free(struct map *map);

#endif
