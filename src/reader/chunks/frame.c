/*
 * Random access to a zstd frame, which can only be decoded from its start, by a decoder that cannot
 * be copied. The cache keeps each frame's decoder where it last stopped, and the pages that it has
 * passed on its way to a reader, since others will come for them.
 */
#include "reader/chunks/frame.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "reader/bands.h"
#include "reader/cache.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/library.h"
#include "util/lock.h"
#include "util/text.h"

enum {
    INPUT_BYTES = 128 * 1024,
    STEP_BYTES = 1024 * 1024, /* of one page */
    DECODER_BYTES_USUAL = 1024 * 1024,
    TAIL_BYTES = 32 * 1024,
    /* Threads that share a sweep may ask this far ahead of each other. */
    LEAD_BYTES = 16 * 1024 * 1024,
};

struct frame {
    struct banded banded;
    const struct reader *packed;
    const char *name;
    bool unsized; /* until it is surveyed, its size is only a limit */
    _Atomic bool surveyed;

    struct lock lock; /* held while decoding, and for what follows */
    bool skipped;     /* the last pass began far in, and kept nothing before there */
    uint64_t reached; /* by this pass */
    struct decoder *decoder;
    const uint8_t *ring; /* instead, while the survey hands over the end of the frame */
};

/* clang-format off */
#define FUNCTIONS(X) \
    X(ZSTD_DCtx_reset) X(ZSTD_createDCtx) X(ZSTD_decompressStream) X(ZSTD_freeDCtx) \
    X(ZSTD_getErrorCode) X(ZSTD_getErrorName) X(ZSTD_isError) X(ZSTD_sizeof_DCtx)
/* clang-format on */

LIBRARY(libzstd, LIBZSTD, FUNCTIONS)

struct decoder {
    ZSTD_DCtx *stream;
    uint64_t consumed;
    uint64_t produced;
    size_t wanted; /* the input that takes it to the end of a block; 0 at the end of the frame */
};

static void decoder_end(void *decoder)
{
    libzstd.ZSTD_freeDCtx(((struct decoder *)decoder)->stream);
}

static void decoder_rewind(struct decoder *decoder)
{
    *decoder = (struct decoder){.stream = decoder->stream, .wanted = 1};
    libzstd.ZSTD_DCtx_reset(decoder->stream, ZSTD_reset_session_only);
}

static bool decoder_start(struct decoder *decoder)
{
    decoder->stream = libzstd.ZSTD_createDCtx();
    if (decoder->stream)
        decoder_rewind(decoder);
    return decoder->stream != NULL;
}

static int decode_step(const struct frame *frame, struct read_ctx *ctx, struct decoder *decoder,
                       uint8_t *room, ZSTD_outBuffer *out, struct error *error)
{
    uint64_t left = frame->packed->size - decoder->consumed;
    ZSTD_inBuffer in = {room, (size_t)min_u64(min_u64(decoder->wanted, INPUT_BYTES), left), 0};
    size_t before = out->pos;

    if (reader_read(frame->packed, ctx, decoder->consumed, in.size, room, error) < 0)
        return -1;
    decoder->wanted = libzstd.ZSTD_decompressStream(decoder->stream, out, &in);
    decoder->consumed += in.pos;
    decoder->produced += out->pos - before;
    if (libzstd.ZSTD_getErrorCode(decoder->wanted) == ZSTD_error_memory_allocation)
        return fail_memory(error);
    if (libzstd.ZSTD_isError(decoder->wanted))
        return fail(error, "%s: a zstd chunk is damaged (%s)", frame->name,
                    libzstd.ZSTD_getErrorName(decoder->wanted));
    if (decoder->wanted && left == 0 && out->pos == before)
        return fail(error, "%s: a zstd chunk is cut short", frame->name);
    return 0;
}

/* Decodes up to a position, or to the end of the frame. Without out, the bytes are dropped. */
static int decode_to(const struct frame *frame, struct read_ctx *ctx, struct decoder *decoder,
                     uint64_t end, uint8_t *out, struct error *error)
{
    uint8_t *room = read_ctx_push(ctx, 2 * INPUT_BYTES);
    uint64_t start = decoder->produced;
    int result = 0;

    if (!room)
        return fail_memory(error);
    while (result == 0 && decoder->produced < end && decoder->wanted) {
        ZSTD_outBuffer to = {out ? out + (decoder->produced - start) : room + INPUT_BYTES,
                             (size_t)min_u64(end - decoder->produced, INPUT_BYTES), 0};

        result = decode_step(frame, ctx, decoder, room, &to, error);
    }
    read_ctx_pop(ctx);
    return result;
}

static int fail_short(const struct frame *frame, uint64_t size, struct error *error)
{
    return fail(error, "%s: a zstd chunk holds %s bytes, not the declared %s", frame->name,
                grouped(size).text, grouped(frame->banded.reader.size).text);
}

static int fill_page(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                     size_t length, uint8_t *out, struct error *error)
{
    const struct frame *frame = (const struct frame *)self;
    struct decoder *decoder = frame->decoder;

    lock_assert_held(&frame->lock);
    if (frame->ring) {
        size_t turn = (size_t)(offset % TAIL_BYTES);

        memcpy(out, frame->ring + turn, length - turn);
        memcpy(out + length - turn, frame->ring, turn);
        return 0;
    }
    if (decoder->produced > offset)
        decoder_rewind(decoder);
    if (decode_to(frame, ctx, decoder, offset, NULL, error) < 0 ||
        decode_to(frame, ctx, decoder, offset + length, out, error) < 0) {
        decoder_rewind(decoder);
        return -1;
    }
    return decoder->produced < offset + length ? fail_short(frame, decoder->produced, error) : 0;
}

/*
 * What to decode for a read at offset. One read far into a frame may be the only one, so it keeps
 * nothing on its way. But starting over is dear, so whoever has to do that keeps all that fits.
 */
static struct range plan_pass(struct frame *frame, struct read_ctx *ctx, uint64_t offset)
{
    bool first = frame->reached == 0 || offset < frame->reached;
    bool again = first ? frame->reached > 0 && offset > LEAD_BYTES : frame->decoder->produced == 0;
    uint64_t room = band_room(ctx) / 2, start = first ? 0 : frame->reached;

    if (first && (frame->skipped = !frame->skipped && offset > LEAD_BYTES))
        return (struct range){offset, 1};
    start = max_u64(start, offset - min_u64(offset, room));
    return (struct range){
        start, min_u64(offset + (again ? room : 0) + 1, frame->banded.reader.size) - start};
}

/* Gives the page that holds offset. */
static int make_pages(struct frame *frame, struct read_ctx *ctx, uint64_t offset,
                      struct page **wanted, struct error *error)
{
    const struct reader *self = &frame->banded.reader;
    struct range pass = plan_pass(frame, ctx, offset);

    for (uint64_t at = pass.start; at < pass.start + pass.length; at = frame->reached) {
        struct range band = band_at(self, at, STEP_BYTES);
        bool holds = offset - band.start < band.length;
        struct page *page;

        if (band_make(self, ctx, band, holds ? offset : band.start, &page, error) < 0)
            return *wanted ? 0 : -1;
        frame->reached = band.start + band.length;
        if (holds)
            *wanted = page;
        else
            page_put(page, ctx, 0);
    }
    return 0;
}

static struct cache_entry *claim_decoder(const struct frame *frame, struct read_ctx *ctx)
{
    struct cache_key key = {.owner = frame->banded.owner};
    bool fresh;
    struct cache_entry *entry =
        cache_claim(ctx, POOL_DECODERS, &key, sizeof(struct decoder), &fresh);

    if (!entry || !fresh)
        return entry;
    if (!decoder_start(entry->data)) {
        cache_abandon(entry);
        return NULL;
    }
    entry->clear = decoder_end;
    cache_charge(entry, DECODER_BYTES_USUAL);
    cache_publish(entry);
    return entry;
}

static int decode_for(struct frame *frame, struct read_ctx *ctx, uint64_t offset,
                      struct page **page, struct error *error)
{
    struct cache_entry *entry = claim_decoder(frame, ctx);

    if (!entry)
        return fail_memory(error);
    frame->decoder = entry->data;
    int result = make_pages(frame, ctx, offset, page, error);
    if (result < 0 || frame->reached < frame->decoder->produced ||
        frame->reached == frame->banded.reader.size) {
        cache_abandon(entry);
    } else {
        cache_charge(entry, libzstd.ZSTD_sizeof_DCtx(frame->decoder->stream));
        cache_release(entry);
    }
    return result;
}

static int frame_make(const struct reader *self, struct read_ctx *ctx, struct range wanted,
                      struct page **page, struct error *error)
{
    struct frame *frame = (struct frame *)self;

    lock_acquire(&frame->lock);
    *page = page_find(self, ctx, wanted.start);
    int result = *page ? 0 : decode_for(frame, ctx, wanted.start, page, error);
    lock_release(&frame->lock);
    return result;
}

/* The end of a frame is the dearest part to reach, and for a small one it is all of it. */
static void keep_tail(struct frame *frame, struct read_ctx *ctx, const uint8_t *ring)
{
    const struct reader *self = &frame->banded.reader;
    uint64_t length = min_u64(self->size, TAIL_BYTES);
    struct range tail = {self->size - length, length};
    struct error ignored;
    struct page *page;

    frame->ring = ring;
    if (length > 0 && band_make(self, ctx, tail, tail.start, &page, &ignored) == 0)
        page_put(page, ctx, (size_t)length); /* as spent, so that it is never spooled */
    frame->ring = NULL;
}

static int decode_all(struct frame *frame, struct read_ctx *ctx, struct decoder *decoder,
                      uint8_t *ring, struct error *error)
{
    while (decoder->wanted) {
        if (decode_to(frame, ctx, decoder, decoder->produced + TAIL_BYTES, ring, error) < 0)
            return -1;
        if (decoder->produced > frame->banded.reader.size)
            return fail(error, "%s: a zstd chunk holds more than the %s bytes that it may",
                        frame->name, grouped(frame->banded.reader.size).text);
    }
    if (decoder->consumed < frame->packed->size)
        return fail(error, "%s: a zstd chunk is damaged (bytes follow its end)", frame->name);
    if (frame->unsized)
        frame->banded.reader.size = decoder->produced;
    if (decoder->produced < frame->banded.reader.size)
        return fail_short(frame, decoder->produced, error);
    keep_tail(frame, ctx, ring);
    frame->surveyed = true;
    return 0;
}

static int survey_frame(struct frame *frame, struct read_ctx *ctx, struct error *error)
{
    uint8_t *ring = read_ctx_push(ctx, TAIL_BYTES);
    struct decoder decoder;

    if (!ring)
        return fail_memory(error);
    int result = decoder_start(&decoder) ? decode_all(frame, ctx, &decoder, ring, error)
                                         : fail_memory(error);
    decoder_end(&decoder);
    read_ctx_pop(ctx);
    return result;
}

static int frame_prepare(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    struct frame *frame = (struct frame *)self;

    if (frame->surveyed)
        return 0;
    if (!libzstd_load())
        return fail_code(error, ENOSYS,
                         "%s: is compressed with zstd, and " LIBRARY_MISSING(LIBZSTD, "libzstd1"),
                         frame->name);
    lock_acquire(&frame->lock);
    int result = frame->surveyed ? 0 : survey_frame(frame, ctx, error);
    lock_release(&frame->lock);
    return result;
}

static int frame_parts(const struct reader *self, uint64_t offset, uint64_t length,
                       reader_visit visit, void *context, struct error *error)
{
    const struct reader *packed = ((const struct frame *)self)->packed;

    (void)offset, (void)length;
    return visit(context, packed, 0, packed->size, error);
}

static const struct reader *frame_new(struct arena *arena, const struct reader *packed,
                                      uint64_t size, bool unsized, const char *name)
{
    static const struct band_ops ops = {
        .reader = {.read = banded_read,
                   .parts = frame_parts,
                   .prepare = frame_prepare,
                   .grain = STEP_BYTES},
        .make = frame_make,
        .fill = fill_page,
        .only_bands = true,
    };
    struct frame frame = {
        .banded = banded_of(&ops, size),
        .packed = packed,
        .name = name,
        .unsized = unsized,
        .lock = LOCK_INIT(LOCK_READER),
    };

    return packed && name ? arena_copy(arena, &frame, sizeof frame) : NULL;
}

const struct reader *reader_zstd(struct arena *arena, const struct reader *packed, uint64_t size,
                                 const char *name)
{
    return frame_new(arena, packed, size, false, name);
}

const struct reader *reader_zstd_unsized(struct arena *arena, const struct reader *packed,
                                         uint64_t limit, const char *name)
{
    return frame_new(arena, packed, limit, true, name);
}
