#include "format/tflite/flatbuffer.h"

#include "format/format.h"
#include "util/checked.h"
#include "util/text.h"

#define MALFORMED "is damaged: its FlatBuffer does not hold together; " DOWNLOAD_AGAIN

enum {
    FLAT_VISITS_MAX = 20000000,
    OFFSET_BYTES = 4,
    VTABLE_HEAD_BYTES = 4, /* its own size, and the table's */
};

static uint64_t number_at(struct flatbuffer *flat, uint64_t position, size_t bytes)
{
    if (++flat->visits > FLAT_VISITS_MAX)
        cursor_refuse(&flat->cursor, "has more than the limit of %s FlatBuffer fields",
                      grouped(FLAT_VISITS_MAX).text);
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

    flat->visits += length / 64;
    buf_truncate(text, 0);
    cursor_seek(&flat->cursor, string.start);
    cursor_append(&flat->cursor, text, length);
}
