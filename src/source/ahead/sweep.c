/* Where readers are heading, and how far ahead of them to be. */
#include <stdlib.h>

#include "source/open_files.h"
#include "source/remote/remote.h"
#include "util/checked.h"
#include "util/parallel.h"

/* Pieces that take longer than this are queueing, and more of them would only queue too. */
#define QUEUEING_SECONDS 0.5

enum {
    NEAR_BYTES = 512 << 10, /* reads this close belong to one stream */
    /* What a stream reads unaided: the first of a sweep, and those that follow it. */
    FIRST_RUN_BYTES = 512 << 10,
    LATER_RUN_BYTES = 96 << 10,
    ACTIVE_BYTES = 32 << 20,      /* of progress, after which a stream is taken to have ended */
    SWEEP_EXTENTS = 3,            /* after so many tensors, the next is likely to be read too */
    CACHE_BYTES_ENOUGH = 1 << 30, /* to keep what is prefetched of a larger file until it is read */
    DEPTH_MIN = 2,
    DEPTH_USUAL = 16,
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
    uint64_t weight = length;

    for (struct stream *at = sweep->streams; at < sweep->streams + STREAMS_MAX; at++) {
        if (is_near(at, version, offset) && (!found || at->seen > found->seen))
            found = at;
        if (at->seen < oldest->seen)
            oldest = at;
    }
    if (found) {
        /* Short reads with gaps between them, as of one column, cost as much as the gaps would. */
        if (offset > found->position)
            weight = max_u64(length, min_u64(offset - found->position, SLICE_BYTES));
        sweep->bytes += weight;
        found->takes_turns |= found->ended && found->seen != engine->progress;
    } else {
        *(found = oldest) = (struct stream){.version = version, .origin = offset};
    }
    engine->progress += weight;
    found->position = offset + length;
    found->bytes += weight;
    found->seen = engine->progress;
    return found;
}

/* Threads that take turns at one sweep each start a stream, and stop where the next one starts. */
static bool has_reached_another(const struct sweep *sweep, const struct stream *stream)
{
    for (const struct stream *at = sweep->streams; at < sweep->streams + STREAMS_MAX; at++) {
        if (at->version == stream->version && at->origin > stream->origin &&
            at->origin <= stream->position + SLICE_BYTES &&
            stream->position <= at->origin + SLICE_BYTES)
            return true;
    }
    return false;
}

/* A few that take turns, as when tensors are read by name, do best with a whole window each. */
static size_t count_active(const struct engine *engine)
{
    size_t running = 0, resting = 0;

    for (size_t i = 0; i < STREAMS_MAX; i++) {
        const struct stream *stream = &engine->sweep.streams[i];

        if (stream->bytes < LATER_RUN_BYTES || engine->progress - stream->seen >= ACTIVE_BYTES)
            continue;
        running += !stream->ended;
        resting += stream->ended && stream->takes_turns;
    }
    return running + (resting > STREAMS_FEW ? resting : 0);
}

/* How many bytes to keep before a stream. A guess never stakes more than twice what was read. */
static uint64_t window_of(const struct engine *engine, const struct stream *stream,
                          struct outlook outlook)
{
    const struct sweep *sweep = &engine->sweep;
    /* Each stream also holds the piece that it is in. */
    uint64_t room = engine->capacity * PIECE_BYTES / max_u64(sweep->active, 1);
    uint64_t share = min_u64(room / 2, max_u64(room, PIECE_BYTES + 2 * SLICE_BYTES) - PIECE_BYTES);
    /* Without a wait, the window still grows with what has been read, unless pieces queue. */
    uint64_t earned = engine->latency > QUEUEING_SECONDS ? 0 : stream->bytes / PIECE_BYTES;
    uint64_t least = outlook.checking ? DEPTH_USUAL : min_u64(DEPTH_MIN + earned, DEPTH_USUAL);
    uint64_t depth = max_u64(sweep->depth, least);
    uint64_t window = min_u64(depth * PIECE_BYTES, share);

    /* Its first piece goes alone, so that weightfs-fetch can ask for the rest in larger ones. */
    if (outlook.checking)
        return stream->bytes < FIRST_RUN_BYTES ? PIECE_BYTES / 2 : window;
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
    /* Not if a piece may well be wanted again after it has had to make room. */
    bool bypass = version->volume->options.long_lived && !file->read_twice &&
                  engine->sweep.active <= STREAMS_FEW;

    for (uint64_t index = low; index <= high; index++) {
        if (file->slots[index].piece)
            file->slots[index].piece->wanted = engine->progress;
    }
    for (uint64_t step = 0; step <= high - low; step++) {
        uint64_t index = near < far ? low + step : high - step;
        const struct slot *slot = &file->slots[index];

        bypass &= !slot->fetched;
        if (!slot->piece && slot->finished != file->round &&
            !piece_ask(version, descriptor, index, bypass))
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

    lock_assert_held(&engine->lock);
    if (now > engine->last_read + IDLE_SECONDS)
        *sweep = (struct sweep){0};
    engine->last_read = now;
    if (!have_slots(version))
        return;
    version->ahead.read_twice |= outlook.checking;
    note_repeat(&version->ahead, offset, length);
    struct stream *stream = join_stream(engine, version, offset, length);
    stream->ended = stream->position >= outlook.end || has_reached_another(sweep, stream);
    sweep->active = count_active(engine);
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

static bool is_missing(const struct file_ahead *file, const struct slot *slot)
{
    return !slot->piece && !slot->prefetched && slot->finished != file->round;
}

/* The first such piece of a range, or the one after the range. */
static uint64_t first_missing(const struct file_ahead *file, uint64_t index, uint64_t past)
{
    while (index < past && !is_missing(file, &file->slots[index]))
        index++;
    return index;
}

static int ask_missing(struct version *version, struct descriptor *descriptor, uint64_t index,
                       uint64_t past)
{
    struct engine *engine = engine_of(version);
    struct file_ahead *file = &version->ahead;
    int asked = 0;

    engine->last_read = monotonic_seconds();
    for (; (index = first_missing(file, index, past)) < past; asked++) {
        /* While pieces queue they go one at a time, which also tells when that has ended. */
        if ((engine->latency > QUEUEING_SECONDS && engine->fetching > 0) ||
            !piece_ask(version, descriptor, index, false))
            return -1;
        file->slots[index].prefetched = file->read_twice = true;
        file->slow = true;
    }
    return asked;
}

int ahead_prefetch(struct version *version, uint64_t offset, uint64_t length)
{
    struct engine *engine = engine_of(version);
    uint64_t past = divide_up(min_u64(offset + length, version->identity.size), PIECE_BYTES);
    struct backend *remote = version_remote(version);
    struct error unused;

    if (remote && remote_room(remote) < min_u64(version->identity.size, CACHE_BYTES_ENOUGH))
        return 0;
    lock_acquire(&engine->lock);
    bool missing = engine->capacity > 0 && length > 0 && have_slots(version) &&
                   first_missing(&version->ahead, offset / PIECE_BYTES, past) < past;
    lock_release(&engine->lock);
    struct descriptor *descriptor = missing ? descriptor_get(version, &unused) : NULL;
    if (!descriptor)
        return 0;
    lock_acquire(&engine->lock);
    int asked = ask_missing(version, descriptor, offset / PIECE_BYTES, past);
    lock_release(&engine->lock);
    descriptor_put(descriptor);
    return asked;
}
