#include "util/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *buf_extend(struct buf *buf, size_t length)
{
    if (buf->failed || length > SIZE_MAX / 4 - buf->length) {
        buf->failed = true;
        return NULL;
    }
    size_t needed = buf->length + length + 1;
    if (!buf->data || needed > buf->capacity) {
        size_t capacity = needed > buf->capacity * 2 ? needed + 64 : buf->capacity * 2;
        char *data = realloc(buf->data, capacity);

        if (!data) {
            buf->failed = true;
            return NULL;
        }
        buf->data = data;
        buf->capacity = capacity;
    }
    char *start = buf->data + buf->length;
    buf->length += length;
    buf->data[buf->length] = '\0';
    return start;
}

void buf_add(struct buf *buf, const void *bytes, size_t length)
{
    char *start = buf_extend(buf, length);

    if (start && length)
        memcpy(start, bytes, length);
}

void buf_puts(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_putc(struct buf *buf, char c)
{
    buf_add(buf, &c, 1);
}

void buf_fill(struct buf *buf, char c, size_t count)
{
    char *start = buf_extend(buf, count);

    if (start)
        memset(start, c, count);
}

void buf_put_u64(struct buf *buf, uint64_t value)
{
    char digits[20];
    size_t at = sizeof digits;

    do {
        digits[--at] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    buf_add(buf, digits + at, sizeof digits - at);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *start = length < 0 ? NULL : buf_extend(buf, (size_t)length);
    if (!start) {
        buf->failed = true;
        return;
    }
    va_start(args, format);
    vsnprintf(start, (size_t)length + 1, format, args);
    va_end(args);
}

void buf_truncate(struct buf *buf, size_t length)
{
    if (length < buf->length) {
        buf->length = length;
        buf->data[length] = '\0';
    }
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

void *vec_grow(void *items, size_t count, size_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    size_t wanted = *capacity + *capacity / 2 + 4;
    void *grown = reallocarray(items, wanted, item_size);
    if (!grown)
        return items;
    *capacity = wanted;
    return grown;
}

void vec_sort(void *items, size_t count, size_t item_size,
              int (*compare)(const void *, const void *))
{
    if (count > 1)
        qsort(items, count, item_size, compare);
}
