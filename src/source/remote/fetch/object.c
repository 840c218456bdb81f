#include "source/remote/fetch/object.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "source/remote/fetch/download.h"
#include "util/checked.h"
#include "util/file.h"

enum {
    /* Bytes move in pieces, so memory does not grow with a read. No piece crosses a multiple. */
    PIECE_BYTES = 256 << 10,
    /* A parser that reads on and on gets more each time; one that jumps gets only its blocks. */
    AHEAD_MIN = 16 << 10,
    AHEAD_MAX = 1 << 20,
    /* To fetch a few cached blocks again is cheaper than a request for each gap between them. */
    GAP_MIN = 64 << 10,
};

/* A range that one thread is fetching, and that others may wait for. */
struct fetch {
    uint64_t first;
    uint64_t end;
    LIST_ENTRY(fetch) link;
};

struct transfer {
    struct object *object;
    struct call *call;
    uint64_t position; /* of the next byte to send */
    uint64_t end;
    uint64_t prefetch;
    bool keeps;        /* in the cache, what it fetches */
    bool by_file;      /* the caller reads the cache's files itself */
    uint64_t piece_at; /* what call->piece holds of a download */
    size_t piece_length;
};

static uint64_t block_start(uint64_t offset)
{
    return offset - offset % CACHE_BLOCK_BYTES;
}

static uint64_t block_end(const struct object *object, uint64_t end)
{
    return min_u64(block_start(end + CACHE_BLOCK_BYTES - 1), object->row->size);
}

static size_t piece_room(uint64_t offset, uint64_t end)
{
    return (size_t)min_u64(PIECE_BYTES - offset % PIECE_BYTES, end - offset);
}

static void make_object(struct origin *origin, struct entry *entry, struct error *error)
{
    struct object object = {.origin = origin, .row = &entry->row};

    if (entry_key(entry, &origin->scope, object.key.name, error) == 0 &&
        !(entry->object = arena_copy(&origin->listing.arena, &object, sizeof object)))
        (void)fail_memory(error);
}

struct object *object_of(struct origin *origin, struct entry *entry, struct error *error)
{
    struct object *object = NULL;

    lock_acquire(&origin->lock);
    if (!entry || entry->is_folder) {
        error_set(error, ENOENT, "is no file");
    } else {
        if (!entry->object)
            make_object(origin, entry, error);
        object = entry->object;
    }
    lock_release(&origin->lock);
    return object;
}

/* Sends the part of call->piece, which holds the file from offset on, that is wanted next. */
static size_t send_wanted(struct transfer *transfer, uint64_t offset, size_t length)
{
    uint64_t position = transfer->position, end = min_u64(offset + length, transfer->end);

    if (position < offset || position >= end)
        return 0;
    call_send(transfer->call, transfer->call->piece + (position - offset),
              (size_t)(end - position));
    transfer->position = end;
    return (size_t)(end - position);
}

/* -1 if there is no copy of the right size. */
static int open_copy(struct object *object)
{
    struct origin *origin = object->origin;
    struct buf path = {0};
    struct stat status;

    lock_acquire(&origin->lock);
    if (origin->ops->locate_copy && !object->copy_failed)
        origin->ops->locate_copy(origin, object->row, &path);
    lock_release(&origin->lock);
    int fd = path.length > 0 && !path.failed ? open(path.data, O_RDONLY | O_NONBLOCK) : -1;
    buf_free(&path);
    if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
                    (uint64_t)status.st_size != object->row->size)) {
        close(fd);
        return -1;
    }
    return fd;
}

static void send_from_copy(struct transfer *transfer)
{
    int fd = open_copy(transfer->object);

    if (fd < 0)
        return;
    while (transfer->position < transfer->end) {
        size_t length = piece_room(transfer->position, transfer->end);

        if (read_at(fd, transfer->call->piece, length, transfer->position) != (ssize_t)length)
            break;
        transfer->call->cached += send_wanted(transfer, transfer->position, length);
    }
    close(fd);
}

static void send_from_cache(struct transfer *transfer)
{
    struct object *object = transfer->object;

    for (size_t got = 1; object->origin->cache && got > 0 && transfer->position < transfer->end;) {
        uint64_t offset = block_start(transfer->position);

        if (transfer->by_file) {
            got = cache_send(object->origin->cache, transfer->call, &object->key,
                             transfer->position, transfer->end);
            transfer->call->cached += transfer->position < transfer->piece_at ? 0 : got;
            transfer->position += got;
            continue;
        }
        got = cache_read(object->origin->cache, &object->key, offset, transfer->call->piece,
                         piece_room(offset, block_end(object, transfer->end)));
        transfer->call->cached += send_wanted(transfer, offset, got);
    }
}

/* Stores first, so that whoever has been sent a byte finds it in the cache. */
static void flush_piece(struct transfer *transfer)
{
    struct object *object = transfer->object;

    bool kept = transfer->keeps &&
                cache_write(object->origin->cache, transfer->call, &object->key, transfer->piece_at,
                            transfer->call->piece, transfer->piece_length);

    if (!kept || !transfer->by_file)
        send_wanted(transfer, transfer->piece_at, transfer->piece_length);
    transfer->piece_at += transfer->piece_length;
    transfer->piece_length = 0;
}

static void take_bytes(void *context, const uint8_t *bytes, size_t length)
{
    struct transfer *transfer = context;

    while (length > 0) {
        uint64_t offset = transfer->piece_at + transfer->piece_length;
        size_t step = piece_room(offset, offset + length);

        memcpy(transfer->call->piece + transfer->piece_length, bytes, step);
        transfer->piece_length += step;
        if ((offset + step) % PIECE_BYTES == 0)
            flush_piece(transfer);
        bytes += step;
        length -= step;
    }
}

static bool fits_in_cache(const struct object *object)
{
    return object->origin->cache && object->row->size <= cache_room(object->origin->cache);
}

/* How much more than the missing blocks is worth taking in one request. */
static void widen(const struct transfer *transfer, struct fetch *fetch)
{
    struct object *object = transfer->object;
    uint64_t ahead = fetch->first == 0 ? AHEAD_MIN : 0;

    lock_assert_held(&object->origin->lock);
    if (object->ignores_ranges && fits_in_cache(object)) {
        /* Every answer starts at 0, so doubling is what keeps the total in proportion. */
        fetch->end = block_end(object, max_u64(fetch->end, min_u64(2 * fetch->first, INT64_MAX)));
        fetch->first = 0;
        return;
    }
    if (fetch->first > 0 && fetch->first == object->run_end)
        ahead = min_u64(max_u64(2 * object->run_ahead, AHEAD_MIN), AHEAD_MAX);
    /* Large reads come from the read-ahead engine, which is already asking for what follows. */
    if (transfer->keeps && fetch->end - fetch->first < PIECE_BYTES && fetch->end >= transfer->end &&
        fetch->first + ahead > fetch->end)
        fetch->end =
            block_end(object, fetch->end + block_start(min_u64(fetch->first + ahead - fetch->end,
                                                               transfer->prefetch)));
    object->run_ahead = ahead;
    object->run_end = fetch->end;
}

/* Whether the start of a range is under way. If not, it is cut to end where another begins. */
static bool is_being_fetched(const struct object *object, struct fetch *wanted)
{
    const struct fetch *fetch;

    lock_assert_held(&object->origin->lock);
    LIST_FOREACH(fetch, &object->fetches, link)
    {
        if (fetch->first <= wanted->first && wanted->first < fetch->end)
            return true;
        if (fetch->first > wanted->first)
            wanted->end = min_u64(wanted->end, fetch->first);
    }
    return false;
}

static void end_fetch(struct object *object, struct fetch *fetch)
{
    lock_acquire(&object->origin->lock);
    LIST_REMOVE(fetch, link);
    pthread_cond_broadcast(&object->origin->changed);
    lock_release(&object->origin->lock);
}

static int run_fetch(struct transfer *transfer, const struct fetch *fetch, struct error *error)
{
    transfer->piece_at = fetch->first;
    transfer->piece_length = 0;
    int result = download(transfer->object, transfer->call, fetch->first, fetch->end, take_bytes,
                          transfer, error);

    /* What did arrive is kept, so that the next try resumes. */
    if (result < 0)
        transfer->piece_length = (size_t)block_start(transfer->piece_length);
    if (transfer->piece_length > 0)
        flush_piece(transfer);
    return result;
}

/* Fetches the first run of missing blocks, or waits a while for the thread that is fetching it. */
static int fetch_missing(struct transfer *transfer, bool may_wait, struct error *error)
{
    struct object *object = transfer->object;
    struct origin *origin = object->origin;
    struct fetch fetch = {.first = block_start(transfer->position),
                          .end = block_end(object, transfer->end)};
    int result = 0;

    if (origin->cache)
        fetch.end =
            disk_cache_find(origin->cache, &object->key, fetch.first + GAP_MIN, fetch.end, true);
    lock_acquire(&origin->lock);
    if (may_wait && transfer->keeps && is_being_fetched(object, &fetch)) {
        while (result == 0 && is_being_fetched(object, &fetch))
            result = call_wait(transfer->call, &origin->changed, &origin->lock, error);
        lock_release(&origin->lock);
        return result;
    }
    widen(transfer, &fetch);
    LIST_INSERT_HEAD(&object->fetches, &fetch, link);
    lock_release(&origin->lock);

    result = run_fetch(transfer, &fetch, error);
    end_fetch(object, &fetch);
    /* That the server ignores ranges has only now been seen. The next fetch allows for it. */
    if (result < 0 && error->code == ESPIPE && fits_in_cache(object))
        return 0;
    return transfer->position == transfer->end ? 0 : result;
}

int object_read(struct object *object, struct call *call, const struct request *request,
                uint64_t prefetch, struct error *error)
{
    uint64_t offset = request->offset, length = request->length;
    struct transfer transfer = {.object = object,
                                .call = call,
                                .position = offset,
                                .end = offset + length,
                                .prefetch = prefetch,
                                .keeps = object->origin->cache && request->verb == VERB_READ};

    if (!range_fits(offset, length, object->row->size))
        return fail(error, "ends before the range that was asked for");
    if (length == 0)
        return 0;
    if (!call->piece && !(call->piece = malloc(PIECE_BYTES)))
        return fail_memory(error);
    transfer.by_file =
        object->guarded && transfer.keeps && length >= BY_FILE_BYTES_MIN && fits_in_cache(object);
    send_from_copy(&transfer);
    send_from_cache(&transfer);
    /* A wait that brought nothing is not repeated, or readers would queue up behind an outage. */
    for (bool may_wait = true; transfer.position < transfer.end;) {
        uint64_t before = transfer.position;

        if (fetch_missing(&transfer, may_wait, error) < 0)
            return -1;
        send_from_cache(&transfer);
        may_wait = transfer.position > before;
        transfer.by_file &= may_wait;
    }
    return 0;
}

bool object_is_whole(struct object *object)
{
    struct origin *origin = object->origin;
    uint64_t size = object->row->size;
    int copy = open_copy(object);

    if (copy >= 0)
        close(copy);
    if (copy >= 0 || size == 0 || !fits_in_cache(object))
        return copy >= 0 || size == 0;
    lock_acquire(&origin->lock);
    uint64_t from = object->held_until;
    lock_release(&origin->lock);

    uint64_t gap = disk_cache_find(origin->cache, &object->key, from, size, false);

    lock_acquire(&origin->lock);
    object->held_until = gap;
    lock_release(&origin->lock);
    return gap == size;
}

bool object_forget(struct object *object, uint64_t offset, uint64_t length)
{
    struct origin *origin = object->origin;
    uint64_t size = object->row->size, first = min_u64(offset, size);

    if (origin->cache)
        cache_forget(origin->cache, &object->key, first, first + min_u64(length, size - first));
    lock_acquire(&origin->lock);
    /* Offline there is nothing better to be had, and the copy's fault is the one to report. */
    object->copy_failed = !origin->offline;
    object->held_until = 0;
    lock_release(&origin->lock);
    return !origin->offline;
}
