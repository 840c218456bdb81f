#include "reader/chunks/crc.h"

#include <pthread.h>
#include <zlib.h>

#include "util/checked.h"
#include "util/lock.h"

enum {
    AT_ONCE_BYTES = 4096,
    /* Threads that share a sweep finish out of order, and leave this many islands at most. */
    STRETCHES_MAX = 16,
};

enum verdict {
    UNDECIDED,
    MATCHES,
    DIFFERS
};

struct stretch {
    uint64_t start;
    uint64_t end;
    uint32_t crc;
};

struct checked {
    struct reader reader;
    const struct reader *inner;
    const char *name;
    uint32_t crc;
    _Atomic enum verdict verdict;
    struct lock lock;
    size_t count;
    struct stretch seen[]; /* in no order; none touches another */
};

/* Cuts a stretch down to its first part that has not been seen, which may be empty. */
static struct stretch first_unseen(const struct checked *checked, struct stretch stretch)
{
    for (size_t i = 0; i < checked->count; i++)
        if (checked->seen[i].start <= stretch.start && stretch.start < checked->seen[i].end)
            stretch.start = min_u64(checked->seen[i].end, stretch.end);
    for (size_t i = 0; i < checked->count; i++)
        if (checked->seen[i].start >= stretch.start)
            stretch.end = min_u64(checked->seen[i].start, stretch.end);
    return stretch;
}

static struct stretch join(struct stretch a, struct stretch b)
{
    return (struct stretch){a.start, b.end,
                            (uint32_t)crc32_combine(a.crc, b.crc, (z_off_t)(b.end - b.start))};
}

/* With no room left the stretch furthest on is forgotten, since a sweep will come to it again. */
static void add_stretch(struct checked *checked, struct stretch stretch)
{
    size_t kept = 0, last = 0;

    for (size_t i = 0; i < checked->count; i++) {
        struct stretch other = checked->seen[i];

        if (other.end == stretch.start) {
            stretch = join(other, stretch);
        } else if (other.start == stretch.end) {
            stretch = join(stretch, other);
        } else {
            checked->seen[kept] = other;
            last = other.start > checked->seen[last].start ? kept : last;
            kept++;
        }
    }
    checked->count = kept;
    if (stretch.end - stretch.start == checked->reader.size)
        checked->verdict = stretch.crc == checked->crc ? MATCHES : DIFFERS;
    else
        checked->seen[kept < STRETCHES_MAX ? checked->count++ : last] = stretch;
}

/* Returns where it stopped. The lock is let go while the bytes are summed. */
static uint64_t take_some(struct checked *checked, struct stretch given, const uint8_t *bytes)
{
    lock_acquire(&checked->lock);
    struct stretch fresh = first_unseen(checked, given);
    lock_release(&checked->lock);
    if (fresh.start == fresh.end)
        return given.end;
    fresh.crc = (uint32_t)crc32_z(0, bytes + (fresh.start - given.start),
                                  (size_t)(fresh.end - fresh.start));

    lock_acquire(&checked->lock);
    struct stretch still = first_unseen(checked, fresh);
    bool overtaken = still.start != fresh.start || still.end != fresh.end;
    if (!overtaken && checked->verdict == UNDECIDED)
        add_stretch(checked, fresh);
    lock_release(&checked->lock);
    return overtaken ? fresh.start : fresh.end;
}

static int status(const struct checked *checked, struct error *error)
{
    if (checked->verdict == DIFFERS)
        return fail(error, "%s: is damaged: a chunk differs from its CRC-32; copy it again",
                    checked->name);
    return 0;
}

static int checked_prepare(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    struct checked *checked = (struct checked *)self;
    uint8_t bytes[AT_ONCE_BYTES];

    if (checked->verdict == UNDECIDED && self->size <= sizeof bytes) {
        if (reader_read(checked->inner, ctx, 0, (size_t)self->size, bytes, error) < 0)
            return -1;
        checked->verdict =
            crc32_z(0, bytes, (size_t)self->size) == checked->crc ? MATCHES : DIFFERS;
    }
    return status(checked, error);
}

static int checked_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                        size_t length, uint8_t *out, struct error *error)
{
    struct checked *checked = (struct checked *)self;
    uint64_t end = offset + length;

    if (checked_prepare(self, ctx, error) < 0 ||
        reader_read(checked->inner, ctx, offset, length, out, error) < 0)
        return -1;
    for (uint64_t at = offset; at < end && checked->verdict == UNDECIDED;)
        at = take_some(checked, (struct stretch){at, end, 0}, out + (at - offset));
    return status(checked, error);
}

static int checked_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    return visit(context, ((const struct checked *)self)->inner, offset, length, error);
}

const struct reader *reader_crc32(struct arena *arena, const struct reader *inner, uint32_t crc,
                                  const char *name)
{
    static const struct reader_ops ops = {
        .read = checked_read,
        .parts = checked_parts,
        .prepare = checked_prepare,
    };

    if (!inner || !name)
        return NULL;
    size_t room = inner->size > AT_ONCE_BYTES ? STRETCHES_MAX * sizeof(struct stretch) : 0;
    struct checked *checked = arena_alloc(arena, sizeof *checked + room);
    if (!checked)
        return NULL;
    lock_init(&checked->lock, LOCK_READER);
    checked->reader = (struct reader){&ops, inner->size};
    checked->inner = inner;
    checked->name = name;
    checked->crc = crc;
    return &checked->reader;
}
