#include "format/tensorflow/table.h"

#include "format/bounds.h"
#include "format/format.h"
#include "reader/checksum.h"
#include "util/checked.h"
#include "util/text.h"

#define MALFORMED "is damaged: its table is malformed; " DOWNLOAD_AGAIN

enum {
    FOOTER_BYTES = 48,
    TRAILER_BYTES = 5, /* after each block: how it is compressed, and a checksum */
    RESTART_BYTES = 4,
};

struct table {
    struct cursor *cursor;
    const uint8_t *bytes;
    uint64_t reached; /* blocks come in order, so none is read twice */
    uint64_t key_bytes;
    table_visit visit;
    void *context;
};

uint32_t table_unmask(uint32_t masked)
{
    uint32_t rotated = masked - 0xa282ead8u;

    return rotated << 15 | rotated >> 17;
}

/* Reads where a block is and checks it. Gives its entries, without the restart points after them.
 */
static struct message open_block(struct table *table)
{
    struct cursor *cursor = table->cursor;
    uint64_t start = cursor_varint(cursor), size = cursor_varint(cursor);

    if (cursor->failed || start < table->reached || size < RESTART_BYTES ||
        !range_fits(start, size, cursor->end - TRAILER_BYTES)) {
        cursor_refuse(cursor, MALFORMED);
        return (struct message){0};
    }
    const uint8_t *block = table->bytes + start, *trailer = block + size;
    uint64_t restarts = RESTART_BYTES * (1 + (uint64_t)load_le32(trailer - RESTART_BYTES));

    table->reached = start + size;
    if (crc32c(0, block, (size_t)size + 1) != table_unmask(load_le32(trailer + 1)))
        cursor_refuse(cursor, "is damaged: a block differs from its CRC-32C; " DOWNLOAD_AGAIN);
    if (trailer[0] != 0)
        cursor_refuse(cursor, "has a compressed block, which is not supported");
    if (restarts > size)
        cursor_refuse(cursor, MALFORMED);
    return cursor->failed ? (struct message){0} : (struct message){start, start + size - restarts};
}

/* Each key is the start of the one before it, and some fresh bytes. */
static void walk_block(struct table *table, struct message block, table_visit visit, void *context)
{
    struct cursor *cursor = table->cursor;
    struct buf key = {0};

    while (block.start < block.end && !cursor->failed) {
        cursor_seek(cursor, block.start);
        uint64_t shared = cursor_varint(cursor);
        uint64_t fresh = cursor_varint(cursor);
        uint64_t length = cursor_varint(cursor);

        if (shared > key.length || !range_fits(cursor->position, fresh, block.end) ||
            !range_fits(cursor->position + fresh, length, block.end))
            cursor_refuse(cursor, MALFORMED);
        else if ((table->key_bytes += shared + fresh) > NAME_BYTES_MAX)
            cursor_refuse(cursor, "has more than the limit of %s of tensor names",
                          human_size(NAME_BYTES_MAX).text);
        else
            buf_truncate(&key, (size_t)shared);
        if (!cursor_append(cursor, &key, fresh))
            break;
        block.start = cursor->position + length;
        visit(context, &key, (struct message){cursor->position, block.start});
    }
    buf_free(&key);
}

/* Each value of the index block says where a block of data is. */
static void visit_index(void *context, const struct buf *key, struct message value)
{
    struct table *table = context;

    (void)key;
    cursor_seek(table->cursor, value.start);
    walk_block(table, open_block(table), table->visit, table->context);
}

void table_walk(struct cursor *cursor, const uint8_t *bytes, table_visit visit, void *context)
{
    struct table table = {cursor, bytes, .visit = visit, .context = context};

    if (!cursor_holds(cursor, FOOTER_BYTES, 1))
        return;
    cursor_seek(cursor, cursor->end - FOOTER_BYTES);
    /* The first two numbers are of a block that TensorFlow leaves empty. */
    cursor_varint(cursor);
    cursor_varint(cursor);
    struct message index = open_block(&table);

    table.reached = 0;
    walk_block(&table, index, visit_index, &table);
}
