/*
 * Random access to a deflate stream. The cache keeps recent chunks of output, each with the stream
 * as it stood at the chunk's end, so a sequential reader inflates every byte once. For other
 * readers it keeps restart points: copies of the stream at regular intervals, which the cache
 * widens when it is full.
 */
#include <zlib.h>

#include "reader/cache.h"
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    CHUNK_BYTES = 128 * 1024,
    INPUT_BYTES = 32 * 1024,
    POINT_CHUNKS_MIN = 4, /* between restart points */
};

struct inflater {
    struct reader reader;
    const struct reader *packed;
    const char *name;
    struct survey *survey;
    uint64_t owner;
    bool has_crc;
    uint32_t crc;
};

/* zlib's state points back at its z_stream, so a cursor cannot be moved, only copied by zlib. */
struct cursor {
    z_stream stream;
    uint64_t consumed;
    uint64_t produced;
    bool ended;
};

struct chunk {
    struct cursor end;
    uint8_t bytes[CHUNK_BYTES];
};

static void cursor_end(void *cursor)
{
    inflateEnd(&((struct cursor *)cursor)->stream);
}

static bool cursor_start(struct cursor *cursor)
{
    *cursor = (struct cursor){0};
    return inflateInit2(&cursor->stream, -MAX_WBITS) == Z_OK;
}

static bool cursor_copy(struct cursor *to, struct cursor *from)
{
    *to = *from;
    return inflateCopy(&to->stream, &from->stream) == Z_OK;
}

static int inflate_from(const struct inflater *inflater, struct read_ctx *ctx,
                        struct cursor *cursor, uint8_t *input, struct error *error)
{
    z_stream *stream = &cursor->stream;
    size_t length = (size_t)min_u64(INPUT_BYTES, inflater->packed->size - cursor->consumed);
    uInt room = stream->avail_out;

    if (reader_read(inflater->packed, ctx, cursor->consumed, length, input, error) < 0)
        return -1;
    stream->next_in = input;
    stream->avail_in = (uInt)length;
    int status = inflate(stream, Z_NO_FLUSH);
    cursor->consumed += length - stream->avail_in;
    cursor->produced += room - stream->avail_out;
    cursor->ended = status == Z_STREAM_END;
    if (status == Z_OK || status == Z_STREAM_END)
        return 0;
    if (status == Z_MEM_ERROR)
        return fail_memory(error);
    if (status == Z_BUF_ERROR)
        return fail(error, "%s: the compressed data is cut short", inflater->name);
    return fail(error, "%s: the compressed data is damaged (%s)", inflater->name,
                stream->msg ? stream->msg : "unknown cause");
}

/* Inflates until out is full or the stream has ended. */
static int inflate_into(const struct inflater *inflater, struct read_ctx *ctx,
                        struct cursor *cursor, uint8_t *out, size_t length, struct error *error)
{
    uint8_t *input = read_ctx_push(ctx, INPUT_BYTES);
    int result = 0;

    if (!input)
        return fail_memory(error);
    cursor->stream.next_out = out;
    cursor->stream.avail_out = (uInt)length;
    while (result == 0 && cursor->stream.avail_out && !cursor->ended)
        result = inflate_from(inflater, ctx, cursor, input, error);
    read_ctx_pop(ctx);
    return result;
}

/* A point that cannot be kept costs only time. */
static void keep_point(const struct inflater *inflater, struct read_ctx *ctx, struct cursor *cursor)
{
    bool fresh;

    if (cursor->produced % (POINT_CHUNKS_MIN * CHUNK_BYTES) != 0 ||
        cursor->produced == inflater->reader.size)
        return;
    /* Like a chunk, a point is filed under the last byte that it has produced. */
    struct cache_key key = {inflater->owner, cursor->produced - 1, 1};
    struct cache_entry *point = cache_claim(ctx, POOL_POINTS, &key, sizeof *cursor, &fresh);
    if (!point)
        return;
    if (fresh) {
        if (!cursor_copy(point->data, cursor)) {
            cache_abandon(point);
            return;
        }
        point->clear = cursor_end;
        cache_publish(point);
    }
    cache_release(point, 0);
}

/* Inflates the chunk at the cursor. */
static int next_chunk(const struct inflater *inflater, struct read_ctx *ctx, struct cursor *cursor,
                      uint8_t *out, struct error *error)
{
    uint64_t end = min_u64(cursor->produced + CHUNK_BYTES, inflater->reader.size);

    if (inflate_into(inflater, ctx, cursor, out, (size_t)(end - cursor->produced), error) < 0)
        return -1;
    if (cursor->produced < end)
        return fail(error, "%s: inflates to %s bytes, not the declared %s", inflater->name,
                    grouped(cursor->produced).text, grouped(inflater->reader.size).text);
    keep_point(inflater, ctx, cursor);
    return 0;
}

/* Starts a cursor as close before the key's range as the cache allows. */
static bool resume(struct read_cache *cache, const struct cache_key *key, struct cursor *cursor)
{
    struct cache_entry *chunk = cache_find_before(cache, POOL_CHUNKS, key);
    struct cache_entry *point = cache_find_before(cache, POOL_POINTS, key);
    struct cursor *best = chunk ? &((struct chunk *)chunk->data)->end : NULL;

    if (point && (!best || ((struct cursor *)point->data)->produced > best->produced))
        best = point->data;
    bool started = best ? cursor_copy(cursor, best) : cursor_start(cursor);
    if (point)
        cache_release(point, 0);
    if (chunk)
        cache_release(chunk, 0);
    return started;
}

static int fill_chunk(const struct inflater *inflater, struct read_ctx *ctx,
                      struct cache_entry *entry, struct error *error)
{
    struct chunk *chunk = entry->data;

    if (!resume(ctx->cache, &entry->key, &chunk->end))
        return fail_memory(error);
    entry->clear = cursor_end;
    while (chunk->end.produced <= entry->key.start)
        if (next_chunk(inflater, ctx, &chunk->end, chunk->bytes, error) < 0)
            return -1;
    return 0;
}

static struct cache_entry *get_chunk(const struct inflater *inflater, struct read_ctx *ctx,
                                     uint64_t start, struct error *error)
{
    struct cache_key key = {inflater->owner, start, CHUNK_BYTES};
    bool fresh;
    struct cache_entry *entry = cache_claim(ctx, POOL_CHUNKS, &key, sizeof(struct chunk), &fresh);

    if (!entry) {
        (void)fail_memory(error);
    } else if (fresh) {
        if (fill_chunk(inflater, ctx, entry, error) < 0) {
            cache_abandon(entry);
            return NULL;
        }
        cache_publish(entry);
    }
    return entry;
}

static int inflater_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                         size_t length, uint8_t *out, struct error *error)
{
    const struct inflater *inflater = (const struct inflater *)self;

    while (length) {
        size_t skip = (size_t)(offset % CHUNK_BYTES);
        size_t step = (size_t)min_u64(length, CHUNK_BYTES - skip);
        struct cache_entry *entry = get_chunk(inflater, ctx, offset - skip, error);

        if (!entry)
            return -1;
        memcpy(out, ((const struct chunk *)entry->data)->bytes + skip, step);
        /* Never spent: the next chunk resumes from it. */
        cache_release(entry, 0);
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
}

static int check_stream(const struct inflater *inflater, struct read_ctx *ctx,
                        struct cursor *cursor, uint8_t *bytes, struct error *error)
{
    uint64_t size = inflater->reader.size;
    uLong crc = 0;

    while (cursor->produced < size) {
        uint64_t start = cursor->produced;

        if (next_chunk(inflater, ctx, cursor, bytes, error) < 0)
            return -1;
        if (inflater->has_crc)
            crc = crc32(crc, bytes, (uInt)(cursor->produced - start));
    }
    if (inflate_into(inflater, ctx, cursor, bytes, 1, error) < 0)
        return -1;
    if (cursor->produced > size)
        return fail(error, "%s: inflates to more than the declared %s bytes", inflater->name,
                    grouped(size).text);
    if (inflater->has_crc && crc != inflater->crc)
        return fail(error, "%s: the compressed data is damaged (its CRC-32 is %08lx, not %08lx)",
                    inflater->name, crc, (uLong)inflater->crc);
    return 0;
}

static int survey_stream(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    uint8_t *bytes = read_ctx_push(ctx, CHUNK_BYTES);
    struct cursor cursor;
    int result;

    if (!bytes)
        return fail_memory(error);
    if (cursor_start(&cursor)) {
        result = check_stream((const struct inflater *)self, ctx, &cursor, bytes, error);
        cursor_end(&cursor);
    } else {
        result = fail_memory(error);
    }
    read_ctx_pop(ctx);
    return result;
}

static int inflater_prepare(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    const struct inflater *inflater = (const struct inflater *)self;

    return survey_once(inflater->survey, survey_stream, self, ctx, error);
}

static int inflater_parts(const struct reader *self, uint64_t offset, uint64_t length,
                          reader_visit visit, void *context, struct error *error)
{
    const struct reader *packed = ((const struct inflater *)self)->packed;

    (void)offset, (void)length;
    return visit(context, packed, 0, packed->size, error);
}

const struct reader *reader_inflate(struct arena *arena, const struct reader *packed, uint64_t size,
                                    const uint32_t *crc, const char *name)
{
    static const struct reader_ops ops = {
        .read = inflater_read,
        .parts = inflater_parts,
        .prepare = inflater_prepare,
        .grain = POINT_CHUNKS_MIN * CHUNK_BYTES,
    };
    struct inflater inflater = {
        .reader = {&ops, size},
        .packed = packed,
        .name = name ? arena_string(arena, name) : NULL,
        .survey = survey_new(arena),
        .owner = cache_owner(),
        .has_crc = crc != NULL,
        .crc = crc ? *crc : 0,
    };

    if (!packed || !inflater.name || !inflater.survey)
        return NULL;
    return arena_copy(arena, &inflater, sizeof inflater);
}
