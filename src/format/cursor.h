/*
 * The one way that parsers read a header: bounds-checked, buffered and sparing.
 *
 * The first failure fills the error and sets "failed". From then on reads give zeros or NULL, so a
 * parser may read several fields and check once, but must check in every loop.
 */
#ifndef FORMAT_CURSOR_H
#define FORMAT_CURSOR_H

#include "verify/source.h"

enum {
    CURSOR_TAKE_MAX = BLOCK_BYTES
};

typedef int (*cursor_fetch)(void *context, uint64_t offset, size_t length, void *out,
                            struct error *error);

/* These two take a source. Nothing may rest on what the second gives. */
int fetch_header(void *source, uint64_t offset, size_t length, void *out, struct error *error);
int fetch_unverified(void *source, uint64_t offset, size_t length, void *out, struct error *error);

struct cursor {
    uint64_t position;
    uint64_t end;
    const char *overrun; /* the error for a read past end */
    bool big_endian;
    bool failed;
    bool overran; /* the failure was a read past end */
    struct error *error;

    cursor_fetch fetch;
    void *context;
    uint8_t *window;
    uint64_t window_start;
    size_t window_length;
    size_t ahead;
};

/* Over [start, end) of a file. Close it whatever happens. */
struct cursor cursor_open(struct source *source, uint64_t start, uint64_t end, struct error *error);
/* Over a header at start, whose length is not known until it has been read. */
struct cursor cursor_open_header(struct source *source, uint64_t start, uint64_t end,
                                 struct error *error);
/* Over other bytes. Without cursor_seek and cursor_skip, each is fetched once and in order. */
struct cursor cursor_over(cursor_fetch fetch, void *context, uint64_t start, uint64_t end,
                          struct error *error);
/* Over bytes in memory, which must outlive it. */
struct cursor cursor_over_memory(const void *bytes, size_t length, struct error *error);
void cursor_close(struct cursor *cursor);

/* 0, or -1 if the cursor has failed. */
static inline int cursor_status(const struct cursor *cursor)
{
    return cursor->failed ? -1 : 0;
}

/* Fails the cursor, unless it has failed already. */
void cursor_refuse(struct cursor *cursor, const char *format, ...) PRINTF_LIKE(2);
void cursor_out_of_memory(struct cursor *cursor);
/* The same as an expression that is -1. */
#define cursor_fail(cursor, ...) (cursor_refuse(cursor, __VA_ARGS__), -1)

/* Whether count items of this size can still come. If not, the cursor fails. */
bool cursor_holds(struct cursor *cursor, uint64_t count, uint64_t item_bytes);
void cursor_seek(struct cursor *cursor, uint64_t position);
void cursor_skip(struct cursor *cursor, uint64_t length);

/* The next bytes, at most CURSOR_TAKE_MAX, valid until the next call. */
const uint8_t *cursor_take(struct cursor *cursor, size_t length);
/* As many bytes as are at hand, and at least one. */
const uint8_t *cursor_take_some(struct cursor *cursor, size_t *length);
bool cursor_read(struct cursor *cursor, void *out, size_t length);
/* Appends the next bytes to a string. */
bool cursor_append(struct cursor *cursor, struct buf *out, uint64_t length);
/* An unsigned number of 1 to 8 bytes. */
uint64_t cursor_number(struct cursor *cursor, size_t bytes);
/* The same in two's complement. */
int64_t cursor_signed(struct cursor *cursor, size_t bytes);
/* An unsigned number in groups of 7 bits, the lowest first. */
uint64_t cursor_varint(struct cursor *cursor);
/* An IEEE number of 4 or 8 bytes. */
double cursor_real(struct cursor *cursor, size_t bytes);

#endif
