/*
 * A check has two rounds, each spread over threads. The first reads the headers that say where the
 * summed bytes lie. The second sums those bytes, in segments whose CRCs are then combined.
 */
#include "reader/checksum.h"

#include <isa-l/crc.h>
#include <limits.h>
#include <stdlib.h>
#include <zlib.h>

#include "reader/chunks/lazy.h"
#include "reader/crew.h"
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/parallel.h"
#include "verify/check.h"

enum {
    STEP_BYTES = 4 * BLOCK_BYTES, /* stays in the processor's cache between the read and the sum */
    SEGMENT_BYTES = 2 << 20,
    UNITS_PER_THREAD = 16, /* many small reads wait for slow storage, and so get more threads */
};

uint32_t crc32c(uint32_t sum, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += INT_MAX)
        sum = ~crc32_iscsi((uint8_t *)bytes + at, (int)min_u64(length - at, INT_MAX), ~sum);
    return sum;
}

uint32_t crc32_zip(uint32_t sum, const void *bytes, size_t length)
{
    return crc32_gzip_refl(sum, bytes, length);
}

/* ---- The reader ---- */

struct summed {
    struct reader reader;
    const struct reader *inner;
    struct source *source;
    struct checksum sum;
    atomic_bool passed; /* it has held, or need not be checked */
};

/* Its address marks the reads of reader_peek. */
static const char peeker;

/* Mostly the open has checked it already. */
static int summed_read(const struct reader *reader, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    const struct summed *self = (const struct summed *)reader;

    if (!self->passed && ctx->checkpoint_key != &peeker && reader_check(reader, ctx, error) < 0)
        return -1;
    return reader_read(self->inner, ctx, offset, length, out, error);
}

static int summed_parts(const struct reader *reader, uint64_t offset, uint64_t length,
                        reader_visit visit, void *context, struct error *error)
{
    return visit(context, ((const struct summed *)reader)->inner, offset, length, error);
}

static enum locate_result summed_locate(const struct reader *reader, enum locate_mode mode,
                                        struct place *place)
{
    return reader_locate(((const struct summed *)reader)->inner, mode, place);
}

static const struct reader_ops summed_ops = {
    .read = summed_read,
    .parts = summed_parts,
    .locate = summed_locate,
};

const struct reader *reader_with_checksum(struct arena *arena, const struct reader *inner,
                                          struct source *source, struct checksum sum)
{
    struct summed self = {{&summed_ops, inner ? inner->size : 0}, inner, source, sum, false};

    return inner ? arena_copy(arena, &self, sizeof self) : NULL;
}

int reader_peek(const struct reader *reader, void *out, struct error *error)
{
    struct read_cache *cache = read_cache_new();
    struct read_ctx *ctx = cache ? read_ctx_new(cache) : NULL;
    int result = ctx ? 0 : fail_memory(error);

    if (ctx) {
        read_ctx_set_checkpoint_key(ctx, &peeker);
        store_io_allow_unchecked(read_ctx_io(ctx), true);
        if ((result = reader_prepare(reader, ctx, error)) == 0)
            result = reader_read(reader, ctx, 0, (size_t)reader->size, out, error);
    }
    read_ctx_free(ctx);
    if (cache)
        read_cache_free(cache);
    return result;
}

const struct checksum *reader_checksum(const struct reader *reader)
{
    const struct lazy *lazy = lazy_of(reader);

    if (lazy)
        return lazy->made ? reader_checksum(lazy->made) : NULL;
    const struct summed *self = reader->ops == &summed_ops ? (const struct summed *)reader : NULL;
    return self && self->sum.kind != CHECKSUM_NONE ? &self->sum : NULL;
}

/* ---- A check ---- */

/* A reader with a checksum, or a chunk whose header has yet to be parsed. */
struct unit {
    const struct reader *reader;
    struct need range;  /* where it is stored */
    struct place place; /* of its bytes, if they are a plain slice; else the source is NULL */
    struct segment *segments;
    size_t segment_count;
    atomic_size_t segments_left;
    atomic_bool skipped; /* some segment has not been summed */
    atomic_bool given_up;
};

struct segment {
    struct unit *unit;
    uint32_t sum;
};

struct job {
    enum checksum_scope scope;
    struct read_ctx *ctx;
    VEC(struct unit) units;
    bool headers_read;
    bool wait; /* for the checksums that others are summing */
    bool remote;
    struct segment *segments;
    atomic_bool failed;
    struct error *error; /* the first */
};

static struct summed *summed_of(const struct unit *unit)
{
    return (struct summed *)unit->reader;
}

/* Where a unit is stored. The source is NULL if that is not known. */
static struct need range_of(const struct reader *reader)
{
    const struct summed *self = (const struct summed *)reader;
    struct need range = {0};
    need_list needs = {0};
    struct error unused;

    if (reader->ops == &summed_ops)
        return (struct need){
            .source = self->source, .offset = self->sum.offset, .length = self->sum.length};
    if (reader_needs(reader, &needs, &unused) == 0 && needs.count > 0)
        range = needs.items[needs.count - 1];
    free(needs.items);
    return range;
}

static bool is_due(const struct job *job, struct source *source)
{
    return source_needs_checksums(source) || job->scope == CHECK_FOR_SEAL;
}

static int collect(void *context, const struct reader *reader, uint64_t offset, uint64_t length,
                   struct error *error)
{
    struct job *job = context;
    const struct lazy *lazy = lazy_of(reader);
    struct summed *self = reader->ops == &summed_ops ? (struct summed *)reader : NULL;

    if (lazy && lazy->made)
        return collect(job, lazy->made, offset, length, error);
    if (!lazy && !self)
        return reader->ops->parts ? reader->ops->parts(reader, offset, length, collect, job, error)
                                  : 0;
    if (self ? self->passed : job->headers_read)
        return 0;
    struct unit unit = {.reader = reader, .range = range_of(reader)};
    struct source *source = unit.range.source;
    /* verify reports a file that is missing or cut short as that. */
    if (!source || (job->scope != CHECK_FOR_OPEN && !(source_fits(source) && is_due(job, source))))
        return 0;
    if (job->headers_read && (self->sum.kind == CHECKSUM_NONE || !is_due(job, source))) {
        self->passed = true;
        return 0;
    }
    job->remote = source_is_remote(source);
    return VEC_PUSH(&job->units, unit) ? 0 : fail_memory(error);
}

/* File by file and from start to end, which is best for reading ahead. */
static int compare_units(const void *left, const void *right)
{
    const struct unit *a = left, *b = right;

    if (a->range.source != b->range.source)
        return (uintptr_t)a->range.source < (uintptr_t)b->range.source ? -1 : 1;
    if (a->range.offset != b->range.offset)
        return a->range.offset < b->range.offset ? -1 : 1;
    return ((uintptr_t)a->reader > (uintptr_t)b->reader) -
           ((uintptr_t)a->reader < (uintptr_t)b->reader);
}

static int collect_all(struct job *job, const struct reader *const *readers, size_t count)
{
    size_t kept = 0;

    job->units.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (collect(job, readers[i], 0, readers[i]->size, job->error) < 0)
            return -1;
    }
    VEC_SORT(&job->units, compare_units);
    for (size_t i = 0; i < job->units.count; i++) {
        if (kept == 0 || job->units.items[kept - 1].reader != job->units.items[i].reader)
            job->units.items[kept++] = job->units.items[i];
    }
    job->units.count = kept;
    return 0;
}

static void give_up(struct job *job, struct unit *unit, const struct error *error, bool recorded)
{
    unit->given_up = true;
    if (job->scope == CHECK_FOR_OPEN || error->code != EINVAL) {
        if (!atomic_exchange(&job->failed, true))
            *job->error = *error;
    } else if (!recorded) {
        checksum_note_damage(unit->range.source, unit->range.offset, unit->range.length, error);
    }
}

/* The work itself never fails, since every claim must be settled. */
static int spread(struct job *job, size_t count, crew_work work)
{
    size_t waiting = job->remote ? CREW_MAX : job->units.count / UNITS_PER_THREAD;

    read_together(job->ctx, count, job->wait ? 1 : (size_t)max_u64(processor_count(), waiting),
                  work, job, job->error);
    return job->failed ? -1 : 0;
}

static int read_header(void *context, size_t index, struct read_ctx *ctx, struct error *error)
{
    struct job *job = context;
    struct unit *unit = &job->units.items[index];

    if (!job->failed && reader_prepare(unit->reader, ctx, error) < 0)
        give_up(job, unit, error, false);
    return 0;
}

static int sum_segment(struct segment *segment, struct read_ctx *ctx, struct error *error)
{
    const struct unit *unit = segment->unit;
    const struct summed *self = summed_of(unit);
    uint64_t size = self->reader.size, start = unit->place.offset;
    uint64_t at = (uint64_t)(segment - unit->segments) * SEGMENT_BYTES;
    uint64_t end = segment + 1 < unit->segments + unit->segment_count ? at + SEGMENT_BYTES : size;
    int result = 0;

    if (self->sum.kind == CHECKSUM_CRC32 && reader_inflated_to(self->inner, self->sum.value)) {
        segment->sum = self->sum.value;
        return 0;
    }
    uint8_t *bytes = read_ctx_push(ctx, (size_t)min_u64(size, STEP_BYTES));
    if (!bytes)
        return fail_memory(error);
    for (; at < end && result == 0; at += STEP_BYTES) {
        size_t step = (size_t)min_u64(end - at, STEP_BYTES);

        result = unit->place.source
                     ? checksum_read(self->source, start + at, step, start + size, bytes, error)
                     : reader_read(self->inner, ctx, at, step, bytes, error);
        if (result == 0)
            segment->sum =
                (self->sum.kind == CHECKSUM_CRC32C ? crc32c : crc32_zip)(segment->sum, bytes, step);
    }
    read_ctx_pop(ctx);
    return result;
}

static void settle(struct job *job, struct unit *unit)
{
    struct summed *self = summed_of(unit);
    uint32_t sum = unit->segments[0].sum;
    struct error error;

    for (size_t i = 1; i < unit->segment_count && !unit->skipped; i++)
        sum = (uint32_t)crc32_combine(
            sum, unit->segments[i].sum,
            (z_off_t)min_u64(self->reader.size - i * SEGMENT_BYTES, SEGMENT_BYTES));
    if (checksum_settle(self->source, &self->sum, unit, unit->skipped ? NULL : &sum, &error) == 0)
        self->passed = self->passed || !unit->skipped;
    else if (error.code != EAGAIN)
        give_up(job, unit, &error, true);
}

/* A unit is claimed only when its turn comes, so a large open holds up no small one. */
static int run_segment(void *context, size_t index, struct read_ctx *ctx, struct error *error)
{
    struct job *job = context;
    struct segment *segment = &job->segments[index];
    struct unit *unit = segment->unit;
    struct summed *self = summed_of(unit);
    enum checksum_turn turn =
        job->failed || unit->skipped
            ? CHECKSUM_THEIRS
            : checksum_claim(self->source, &self->sum, unit, job->wait, error);

    if (turn == CHECKSUM_HELD)
        self->passed = true;
    bool summed = turn == CHECKSUM_OURS && sum_segment(segment, ctx, error) == 0;
    if (turn == CHECKSUM_ERROR || (turn == CHECKSUM_OURS && !summed))
        give_up(job, unit, error, turn == CHECKSUM_ERROR);
    if (!summed)
        unit->skipped = true;
    if (--unit->segments_left == 0)
        settle(job, unit);
    return 0;
}

/* Compressed bytes must be read in order, and zlib combines no CRC-32C. */
static size_t plan_unit(struct unit *unit)
{
    const struct summed *self = summed_of(unit);

    if (reader_locate(self->inner, LOCATE_KNOWN, &unit->place) != LOCATE_FOUND)
        unit->place = (struct place){0};
    bool splits = unit->place.source && self->sum.kind == CHECKSUM_CRC32;
    unit->segment_count =
        splits ? (size_t)max_u64(divide_up(self->reader.size, SEGMENT_BYTES), 1) : 1;
    unit->segments_left = unit->segment_count;
    return unit->segment_count;
}

/* Leaves the units that have no verdict yet: others had them, or they are to be fetched again. */
static int sum_units(struct job *job)
{
    size_t count = 0, kept = 0;

    for (size_t i = 0; i < job->units.count; i++)
        count += plan_unit(&job->units.items[i]);
    struct segment *next = job->segments = calloc(count + 1, sizeof *job->segments);
    if (!next)
        return fail_memory(job->error);
    for (size_t i = 0; i < job->units.count; i++) {
        struct unit *unit = &job->units.items[i];

        for (unit->segments = next; next < unit->segments + unit->segment_count; next++)
            next->unit = unit;
    }
    int result = spread(job, count, run_segment);
    free(job->segments);
    for (size_t i = 0; i < job->units.count; i++) {
        const struct unit *unit = &job->units.items[i];

        if (!summed_of(unit)->passed && !unit->given_up)
            job->units.items[kept++] = (struct unit){.reader = unit->reader, .range = unit->range};
    }
    job->units.count = kept;
    return result;
}

/* To sum them all now would push the first out of the cache, so each waits for its first read. */
static bool overflows_cache(const struct job *job)
{
    uint64_t room = source_room(job->units.items[0].range.source), total = 0;

    for (size_t i = 0; i < job->units.count; i++)
        total += job->units.items[i].range.length <= room ? job->units.items[i].range.length : 0;
    return job->scope == CHECK_FOR_OPEN && total > room;
}

int readers_check(const struct reader *const *readers, size_t count, enum checksum_scope scope,
                  struct read_ctx *ctx, struct error *error)
{
    struct job job = {.scope = scope, .ctx = ctx, .error = error};
    int result = collect_all(&job, readers, count);

    if (result == 0 && job.units.count > 0)
        result = spread(&job, job.units.count, read_header);
    job.headers_read = true;
    if (result == 0)
        result = collect_all(&job, readers, count);
    for (; result == 0 && job.units.count > 0 && !overflows_cache(&job); job.wait = true)
        result = sum_units(&job);
    free(job.units.items);
    return result;
}

int reader_check(const struct reader *reader, struct read_ctx *ctx, struct error *error)
{
    return readers_check(&reader, 1, CHECK_FOR_OPEN, ctx, error);
}
