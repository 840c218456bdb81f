#include "format/tensorflow/table.h"

#include "format/bounds.h"
#include "reader/checksum.h"
#include "util/checked.h"
#include "util/text.h"

#define MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb"
#define MALFORMED "is damaged: its table is malformed; " DOWNLOAD_AGAIN

enum {
    FOOTER_BYTES = 48,
    TRAILER_BYTES = 5, /* after each block: how it is compressed, and a checksum */
    RESTART_BYTES = 4,
    BLOCK_SNAPPY = 1,
};

struct table {
    struct cursor *cursor;
    struct buf *bytes; /* the file, and then what its compressed blocks expand to */
    uint64_t file_size;
    uint64_t reached; /* blocks come in order, so none is read twice */
    uint64_t key_bytes;
    table_visit visit;
    void *context;
};

bool table_sniff(const struct parse *parse)
{
    char tail[sizeof MAGIC - 1];
    struct error ignored;

    return parse->end - parse->start >= sizeof tail &&
           source_read_unverified(parse->source, parse->end - sizeof tail, sizeof tail, tail,
                                  &ignored) == 0 &&
           memcmp(tail, MAGIC, sizeof tail) == 0;
}

uint32_t table_unmask(uint32_t masked)
{
    uint32_t rotated = masked - 0xa282ead8u;

    return rotated << 15 | rotated >> 17;
}

/* Reads where a block is, checks it, and expands it if it is compressed. */
static struct message find_block(struct table *table)
{
    struct cursor *cursor = table->cursor;
    uint64_t start = cursor_varint(cursor), size = cursor_varint(cursor), end = cursor->end;

    if (start < table->reached || !range_fits(start, size, table->file_size - TRAILER_BYTES))
        cursor_refuse(cursor, MALFORMED);
    if (cursor->failed)
        return (struct message){0};
    const uint8_t *block = (const uint8_t *)table->bytes->data + start, *trailer = block + size;

    table->reached = start + size;
    if (crc32c(0, block, (size_t)size + 1) != table_unmask(load_le32(trailer + 1)))
        cursor_refuse(cursor, "is damaged: a block differs from its CRC-32C; " DOWNLOAD_AGAIN);
    if (trailer[0] > BLOCK_SNAPPY)
        cursor_refuse(cursor,
                      "has a block whose compression is not Snappy, which is not supported");
    if (cursor->failed || trailer[0] != BLOCK_SNAPPY)
        return (struct message){start, start + size};
    cursor->failed = snappy_append(table->bytes, (size_t)start, (size_t)size, HEADER_BYTES_MAX,
                                   cursor->error) < 0;
    cursor->end = table->bytes->length;
    return (struct message){end, cursor->end};
}

/* Gives a block's entries, without the restart points and their count, which follow them. */
static struct message open_block(struct table *table)
{
    struct message block = find_block(table);
    uint64_t size = block.end - block.start, restarts = RESTART_BYTES;

    if (!table->cursor->failed && size >= RESTART_BYTES)
        restarts *= 1 + (uint64_t)load_le32(table->bytes->data + block.end - RESTART_BYTES);
    if (restarts > size)
        cursor_refuse(table->cursor, MALFORMED);
    return table->cursor->failed ? (struct message){0}
                                 : (struct message){block.start, block.end - restarts};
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

static int fetch(void *context, uint64_t offset, size_t length, void *out, struct error *error)
{
    const struct buf *bytes = context;

    (void)error;
    memcpy(out, bytes->data + offset, length);
    return 0;
}

void table_walk(struct buf *bytes, struct cursor *cursor, table_visit visit, void *context,
                struct error *error)
{
    struct table table = {cursor, bytes, bytes->length, .visit = visit, .context = context};

    *cursor = cursor_over(fetch, bytes, 0, bytes->length, error);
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
