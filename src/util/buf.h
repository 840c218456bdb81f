/* Growing byte strings and arrays. A zeroed one is empty. */
#ifndef UTIL_BUF_H
#define UTIL_BUF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "util/error.h"

/* When memory runs out, failed is set and later additions do nothing: check it once, at the end. */
struct buf {
    char *data; /* NULL, or followed by a NUL */
    size_t length;
    size_t capacity;
    bool failed;
};

/* Lengthens the string and returns the new, unset bytes, or NULL. */
char *buf_extend(struct buf *buf, size_t length);
void buf_add(struct buf *buf, const void *bytes, size_t length);
void buf_puts(struct buf *buf, const char *text);
void buf_putc(struct buf *buf, char c);
void buf_fill(struct buf *buf, char c, size_t count);
void buf_put_u64(struct buf *buf, uint64_t value);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
void buf_truncate(struct buf *buf, size_t length);
/* The content; "" if there is none. */
const char *buf_text(const struct buf *buf);
void buf_free(struct buf *buf);

/* An array: VEC(int) list = {0}; VEC_PUSH(&list, 7); free(list.items). */
#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type cannot be in parentheses */     \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Appends a value. False when memory runs out. */
#define VEC_PUSH(vec, ...)                                                                         \
    (((vec)->items = vec_grow((vec)->items, (vec)->count, &(vec)->capacity,                        \
                              sizeof(__typeof__(*(vec)->items)))),                                 \
     (vec)->items && (vec)->count < (vec)->capacity                                                \
         ? ((vec)->items[(vec)->count++] = (__VA_ARGS__), true)                                    \
         : false)

/* Sorts a VEC, which may be empty. */
#define VEC_SORT(vec, compare)                                                                     \
    vec_sort((vec)->items, (vec)->count, sizeof(__typeof__(*(vec)->items)), compare)

/* Returns the array with room for one more item, or as it was. */
void *vec_grow(void *items, size_t count, size_t *capacity, size_t item_size);
void vec_sort(void *items, size_t count, size_t item_size,
              int (*compare)(const void *, const void *));

#endif
