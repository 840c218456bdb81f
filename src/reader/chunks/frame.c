/*
 * Random access to a zstd frame, which can only be decoded from its start, by a decoder that cannot
 * be copied. The cache keeps pages of output, and each frame's decoder where it last stopped, so a
 * reader that goes forward decodes every byte once.
 */
#include "reader/chunks/frame.h"

#include <pthread.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "reader/cache.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/lock.h"
#include "util/text.h"

enum {
    INPUT_BYTES = 128 * 1024,
    PAGE_BYTES_MIN = 64 * 1024,
    PAGE_BYTES_ENOUGH = 1024 * 1024, /* while the decoder only has to go on */
    TAIL_BYTES = 32 * 1024,
    /* Threads that share a sweep may ask this far ahead of each other. */
    LEAD_BYTES = 16 * 1024 * 1024,
};

struct frame {
    struct reader reader;
    const struct reader *packed;
    const char *name;
    uint64_t owner;
    bool unsized; /* until it is surveyed, its size is only a limit */
    _Atomic bool surveyed;
    struct lock lock; /* held while decoding */
};

struct decoder {
    ZSTD_DCtx *stream;
    uint64_t consumed;
    uint64_t produced;
    size_t wanted; /* the input that takes it to the end of a block; 0 at the end of the frame */
};

static void decoder_end(void *decoder)
{
    ZSTD_freeDCtx(((struct decoder *)decoder)->stream);
}

static void decoder_rewind(struct decoder *decoder)
{
    *decoder = (struct decoder){.stream = decoder->stream, .wanted = 1};
    ZSTD_DCtx_reset(decoder->stream, ZSTD_reset_session_only);
}

static bool decoder_start(struct decoder *decoder)
{
    decoder->stream = ZSTD_createDCtx();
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
    decoder->wanted = ZSTD_decompressStream(decoder->stream, out, &in);
    decoder->consumed += in.pos;
    decoder->produced += out->pos - before;
    if (ZSTD_getErrorCode(decoder->wanted) == ZSTD_error_memory_allocation)
        return fail_memory(error);
    if (ZSTD_isError(decoder->wanted))
        return fail(error, "%s: a zstd chunk is damaged (%s)", frame->name,
                    ZSTD_getErrorName(decoder->wanted));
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
                grouped(size).text, grouped(frame->reader.size).text);
}

/* Gives the page that starts where the decoder stands. */
static struct cache_entry *next_page(const struct frame *frame, struct read_ctx *ctx,
                                     struct decoder *decoder, uint64_t size, struct error *error)
{
    uint64_t start = decoder->produced, end = min_u64(start + size, frame->reader.size);
    struct cache_key key = {.owner = frame->owner, .start = start, .length = end - start};
    bool fresh;
    struct cache_entry *page = cache_claim(ctx, POOL_PAGES, &key, (size_t)key.length, &fresh);

    if (!page) {
        (void)fail_memory(error);
        return NULL;
    }
    int result = decode_to(frame, ctx, decoder, end, fresh ? page->data : NULL, error);
    if (result == 0 && decoder->produced < end)
        result = fail_short(frame, decoder->produced, error);
    if (fresh && result < 0)
        cache_abandon(page);
    else if (fresh)
        cache_publish(page);
    else if (result < 0)
        cache_release(page, 0);
    return result < 0 ? NULL : page;
}

/* Takes the decoder to the page that holds the byte at key->start. */
static struct cache_entry *seek_page(const struct frame *frame, struct read_ctx *ctx,
                                     const struct cache_key *key, struct decoder *decoder,
                                     struct error *error)
{
    uint64_t size = max_u64(cache_fair_size(ctx->cache, POOL_PAGES) / 2, PAGE_BYTES_MIN);

    if (decoder->produced > key->start)
        decoder_rewind(decoder);
    /* Starting over is dear, so that makes as large a page as it can. */
    if (decoder->produced || key->start < PAGE_BYTES_ENOUGH)
        size = min_u64(size, PAGE_BYTES_ENOUGH);
    if (key->start - decoder->produced > (decoder->produced ? LEAD_BYTES : 0)) {
        uint64_t start = key->start < size ? 0 : key->start - size / 8;

        if (decode_to(frame, ctx, decoder, start, NULL, error) < 0)
            return NULL;
    }
    for (;;) {
        struct cache_entry *page = next_page(frame, ctx, decoder, size, error);

        if (!page || decoder->produced > key->start)
            return page;
        cache_release(page, 0);
    }
}

static struct cache_entry *claim_decoder(struct read_ctx *ctx, const struct cache_key *of)
{
    struct cache_key key = {.owner = of->owner, .length = 1};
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
    cache_publish(entry);
    return entry;
}

static struct cache_entry *make_page(const struct frame *frame, struct read_ctx *ctx,
                                     const struct cache_key *key, struct error *error)
{
    struct cache_entry *entry = claim_decoder(ctx, key);

    if (!entry) {
        (void)fail_memory(error);
        return NULL;
    }
    struct decoder *decoder = entry->data;
    struct cache_entry *page = seek_page(frame, ctx, key, decoder, error);
    bool spent = !page || decoder->produced == frame->reader.size;

    if (spent)
        decoder_rewind(decoder);
    cache_attach(entry, ZSTD_sizeof_DCtx(decoder->stream));
    cache_release(entry, spent);
    return page;
}

static struct cache_entry *get_page(struct frame *frame, struct read_ctx *ctx,
                                    const struct cache_key *key, struct error *error)
{
    struct cache_entry *page = cache_find(ctx->cache, POOL_PAGES, key);

    if (page)
        return page;
    lock_acquire(&frame->lock);
    page = cache_find(ctx->cache, POOL_PAGES, key);
    if (!page)
        page = make_page(frame, ctx, key, error);
    lock_release(&frame->lock);
    return page;
}

static int frame_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                      size_t length, uint8_t *out, struct error *error)
{
    struct frame *frame = (struct frame *)self;

    while (length) {
        struct cache_key key = {.owner = frame->owner, .start = offset, .length = 1};
        struct cache_entry *page = get_page(frame, ctx, &key, error);

        if (!page)
            return -1;
        uint64_t skip = offset - page->key.start;
        size_t step = (size_t)min_u64(length, page->key.length - skip);

        memcpy(out, (const uint8_t *)page->data + skip, step);
        cache_release(page, step);
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
}

/* The end of a frame is the dearest part to reach, and for a small one it is all of it. */
static void keep_tail(const struct frame *frame, struct read_ctx *ctx, const uint8_t *ring)
{
    uint64_t size = frame->reader.size, length = min_u64(size, TAIL_BYTES);
    struct cache_key key = {.owner = frame->owner, .start = size - length, .length = length};
    size_t turn = (size_t)(key.start % TAIL_BYTES);
    bool fresh;
    struct cache_entry *page =
        length ? cache_claim(ctx, POOL_PAGES, &key, (size_t)length, &fresh) : NULL;

    if (!page)
        return;
    if (fresh) {
        memcpy(page->data, ring + turn, (size_t)length - turn);
        memcpy((uint8_t *)page->data + length - turn, ring, turn);
        cache_publish(page);
    }
    cache_release(page, 0);
}

static int decode_all(struct frame *frame, struct read_ctx *ctx, struct decoder *decoder,
                      uint8_t *ring, struct error *error)
{
    while (decoder->wanted) {
        if (decode_to(frame, ctx, decoder, decoder->produced + TAIL_BYTES, ring, error) < 0)
            return -1;
        if (decoder->produced > frame->reader.size)
            return fail(error, "%s: a zstd chunk holds more than the %s bytes that it may",
                        frame->name, grouped(frame->reader.size).text);
    }
    if (decoder->consumed < frame->packed->size)
        return fail(error, "%s: a zstd chunk is damaged (bytes follow its end)", frame->name);
    if (frame->unsized)
        frame->reader.size = decoder->produced;
    if (decoder->produced < frame->reader.size)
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
    static const struct reader_ops ops = {
        .read = frame_read,
        .parts = frame_parts,
        .prepare = frame_prepare,
        .grain = PAGE_BYTES_ENOUGH,
    };
    struct frame frame = {
        .reader = {&ops, size},
        .packed = packed,
        .name = name,
        .owner = cache_owner(),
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
