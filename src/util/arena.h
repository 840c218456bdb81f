/* Memory that is freed all at once. A zeroed arena is empty. Not thread-safe. */
#ifndef UTIL_ARENA_H
#define UTIL_ARENA_H

#include <stddef.h>

#include "util/error.h"

struct arena {
    struct arena_chunk *chunks;
    char *next;
    size_t left;
    size_t total; /* bytes taken from malloc, for callers that keep a budget */
    struct arena *first_child;
    struct arena *next_child;
};

/* All return NULL when memory runs out. Memory is zeroed and aligned to 8 bytes. */
void *arena_alloc(struct arena *arena, size_t size);
void *arena_array(struct arena *arena, size_t count, size_t item_size);
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
/* Copies length bytes and adds a NUL. */
char *arena_text(struct arena *arena, const char *text, size_t length);
char *arena_string(struct arena *arena, const char *text);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);
/* An empty arena that is freed with this one, and that another thread may use meanwhile. */
struct arena *arena_child(struct arena *arena);

void arena_free(struct arena *arena);

#endif
