#include "format/cursor.h"

#include <stdlib.h>

#include "format/format.h"
#include "util/checked.h"

enum {
    AHEAD_MIN = 128
};

int fetch_header(void *source, uint64_t offset, size_t length, void *out, struct error *error)
{
    return source_read_header(source, offset, length, out, error);
}

int fetch_unverified(void *source, uint64_t offset, size_t length, void *out, struct error *error)
{
    return source_read_unverified(source, offset, length, out, error);
}

struct cursor cursor_over(cursor_fetch fetch, void *context, uint64_t start, uint64_t end,
                          struct error *error)
{
    return (struct cursor){
        .position = min_u64(start, end),
        .end = end,
        .overrun = "is cut short or damaged: its header runs past its end; " DOWNLOAD_AGAIN,
        .error = error,
        .fetch = fetch,
        .context = context,
    };
}

struct cursor cursor_open(struct source *source, uint64_t start, uint64_t end, struct error *error)
{
    return cursor_over(fetch_header, source, start, min_u64(end, source_found_size(source)), error);
}

struct cursor cursor_open_header(struct source *source, uint64_t start, uint64_t end,
                                 struct error *error)
{
    struct cursor cursor =
        cursor_open(source, start, min_u64(end, start + HEADER_BYTES_MAX), error);

    if (end - start > HEADER_BYTES_MAX)
        cursor.overrun = "has a header larger than the limit of 256 MiB";
    return cursor;
}

static int copy_out(void *bytes, uint64_t offset, size_t length, void *out, struct error *error)
{
    (void)error;
    memcpy(out, (const uint8_t *)bytes + offset, length);
    return 0;
}

struct cursor cursor_over_memory(const void *bytes, size_t length, struct error *error)
{
    return cursor_over(copy_out, (void *)bytes, 0, length, error);
}

void cursor_close(struct cursor *cursor)
{
    free(cursor->window);
    cursor->window = NULL;
    cursor->window_length = 0;
}

void cursor_refuse(struct cursor *cursor, const char *format, ...)
{
    if (cursor->failed)
        return;
    cursor->failed = true;
    cursor->error->code = EINVAL;
    PRINT_ARGUMENTS(cursor->error->text, format);
}

static void overrun(struct cursor *cursor)
{
    cursor->overran |= !cursor->failed;
    cursor_refuse(cursor, "%s", cursor->overrun);
}

void cursor_out_of_memory(struct cursor *cursor)
{
    if (!cursor->failed)
        error_set(cursor->error, ENOMEM, "out of memory");
    cursor->failed = true;
}

bool cursor_holds(struct cursor *cursor, uint64_t count, uint64_t item_bytes)
{
    uint64_t length;

    if (!mul_u64(count, item_bytes, &length) || !range_fits(cursor->position, length, cursor->end))
        overrun(cursor);
    return !cursor->failed;
}

void cursor_seek(struct cursor *cursor, uint64_t position)
{
    if (position > cursor->end)
        overrun(cursor);
    else
        cursor->position = position;
}

void cursor_skip(struct cursor *cursor, uint64_t length)
{
    if (cursor_holds(cursor, length, 1))
        cursor->position += length;
}

static bool in_window(const struct cursor *cursor)
{
    return cursor->position >= cursor->window_start &&
           cursor->position - cursor->window_start <= cursor->window_length;
}

static size_t at_hand(const struct cursor *cursor)
{
    if (!in_window(cursor))
        return 0;
    return cursor->window_length - (size_t)(cursor->position - cursor->window_start);
}

/*
 * Whatever is fetched becomes part of the header, on which every tensor of the file depends. So the
 * read-ahead starts small after each jump, and never enters a block that was not asked for.
 */
static bool fill(struct cursor *cursor, size_t length)
{
    size_t kept = at_hand(cursor);

    if (!cursor->window && !(cursor->window = malloc(CURSOR_TAKE_MAX))) {
        cursor_out_of_memory(cursor);
        return false;
    }
    cursor->ahead = in_window(cursor) ? cursor->ahead + cursor->ahead / 2 : 0;
    cursor->ahead = (size_t)min_u64(max_u64(cursor->ahead, AHEAD_MIN), CURSOR_TAKE_MAX);

    uint64_t block_end = divide_up(cursor->position + length, BLOCK_BYTES) * BLOCK_BYTES;
    uint64_t room = min_u64(block_end, cursor->end) - cursor->position;
    size_t wanted = (size_t)max_u64(length, min_u64(cursor->ahead, room));

    memmove(cursor->window, cursor->window + cursor->window_length - kept, kept);
    cursor->window_start = cursor->position;
    cursor->window_length = wanted;
    cursor->failed = cursor->fetch(cursor->context, cursor->position + kept, wanted - kept,
                                   cursor->window + kept, cursor->error) < 0;
    return !cursor->failed;
}

const uint8_t *cursor_take(struct cursor *cursor, size_t length)
{
    if (length > CURSOR_TAKE_MAX)
        overrun(cursor);
    if (!cursor_holds(cursor, length, 1))
        return NULL;
    if (length == 0)
        return (const uint8_t *)"";
    if (at_hand(cursor) < length && !fill(cursor, length))
        return NULL;
    const uint8_t *bytes = cursor->window + (cursor->position - cursor->window_start);
    cursor->position += length;
    return bytes;
}

const uint8_t *cursor_take_some(struct cursor *cursor, size_t *length)
{
    if (!cursor_holds(cursor, 1, 1) || (at_hand(cursor) == 0 && !fill(cursor, 1)))
        return NULL;
    *length = (size_t)min_u64(at_hand(cursor), cursor->end - cursor->position);
    return cursor_take(cursor, *length);
}

bool cursor_read(struct cursor *cursor, void *out, size_t length)
{
    if (!cursor_holds(cursor, length, 1))
        return false;
    for (size_t done = 0; done < length;) {
        size_t step = (size_t)min_u64(length - done, CURSOR_TAKE_MAX);
        const uint8_t *bytes = cursor_take(cursor, step);

        if (!bytes)
            return false;
        memcpy((uint8_t *)out + done, bytes, step);
        done += step;
    }
    return true;
}

bool cursor_append(struct cursor *cursor, struct buf *out, uint64_t length)
{
    if (!cursor_holds(cursor, length, 1))
        return false;
    char *room = length < SIZE_MAX ? buf_extend(out, (size_t)length) : NULL;
    if (!room) {
        cursor_out_of_memory(cursor);
        return false;
    }
    return cursor_read(cursor, room, (size_t)length);
}

uint64_t cursor_number(struct cursor *cursor, size_t bytes)
{
    const uint8_t *at = cursor_take(cursor, bytes);
    uint64_t value = 0;

    for (size_t i = 0; at && i < bytes; i++)
        value = value << 8 | at[cursor->big_endian ? i : bytes - 1 - i];
    return value;
}

int64_t cursor_signed(struct cursor *cursor, size_t bytes)
{
    uint64_t sign = bytes ? (uint64_t)1 << (8 * bytes - 1) : 0;

    return (int64_t)((cursor_number(cursor, bytes) ^ sign) - sign);
}

uint64_t cursor_varint(struct cursor *cursor)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = cursor_number(cursor, 1);

        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor_refuse(cursor, "is damaged: it has a number of more than 64 bits; " DOWNLOAD_AGAIN);
    return 0;
}

double cursor_real(struct cursor *cursor, size_t bytes)
{
    uint64_t bits = cursor_number(cursor, bytes);
    float narrow;
    double wide;

    memcpy(&narrow, &bits, sizeof narrow);
    memcpy(&wide, &bits, sizeof wide);
    return bytes == sizeof narrow ? (double)narrow : wide;
}
