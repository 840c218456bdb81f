#include "util/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 8,
    CHUNK_MIN = 512,
    CHUNK_MAX = 256 * 1024
};

struct arena_chunk {
    struct arena_chunk *next;
};

static char *add_chunk(struct arena *arena, size_t size)
{
    struct arena_chunk *chunk = calloc(1, ALIGNMENT + size);

    if (!chunk)
        return NULL;
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    arena->total += size;
    return (char *)chunk + ALIGNMENT;
}

/* Under AddressSanitizer each object gets a chunk of its own, so that overruns are seen. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define CHUNK_PER_OBJECT 1
#endif
#endif
#if !defined(CHUNK_PER_OBJECT) && defined(__SANITIZE_ADDRESS__)
#define CHUNK_PER_OBJECT 1
#endif
#ifndef CHUNK_PER_OBJECT
#define CHUNK_PER_OBJECT 0
#endif

void *arena_alloc(struct arena *arena, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    if (CHUNK_PER_OBJECT)
        return add_chunk(arena, size);
    size = size ? (size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1) : ALIGNMENT;
    if (size > arena->left) {
        size_t room = arena->total < CHUNK_MAX ? arena->total + CHUNK_MIN : CHUNK_MAX;

        if (size > room / 4)
            return add_chunk(arena, size);
        char *start = add_chunk(arena, room);
        if (!start)
            return NULL;
        arena->next = start;
        arena->left = room;
    }
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

void *arena_array(struct arena *arena, size_t count, size_t item_size)
{
    size_t size;

    return __builtin_mul_overflow(count, item_size, &size) ? NULL : arena_alloc(arena, size);
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
    void *copy = arena_alloc(arena, size);

    if (copy && size)
        memcpy(copy, bytes, size);
    return copy;
}

char *arena_text(struct arena *arena, const char *text, size_t length)
{
    char *copy = length < SIZE_MAX ? arena_alloc(arena, length + 1) : NULL;

    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

char *arena_string(struct arena *arena, const char *text)
{
    return arena_text(arena, text, strlen(text));
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;
    char *text;

    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        return NULL;
    char *copy = arena_text(arena, text, (size_t)length);
    free(text);
    return copy;
}

struct arena *arena_child(struct arena *arena)
{
    struct arena *child = arena_alloc(arena, sizeof *child);

    if (child) {
        child->next_child = arena->first_child;
        arena->first_child = child;
    }
    return child;
}

void arena_free(struct arena *arena)
{
    for (struct arena *child = arena->first_child, *next; child; child = next) {
        next = child->next_child;
        arena_free(child);
    }
    while (arena->chunks) {
        struct arena_chunk *chunk = arena->chunks;

        arena->chunks = chunk->next;
        free(chunk);
    }
    *arena = (struct arena){0};
}
