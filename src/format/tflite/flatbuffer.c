#include "format/tflite/flatbuffer.h"

#include <stdlib.h>

#include "format/format.h"
#include "util/checked.h"

#define MALFORMED "is damaged: its FlatBuffer does not hold together; " DOWNLOAD_AGAIN

enum {
    FLAT_VISITS_BASE = 1 << 18,
    FLAT_VISITS_PER_BYTE = 4,
    FLAT_VISITS_MAX = 1 << 25,
    PAGE_VISITS = 32, /* what fetching one counts as */
    PAGE_BYTES = 512,
    PAGES = 509,
    OFFSET_BYTES = 4,
    VTABLE_HEAD_BYTES = 4, /* its own size, and the table's */
};

/* A walk goes back and forth between a few places, and fetching from the file is slow. */
struct flat_page {
    uint64_t end; /* in the file; 0 while it is empty */
    uint8_t bytes[PAGE_BYTES];
};

static void spend(struct flatbuffer *flat, uint64_t visits)
{
    if (visits > flat->budget)
        cursor_refuse(&flat->cursor, "has a FlatBuffer that repeats itself, or is past the limit");
    else
        flat->budget -= visits;
}

static int fetch(void *context, uint64_t offset, size_t length, void *out, struct error *error)
{
    struct flatbuffer *flat = context;

    for (uint64_t at = offset; at < offset + length;) {
        struct flat_page *page = &flat->pages[at / PAGE_BYTES % PAGES];
        uint64_t start = at - at % PAGE_BYTES, end = min_u64(start + PAGE_BYTES, flat->cursor.end);

        if (page->end != end) {
            flat->budget -= min_u64(flat->budget, PAGE_VISITS);
            if (source_read_header(flat->source, start, (size_t)(end - start), page->bytes, error) <
                0)
                return -1;
            page->end = end;
        }
        size_t size = (size_t)(min_u64(end, offset + length) - at);

        memcpy((uint8_t *)out + (at - offset), page->bytes + (at - start), size);
        at += size;
    }
    return 0;
}

void flat_open(struct flatbuffer *flat, struct source *source, struct error *error)
{
    uint64_t size = source_found_size(source);

    *flat = (struct flatbuffer){
        .cursor = cursor_over(fetch, flat, 0, size, error),
        .source = source,
        .pages = calloc(PAGES, sizeof *flat->pages),
        .budget = min_u64(FLAT_VISITS_BASE + FLAT_VISITS_PER_BYTE * min_u64(size, FLAT_VISITS_MAX),
                          FLAT_VISITS_MAX),
    };
    flat->cursor.overrun =
        "is cut short or damaged: its FlatBuffer runs past its end; " DOWNLOAD_AGAIN;
    if (!flat->pages)
        cursor_out_of_memory(&flat->cursor);
}

void flat_close(struct flatbuffer *flat)
{
    cursor_close(&flat->cursor);
    free(flat->pages);
}

static uint64_t number_at(struct flatbuffer *flat, uint64_t position, size_t bytes)
{
    spend(flat, 1);
    cursor_seek(&flat->cursor, position);
    return cursor_number(&flat->cursor, bytes);
}

/* A table starts with the distance back to its vtable, which says where each field is. */
struct flat_table flat_table_at(struct flatbuffer *flat, uint64_t position)
{
    struct flat_table table = {.start = position + number_at(flat, position, OFFSET_BYTES)};
    int64_t vtable = (int64_t)table.start - (int32_t)number_at(flat, table.start, OFFSET_BYTES);
    uint64_t size =
        vtable < 0 ? 0 : number_at(flat, (uint64_t)vtable, VTABLE_HEAD_BYTES) & UINT16_MAX;

    if (size < VTABLE_HEAD_BYTES || size % sizeof *table.fields != 0)
        cursor_refuse(&flat->cursor, MALFORMED);
    else
        cursor_read(&flat->cursor, table.fields,
                    (size_t)min_u64(size - VTABLE_HEAD_BYTES, sizeof table.fields));
    return flat->cursor.failed ? (struct flat_table){0} : table;
}

uint64_t flat_number(struct flatbuffer *flat, const struct flat_table *table, int field,
                     size_t bytes)
{
    return table->fields[field] ? number_at(flat, table->start + table->fields[field], bytes) : 0;
}

struct flat_table flat_table(struct flatbuffer *flat, const struct flat_table *table, int field)
{
    return table->fields[field] ? flat_table_at(flat, table->start + table->fields[field])
                                : (struct flat_table){0};
}

struct flat_vector flat_vector(struct flatbuffer *flat, const struct flat_table *table, int field,
                               size_t item_bytes)
{
    if (!table->fields[field])
        return (struct flat_vector){0};
    uint64_t start =
        table->start + table->fields[field] + flat_number(flat, table, field, OFFSET_BYTES);
    struct flat_vector vector = {start + OFFSET_BYTES, number_at(flat, start, OFFSET_BYTES)};

    return cursor_holds(&flat->cursor, vector.count, item_bytes) ? vector : (struct flat_vector){0};
}

static uint64_t item_position(struct flatbuffer *flat, struct flat_vector vector, uint64_t index)
{
    if (index >= vector.count)
        cursor_refuse(&flat->cursor, MALFORMED);
    return vector.start + OFFSET_BYTES * min_u64(index, vector.count);
}

int32_t flat_int_item(struct flatbuffer *flat, struct flat_vector vector, uint64_t index)
{
    return (int32_t)number_at(flat, item_position(flat, vector, index), sizeof(int32_t));
}

struct flat_table flat_table_item(struct flatbuffer *flat, struct flat_vector vector,
                                  uint64_t index)
{
    return flat_table_at(flat, item_position(flat, vector, index));
}

void flat_text(struct flatbuffer *flat, struct flat_vector string, uint64_t limit, struct buf *text)
{
    uint64_t length = min_u64(string.count, limit);

    spend(flat, length / 16);
    buf_truncate(text, 0);
    cursor_seek(&flat->cursor, string.start);
    cursor_append(&flat->cursor, text, length);
}
