/* Where readers are heading, and how far ahead of them to be. */
#include <stdlib.h>

#include "source/open_files.h"
#include "util/checked.h"
#include "util/parallel.h"

/* Pieces that take longer than this are queueing, and more of them would only queue too. */
#define QUEUEING_SECONDS 0.5

enum {
    NEAR_BYTES = 512 << 10, /* reads this close belong to one stream */
    /* What a stream reads unaided: the first of a sweep, and those that follow it. */
    FIRST_RUN_BYTES = 512 << 10,
    LATER_RUN_BYTES = 96 << 10,
    ACTIVE_BYTES = 16 << 20, /* of progress, after which a stream is taken to have ended */
    SWEEP_EXTENTS = 3,       /* after so many tensors, the next is likely to be read too */
    DEPTH_MIN = 2,
    DEPTH_CHECKING = 16,
};

static size_t depth_max(const struct engine *engine)
{
    return (size_t)max_u64(engine->capacity / 2, 1);
}

void sweep_widen(struct engine *engine)
{
    size_t depth = engine->sweep.depth;

    if (engine->latency > QUEUEING_SECONDS)
        sweep_narrow(engine);
    else
        engine->sweep.depth = (size_t)min_u64(depth + depth / 2 + 1, depth_max(engine));
}

void sweep_narrow(struct engine *engine)
{
    engine->sweep.depth -= (size_t)divide_up(engine->sweep.depth, 8);
}

static bool is_near(const struct stream *stream, const struct version *version, uint64_t offset)
{
    return stream->version == version && offset <= stream->position + NEAR_BYTES &&
           stream->position <= offset + NEAR_BYTES;
}

/* The stream that a read continues, or a new one in place of the oldest. */
static struct stream *join_stream(struct engine *engine, const struct version *version,
                                  uint64_t offset, size_t length)
{
    struct sweep *sweep = &engine->sweep;
    struct stream *found = NULL, *oldest = sweep->streams;

    for (struct stream *at = sweep->streams; at < sweep->streams + STREAMS_MAX; at++) {
        if (is_near(at, version, offset) && (!found || at->seen > found->seen))
            found = at;
        if (at->seen < oldest->seen)
            oldest = at;
    }
    if (found)
        sweep->bytes += length;
    else
        *(found = oldest) = (struct stream){.version = version, .origin = offset};
    found->position = offset + length;
    found->bytes += length;
    found->seen = engine->progress;
    return found;
}

static size_t count_active(const struct engine *engine)
{
    size_t count = 0;

    for (size_t i = 0; i < STREAMS_MAX; i++) {
        const struct stream *stream = &engine->sweep.streams[i];

        count += stream->bytes >= FIRST_RUN_BYTES && engine->progress - stream->seen < ACTIVE_BYTES;
    }
    return count;
}

/* How many bytes to keep before a stream. A guess never stakes more than twice what was read. */
static uint64_t window_of(const struct engine *engine, const struct stream *stream,
                          struct outlook outlook)
{
    const struct sweep *sweep = &engine->sweep;
    uint64_t share = max_u64(depth_max(engine) / max_u64(count_active(engine), 1), 1);
    uint64_t depth = max_u64(sweep->depth, outlook.checking ? DEPTH_CHECKING : DEPTH_MIN);
    uint64_t window = min_u64(depth, share) * PIECE_BYTES;

    if (outlook.checking)
        return window;
    if (stream->bytes < (sweep->depth > 0 ? LATER_RUN_BYTES : FIRST_RUN_BYTES))
        return 0;
    return min_u64(window, 2 * sweep->bytes);
}

/* What has been read is in the mount's cache and is skipped, until it is asked for again. */
static void note_repeat(struct file_ahead *file, uint64_t offset, size_t length)
{
    const struct slot *slot = &file->slots[offset / PIECE_BYTES];

    if (slot->piece || slot->finished != file->round)
        return;
    file->repeated += length;
    if (file->repeated < FIRST_RUN_BYTES)
        return;
    file->repeated = 0;
    file->round++;
    file->read_twice = true;
}

void sweep_skip(struct version *version, uint64_t offset, uint64_t length)
{
    struct engine *engine = engine_of(version);
    struct file_ahead *file = &version->ahead;
    uint64_t end = min_u64(offset + length, version->identity.size);

    lock_acquire(&engine->lock);
    for (; file->slots && offset < end; offset += PIECE_BYTES)
        file->slots[offset / PIECE_BYTES].finished = file->round;
    lock_release(&engine->lock);
}

/* Asks for the pieces from the byte at "near" to that at "far", which may lie before it. */
static void ask_range(struct version *version, struct descriptor *descriptor, uint64_t near,
                      uint64_t far)
{
    struct engine *engine = engine_of(version);
    struct file_ahead *file = &version->ahead;
    uint64_t low = min_u64(near, far) / PIECE_BYTES, high = max_u64(near, far) / PIECE_BYTES;

    for (uint64_t index = low; index <= high; index++) {
        if (file->slots[index].piece)
            file->slots[index].piece->wanted = engine->progress;
    }
    for (uint64_t step = 0; step <= high - low; step++) {
        uint64_t index = near < far ? low + step : high - step;
        const struct slot *slot = &file->slots[index];

        if (!slot->piece && slot->finished != file->round && !piece_ask(version, descriptor, index))
            return;
    }
}

static bool have_slots(struct version *version)
{
    struct file_ahead *file = &version->ahead;
    uint64_t count = divide_up(version->identity.size, PIECE_BYTES);

    if (!file->slots && count < SIZE_MAX / sizeof *file->slots) {
        file->slots = calloc((size_t)count, sizeof *file->slots);
        file->round++;
    }
    return file->slots;
}

void sweep_follow(struct version *version, struct descriptor *descriptor, struct outlook outlook,
                  uint64_t offset, size_t length)
{
    struct engine *engine = engine_of(version);
    struct sweep *sweep = &engine->sweep;
    double now = monotonic_seconds();

    if (now > engine->last_read + IDLE_SECONDS)
        *sweep = (struct sweep){0};
    engine->last_read = now;
    engine->progress += length;
    if (!have_slots(version))
        return;
    version->ahead.read_twice |= outlook.checking;
    note_repeat(&version->ahead, offset, length);
    const struct stream *stream = join_stream(engine, version, offset, length);
    uint64_t window = window_of(engine, stream, outlook);
    sweep->extents += stream->position >= outlook.end && sweep->extents < SWEEP_EXTENTS;
    /* glibc's memcpy goes backwards through many a mapping, above all on AMD's processors. */
    if (offset + SLICE_BYTES < stream->origin && !outlook.checking) {
        uint64_t start = max_u64(offset - min_u64(offset, window), outlook.start);

        if (start + SLICE_BYTES < offset)
            ask_range(version, descriptor, offset - 1, start);
        return;
    }
    uint64_t end = min_u64(stream->position + window, version->identity.size);
    if (sweep->extents < SWEEP_EXTENTS || sweep->bytes < FIRST_RUN_BYTES)
        end = min_u64(end, outlook.end);
    if (end > stream->position + SLICE_BYTES)
        ask_range(version, descriptor, stream->position, end - 1);
}
