/* A read, which takes from pieces what they have and the rest from the file. */
#include <string.h>
#include <sys/uio.h>

#include "source/open_files.h"
#include "util/checked.h"
#include "util/parallel.h"

/* A disk that gives a byte each nanosecond, with the kernel reading ahead, is best left to it. */
#define LAG_NANOSECONDS_MAX 4000000
#define STALL_SECONDS 0.001

struct request {
    struct version *version;
    struct descriptor *descriptor;
    struct outlook outlook;
};

/* A slice counts as read once its last byte has been. */
static void note_read(struct piece *piece, size_t start, size_t end)
{
    size_t past = end == piece->length ? PIECE_BYTES / SLICE_BYTES : end / SLICE_BYTES;

    piece->unread &= (uint16_t) ~((1U << past) - (1U << start / SLICE_BYTES));
    if (piece->unread == 0 && piece->version)
        piece->version->ahead.slots[piece->index].finished = piece->version->ahead.round;
}

/* The range lies in one piece. What hangs in that piece may lie beyond it, so the wait ends. */
static bool copy_from_piece(const struct request *request, uint64_t offset, size_t length,
                            uint8_t *out, bool foreseen)
{
    struct version *version = request->version;
    struct engine *engine = engine_of(version);
    size_t start = (size_t)(offset % PIECE_BYTES);

    lock_acquire(&engine->lock);
    struct slot *slots = version->ahead.slots;
    struct piece *piece = slots ? slots[offset / PIECE_BYTES].piece : NULL;
    if (!piece) {
        lock_release(&engine->lock);
        return false;
    }
    piece->users++;
    if (piece->state == PIECE_FETCHING && piece->users == 2)
        sweep_widen(engine);
    if (piece->state == PIECE_FETCHING && request->outlook.stalls &&
        (!foreseen || engine->sweep.active > STREAMS_FEW))
        ++*request->outlook.stalls;
    while (piece->state == PIECE_FETCHING &&
           lock_wait_until(&engine->lock, &piece->arrived, piece->due))
        continue;
    bool ready = piece->state == PIECE_READY;
    if (ready) {
        lock_release(&engine->lock);
        memcpy(out, piece->bytes + start, length);
        lock_acquire(&engine->lock);
    }
    note_read(piece, start, start + length);
    piece_put(piece);
    lock_release(&engine->lock);
    return ready;
}

/* Returns whether the piece at offset had been asked for already. */
static bool follow(const struct request *request, uint64_t offset, size_t length)
{
    struct engine *engine = engine_of(request->version);

    if (request->outlook.end == 0)
        return false;
    lock_acquire(&engine->lock);
    const struct slot *slots = request->version->ahead.slots;
    bool foreseen = slots && slots[offset / PIECE_BYTES].piece;
    sweep_follow(request->version, request->descriptor, request->outlook, offset, length);
    lock_release(&engine->lock);
    return foreseen;
}

/* Gives the seconds that it waited, or -1. */
static double read_unaided(const struct request *request, uint64_t offset, size_t length,
                           uint8_t *out, struct error *error)
{
    struct stopwatch watch = stopwatch_start();

    if (descriptor_read(request->descriptor, offset, length, out, error) < 0)
        return -1;
    double waited = stopwatch_waited(&watch) ? monotonic_seconds() - watch.start : 0;
    if (request->outlook.stalls)
        *request->outlook.stalls += waited > STALL_SECONDS;
    return waited;
}

static int read_slow(const struct request *request, uint64_t offset, size_t length, uint8_t *out,
                     struct error *error)
{
    for (size_t step; length > 0; offset += step, out += step, length -= step) {
        step = (size_t)min_u64(length, PIECE_BYTES - offset % PIECE_BYTES);
        bool foreseen = follow(request, offset, step);
        if (!copy_from_piece(request, offset, step, out, foreseen) &&
            read_unaided(request, offset, step, out, error) < 0)
            return -1;
    }
    return 0;
}

/* Whether waiting has put the file too far behind such a disk. Races only upset an estimate. */
static bool falls_behind(struct file_ahead *file, size_t length, double seconds)
{
    uint64_t lag = file->lag + (uint64_t)(seconds * 1e9);

    file->lag = lag - min_u64(lag, length);
    return lag > LAG_NANOSECONDS_MAX;
}

static int read_fast(const struct request *request, uint64_t offset, size_t length, uint8_t *out,
                     struct error *error)
{
    double waited = read_unaided(request, offset, length, out, error);

    if (waited < 0)
        return -1;
    if (request->version->identity.size > PIECE_BYTES &&
        falls_behind(&request->version->ahead, length, waited)) {
        request->version->ahead.lag = 0;
        request->version->ahead.slow = true;
        follow(request, offset, length);
    }
    return 0;
}

/* Whether the page cache had it all. Only some filesystems can tell. */
static bool read_cached(int fd, uint64_t offset, size_t length, void *out)
{
    return preadv2(fd, &(struct iovec){out, length}, 1, (off_t)offset, RWF_NOWAIT) ==
           (ssize_t)length;
}

static int read_request(const struct request *request, uint64_t offset, size_t length, uint8_t *out,
                        struct error *error)
{
    struct version *version = request->version;
    const struct volume *volume = version->volume;
    bool local = request->descriptor->backend->local;
    int fd = request->descriptor->file->fd;

    if (length == 0 || !range_fits(offset, length, version->identity.size))
        return descriptor_read(request->descriptor, offset, length, out, error);
    if (local && volume->options.long_lived)
        pages_survey(version, fd, offset, offset + length);
    if (local && !version->ahead.slow && read_cached(fd, offset, length, out)) {
        if (version->ahead.lag > 0)
            falls_behind(&version->ahead, length, 0);
        return 0;
    }
    version->ahead.missed = true;
    if (volume->open_files->engine->capacity == 0)
        return descriptor_read(request->descriptor, offset, length, out, error);
    /* Reads that found this out would be fetched again, with their piece. */
    if (!local && request->outlook.checking && version->identity.size > PIECE_BYTES)
        version->ahead.slow = true;
    return (version->ahead.slow ? read_slow : read_fast)(request, offset, length, out, error);
}

bool ahead_is_slow(const struct version *version)
{
    return version->ahead.slow || !version->volume->backend->local;
}

int ahead_read(struct version *version, struct outlook outlook, uint64_t offset, size_t length,
               void *out, struct error *error)
{
    struct request request = {version, descriptor_get(version, error), outlook};

    if (!request.descriptor)
        return -1;
    int result = read_request(&request, offset, length, out, error);
    if (result == 0 && outlook.unguarded && request.descriptor->backend->local)
        result = rewrites_check(version, request.descriptor, error);
    descriptor_put(request.descriptor);
    return result;
}
