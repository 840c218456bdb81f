#include "format/orbax/node.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "format/format.h"
#include "reader/checksum.h"
#include "util/checked.h"
#include "util/library.h"
#include "util/text.h"

enum {
    MAGIC_BYTES = 4,
    /* After the magic come the whole length, and two varints that have one byte so far. */
    VERSION_AT = 12,
    COMPRESSION_AT = 13,
    BODY_AT = 14,
    CRC_BYTES = 4,
    COMPRESSION_ZSTD = 1,
    DECODE_STEP = 128 * 1024,
};

static bool spend(struct node *node, uint64_t bytes)
{
    if (bytes > *node->budget)
        cursor_refuse(&node->cursor, "has an OCDBT index larger than the limit of %s",
                      human_size(OCDBT_INDEX_BYTES_MAX).text);
    else
        *node->budget -= bytes;
    return !node->cursor.failed;
}

static void *allocate(struct node *node, struct arena *arena, uint64_t count, size_t item_size)
{
    void *items = spend(node, count * item_size) ? arena_array(arena, count + 1, item_size) : NULL;

    if (!items)
        cursor_out_of_memory(&node->cursor);
    return items;
}

/* clang-format off */
#define FUNCTIONS(X) \
    X(ZSTD_createDCtx) X(ZSTD_decompressStream) X(ZSTD_freeDCtx) X(ZSTD_getErrorCode) \
    X(ZSTD_isError)
/* clang-format on */

LIBRARY(libzstd, LIBZSTD, FUNCTIONS)

static void decode_step(struct node *node, ZSTD_DCtx *stream, ZSTD_inBuffer *in, size_t *wanted)
{
    struct buf *body = &node->body;
    ZSTD_outBuffer out = {buf_extend(body, DECODE_STEP), DECODE_STEP, 0};

    if (!out.dst) {
        cursor_out_of_memory(&node->cursor);
        return;
    }
    *wanted = libzstd.ZSTD_decompressStream(stream, &out, in);
    buf_truncate(body, body->length - (DECODE_STEP - out.pos));
    if (libzstd.ZSTD_getErrorCode(*wanted) == ZSTD_error_memory_allocation)
        cursor_out_of_memory(&node->cursor);
    if (libzstd.ZSTD_isError(*wanted) || (*wanted && in->pos == in->size && out.pos < out.size))
        cursor_refuse(&node->cursor, OCDBT_MALFORMED);
    if (body->length > HEADER_BYTES_MAX)
        cursor_refuse(&node->cursor, "has an OCDBT node larger than the limit of %s",
                      human_size(HEADER_BYTES_MAX).text);
}

static void decode(struct node *node, const void *packed, size_t length)
{
    if (!libzstd_load()) {
        cursor_refuse(&node->cursor,
                      "is compressed with zstd, and " LIBRARY_MISSING(LIBZSTD, "libzstd1"));
        return;
    }
    ZSTD_DCtx *stream = libzstd.ZSTD_createDCtx();
    ZSTD_inBuffer in = {packed, length, 0};

    if (!stream)
        cursor_out_of_memory(&node->cursor);
    for (size_t wanted = 1; wanted && !node->cursor.failed;)
        decode_step(node, stream, &in, &wanted);
    libzstd.ZSTD_freeDCtx(stream);
}

static void unwrap(struct node *node, const char *bytes, size_t length, const char *magic)
{
    struct cursor *cursor = &node->cursor;

    if (length < BODY_AT + CRC_BYTES || memcmp(bytes, magic, MAGIC_BYTES) != 0 ||
        load_le64(bytes + MAGIC_BYTES) != length)
        cursor_refuse(cursor, "is cut short or damaged: an OCDBT node is not where it should be");
    else if (crc32c(0, bytes, length - CRC_BYTES) != load_le32(bytes + length - CRC_BYTES))
        cursor_refuse(cursor, "is damaged: an OCDBT node differs from its CRC-32C");
    else if (bytes[VERSION_AT] != 0 || (uint8_t)bytes[COMPRESSION_AT] > COMPRESSION_ZSTD)
        cursor_refuse(cursor, "has a version or compression of OCDBT that is not supported");
    else if (bytes[COMPRESSION_AT] == COMPRESSION_ZSTD)
        decode(node, bytes + BODY_AT, length - BODY_AT - CRC_BYTES);
    else
        buf_add(&node->body, bytes + BODY_AT, length - BODY_AT - CRC_BYTES);
    if (node->body.failed)
        cursor_out_of_memory(cursor);
}

void node_open(struct node *node, struct source *source, uint64_t offset, uint64_t length,
               const char *magic, uint64_t *budget, struct error *error)
{
    struct buf stored = {0};

    *node = (struct node){.cursor = cursor_open(source, 0, UINT64_MAX, error), .budget = budget};
    node->cursor.overrun = source_present(source) ? "is cut short" : "is missing";
    cursor_seek(&node->cursor, offset);
    if (cursor_holds(&node->cursor, length, 1) && spend(node, length) &&
        cursor_append(&node->cursor, &stored, length))
        unwrap(node, buf_text(&stored), stored.length, magic);
    buf_free(&stored);
    cursor_close(&node->cursor);
    if (!spend(node, node->body.length))
        return;
    node->cursor = cursor_over_memory(node->body.data, node->body.length, error);
    node->cursor.overrun = OCDBT_MALFORMED;
}

void node_close(struct node *node)
{
    cursor_close(&node->cursor);
    buf_free(&node->body);
    arena_free(&node->arena);
}

uint64_t node_count(struct node *node)
{
    uint64_t count = cursor_varint(&node->cursor);

    if (count > OCDBT_KEYS_MAX)
        cursor_refuse(&node->cursor, "has more than the limit of %s OCDBT keys",
                      grouped(OCDBT_KEYS_MAX).text);
    return cursor_holds(&node->cursor, count, 1) ? count : 0;
}

uint64_t *node_column(struct node *node, uint64_t count)
{
    uint64_t *column = allocate(node, &node->arena, count, sizeof *column);

    for (uint64_t i = 0; column && i < count; i++)
        column[i] = cursor_varint(&node->cursor);
    return node->cursor.failed ? NULL : column;
}

struct string_lengths node_string_lengths(struct node *node)
{
    struct string_lengths lengths = {.count = node_count(node)};

    lengths.shared = node_column(node, lengths.count ? lengths.count - 1 : 0);
    lengths.suffixes = node_column(node, lengths.count);
    return lengths;
}

struct text *node_strings(struct node *node, struct string_lengths lengths, struct text prefix,
                          struct arena *arena)
{
    struct text *strings = allocate(node, &node->arena, lengths.count, sizeof *strings);
    struct text last = prefix;

    if (!strings || !lengths.shared || !lengths.suffixes)
        return NULL;
    for (uint64_t i = 0; i < lengths.count && !node->cursor.failed; i++) {
        uint64_t shared = i ? lengths.shared[i - 1] : 0, suffix = lengths.suffixes[i];

        if (shared > last.length - prefix.length)
            cursor_refuse(&node->cursor, OCDBT_MALFORMED);
        if (!cursor_holds(&node->cursor, suffix, 1))
            break;
        size_t kept = prefix.length + (size_t)shared;
        char *bytes = allocate(node, arena, kept + suffix, 1);

        if (!bytes)
            break;
        memcpy(bytes, last.bytes, kept);
        cursor_read(&node->cursor, bytes + kept, (size_t)suffix);
        strings[i] = last = (struct text){bytes, kept + (size_t)suffix};
    }
    return node->cursor.failed ? NULL : strings;
}

void node_read_files(struct node *node, struct text prefix)
{
    struct string_lengths lengths = node_string_lengths(node);
    const uint64_t *bases = node_column(node, lengths.count);
    const struct text *paths = node_strings(node, lengths, prefix, &node->arena);

    node->files = allocate(node, &node->arena, lengths.count, sizeof *node->files);
    if (!bases || !paths || !node->files)
        return;
    for (uint64_t i = 0; i < lengths.count; i++) {
        if (bases[i] > paths[i].length - prefix.length || strlen(paths[i].bytes) != paths[i].length)
            cursor_refuse(&node->cursor, OCDBT_MALFORMED);
        node->files[i] = (struct node_file){paths[i], prefix.length + (size_t)bases[i]};
    }
    node->file_count = lengths.count;
}

const struct node_file *node_file(struct node *node, uint64_t number)
{
    if (number >= node->file_count)
        cursor_refuse(&node->cursor, OCDBT_MALFORMED);
    return node->cursor.failed ? NULL : &node->files[number];
}
