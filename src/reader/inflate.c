/*
 * Random access to a deflate stream. It is inflated in bands, and the cache keeps a restart point,
 * a copy of the stream, for the start of each. When it is full, it spaces them further apart.
 */
#include <isa-l/igzip_lib.h>

#include "reader/bands.h"
#include "reader/cache.h"
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    INPUT_BYTES = BLOCK_BYTES,
    STEP_BYTES = 128 * 1024,
    BAND_BYTES_MIN = 512 * 1024,
    BAND_BYTES_ENOUGH = 32 * 1024 * 1024,
    POINTS_MAX = 256, /* of one stream, which the cache can hold */
};

struct inflater {
    struct banded banded;
    const struct reader *packed;
    const char *name;
    struct survey *survey;
    uint32_t crc; /* of what the survey saw, once it has passed */
};

struct cursor {
    struct inflate_state stream;
    uint64_t consumed;
    uint64_t produced;
};

static uint64_t band_bytes(const struct inflater *inflater)
{
    uint64_t size = BAND_BYTES_MIN;

    while (size < BAND_BYTES_ENOUGH && size * POINTS_MAX < inflater->banded.reader.size)
        size *= 2;
    return size;
}

static void cursor_start(struct cursor *cursor)
{
    isal_inflate_init(&cursor->stream);
    cursor->consumed = cursor->produced = 0;
}

/* What the stream has not taken of its input is still in "input", unless avail_in is 0. */
static int inflate_some(const struct inflater *inflater, struct read_ctx *ctx,
                        struct cursor *cursor, uint8_t *input, struct error *error)
{
    struct inflate_state *stream = &cursor->stream;

    if (stream->avail_in == 0) {
        stream->next_in = input;
        stream->avail_in =
            (uint32_t)min_u64(INPUT_BYTES, inflater->packed->size - cursor->consumed);
        if (reader_read(inflater->packed, ctx, cursor->consumed, stream->avail_in, input, error) <
            0)
            return -1;
    }
    uint32_t given = stream->avail_in, room = stream->avail_out;
    if (isal_inflate(stream) != ISAL_DECOMP_OK)
        return fail(error, "%s: the compressed data is damaged", inflater->name);
    cursor->consumed += given - stream->avail_in;
    cursor->produced += room - stream->avail_out;
    if (given == stream->avail_in && room == stream->avail_out &&
        stream->block_state != ISAL_BLOCK_FINISH)
        return fail(error, "%s: the compressed data is cut short", inflater->name);
    return 0;
}

/* A point that cannot be kept costs only time. */
static void keep_point(const struct inflater *inflater, struct read_ctx *ctx,
                       const struct cursor *cursor)
{
    struct cache_key key = {inflater->banded.owner, cursor->produced};
    bool fresh;

    if (key.start % band_bytes(inflater) != 0 || key.start >= inflater->banded.reader.size)
        return;
    struct cache_entry *point = cache_claim(ctx, POOL_POINTS, &key, sizeof *cursor, &fresh);
    if (!point)
        return;
    if (fresh) {
        *(struct cursor *)point->data = *cursor;
        cache_publish(point);
    }
    cache_release(point);
}

/* A thread's working memory. */
struct workspace {
    struct cursor cursor;
    uint8_t input[INPUT_BYTES];
    uint8_t dropped[STEP_BYTES];
};

/* Inflates up to a position, or to the end of the stream. Without out, the bytes are dropped. */
static int inflate_to(const struct inflater *inflater, struct read_ctx *ctx, struct workspace *work,
                      uint64_t end, uint8_t *out, struct error *error)
{
    struct cursor *cursor = &work->cursor;
    struct inflate_state *stream = &cursor->stream;

    for (uint64_t start = cursor->produced;
         cursor->produced < end && stream->block_state != ISAL_BLOCK_FINISH;) {
        uint64_t before = cursor->produced;

        stream->next_out = out ? out + (before - start) : work->dropped;
        stream->avail_out = (uint32_t)min_u64(end - before, STEP_BYTES - before % STEP_BYTES);
        if (inflate_some(inflater, ctx, cursor, work->input, error) < 0)
            return -1;
        if (cursor->produced > before)
            keep_point(inflater, ctx, cursor);
    }
    return 0;
}

static int fail_short(const struct inflater *inflater, const struct cursor *cursor,
                      struct error *error)
{
    return fail(error, "%s: inflates to %s bytes, not the declared %s", inflater->name,
                grouped(cursor->produced).text, grouped(inflater->banded.reader.size).text);
}

static int inflater_fill(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                         size_t length, uint8_t *out, struct error *error)
{
    const struct inflater *inflater = (const struct inflater *)self;
    struct workspace *work = read_ctx_push(ctx, sizeof *work);

    if (!work)
        return fail_memory(error);
    struct cache_entry *point =
        cache_find(ctx->cache, POOL_POINTS, &(struct cache_key){inflater->banded.owner, offset});
    if (point) {
        work->cursor = *(const struct cursor *)point->data;
        work->cursor.stream.avail_in = 0;
        work->cursor.stream.crc_flag = ISAL_DEFLATE; /* only the survey sums */
        cache_release(point);
    } else {
        cursor_start(&work->cursor);
    }
    int result = inflate_to(inflater, ctx, work, offset, NULL, error);
    if (result == 0)
        result = inflate_to(inflater, ctx, work, offset + length, out, error);
    if (result == 0 && work->cursor.produced < offset + length)
        result = fail_short(inflater, &work->cursor, error);
    read_ctx_pop(ctx);
    return result;
}

static int inflater_make(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                         struct page **page, struct error *error)
{
    struct range band = band_at(self, wanted.start, band_bytes((const struct inflater *)self));

    return band_make(self, ctx, band, wanted.start, page, error);
}

static int check_end(const struct inflater *inflater, const struct cursor *cursor,
                     struct error *error)
{
    uint64_t size = inflater->banded.reader.size;

    if (cursor->produced < size)
        return fail_short(inflater, cursor, error);
    if (cursor->produced > size)
        return fail(error, "%s: inflates to more than the declared %s bytes", inflater->name,
                    grouped(size).text);
    return 0;
}

static int survey_stream(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    struct inflater *inflater = (struct inflater *)self;
    struct workspace *work = read_ctx_push(ctx, sizeof *work);

    if (!work)
        return fail_memory(error);
    cursor_start(&work->cursor);
    work->cursor.stream.crc_flag = ISAL_GZIP_NO_HDR;
    int result = inflate_to(inflater, ctx, work, self->size + 1, NULL, error);
    inflater->crc = work->cursor.stream.crc;
    if (result == 0)
        result = check_end(inflater, &work->cursor, error);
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

bool reader_inflated_to(const struct reader *reader, uint32_t crc)
{
    const struct inflater *inflater = (const struct inflater *)reader;

    return reader->ops->prepare == inflater_prepare && inflater->survey->passed &&
           inflater->crc == crc;
}

const struct reader *reader_inflate(struct arena *arena, const struct reader *packed, uint64_t size,
                                    const char *name)
{
    static const struct band_ops ops = {
        .reader = {.read = banded_read,
                   .parts = inflater_parts,
                   .prepare = inflater_prepare,
                   .grain = BAND_BYTES_MIN},
        .make = inflater_make,
        .fill = inflater_fill,
        .only_bands = true,
    };
    struct inflater inflater = {
        .banded = banded_of(&ops, size),
        .packed = packed,
        .name = name ? arena_string(arena, name) : NULL,
        .survey = survey_new(arena),
    };

    if (!packed || !inflater.name || !inflater.survey)
        return NULL;
    return arena_copy(arena, &inflater, sizeof inflater);
}
