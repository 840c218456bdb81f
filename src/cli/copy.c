/*
 * Threads read, check and decode pieces of the file into a ring. Whichever completes the piece that
 * is due writes it, and any that are ready behind it, so none waits for its turn.
 */
#include "cli/copy.h"

#include <fcntl.h>

#include "cli/cli.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/lock.h"
#include "util/parallel.h"

enum {
    PIECE_BYTES = 512 * 1024,
    PIECES_FOR_A_THREAD = 4, /* fewer do not pay for starting it */
    THREADS_MAX = 4,         /* more would only wait for the one that writes */
    SLOTS_FOR_A_THREAD = 2,
    FLUSH_PIECES = 16,
};

struct slot {
    uint8_t *bytes;
    bool ready;
    bool failed;
    struct error error;
};

struct ring {
    struct copy *copy;
    struct read_ctx *contexts[THREADS_MAX];
    struct slot slots[THREADS_MAX * SLOTS_FOR_A_THREAD];
    size_t slot_count;

    struct lock lock;
    pthread_cond_t moved;
    size_t due; /* the next piece to write */
    bool writing;
    int status;
};

static size_t piece_length(const struct copy *copy, size_t piece)
{
    return (size_t)min_u64(PIECE_BYTES, handle_size(copy->handle) - (uint64_t)piece * PIECE_BYTES);
}

static int read_piece(const struct copy *copy, struct read_ctx *ctx, size_t piece,
                      struct slot *slot)
{
    uint64_t offset = (uint64_t)piece * PIECE_BYTES;
    size_t length = piece_length(copy, piece);

    if (handle_read(copy->handle, ctx, offset, length, slot->bytes, &slot->error) < 0)
        return -1;
    return copy->guard ? nan_guard_check(copy->guard, offset, slot->bytes, length, &slot->error)
                       : 0;
}

static int write_piece(struct copy *copy, size_t piece, const struct slot *slot)
{
    size_t length = piece_length(copy, piece);

    if (slot->failed)
        return read_failure(&slot->error);
    if (copy->halted && *copy->halted)
        return EXIT_FAILED;
    if (write_all(copy->fd, slot->bytes, length) < 0) {
        copy->write_errno = errno;
        return write_failure(copy->name);
    }
    /* The disk then works while the rest is read, and the final sync has little to wait for. */
    if (copy->to_disk && (piece + 1) % FLUSH_PIECES == 0)
        sync_file_range(copy->fd, (off_t)(piece + 1 - FLUSH_PIECES) * PIECE_BYTES,
                        (off_t)FLUSH_PIECES * PIECE_BYTES, SYNC_FILE_RANGE_WRITE);
    if (copy->meter)
        copy->meter->done += length;
    return EXIT_DONE;
}

/* Called and returns with the lock held. */
static void write_ready(struct ring *ring)
{
    while (!ring->writing && ring->status == EXIT_DONE) {
        size_t piece = ring->due;
        struct slot *slot = &ring->slots[piece % ring->slot_count];

        if (!slot->ready)
            return;
        ring->writing = true;
        lock_release(&ring->lock);
        int status = write_piece(ring->copy, piece, slot);
        lock_acquire(&ring->lock);
        ring->writing = slot->ready = false;
        ring->status = status;
        ring->due++;
        pthread_cond_broadcast(&ring->moved);
    }
}

static void copy_piece(void *context, size_t piece, size_t worker)
{
    struct ring *ring = context;
    struct slot *slot = &ring->slots[piece % ring->slot_count];

    lock_acquire(&ring->lock);
    while (ring->status == EXIT_DONE && piece >= ring->due + ring->slot_count)
        lock_wait(&ring->lock, &ring->moved);
    if (ring->status == EXIT_DONE) {
        lock_release(&ring->lock);
        slot->failed = read_piece(ring->copy, ring->contexts[worker], piece, slot) < 0;
        lock_acquire(&ring->lock);
        slot->ready = true;
        write_ready(ring);
    }
    lock_release(&ring->lock);
}

int copy_out(struct copy *copy)
{
    size_t pieces = (size_t)divide_up(handle_size(copy->handle), PIECE_BYTES), threads = 1;
    size_t wanted =
        (size_t)min_u64(min_u64(copy->threads, THREADS_MAX), pieces / PIECES_FOR_A_THREAD);
    struct ring ring = {.copy = copy,
                        .contexts = {copy->ctx},
                        .slot_count = wanted > 1 ? wanted * SLOTS_FOR_A_THREAD : 1,
                        .lock = LOCK_INIT(LOCK_FRONT_END),
                        .moved = PTHREAD_COND_INITIALIZER};
    uint8_t *bytes = read_ctx_push(copy->ctx, ring.slot_count * PIECE_BYTES);

    if (!bytes)
        return read_failure(&(struct error){ENOMEM, "out of memory"});
    for (size_t i = 0; i < ring.slot_count; i++)
        ring.slots[i].bytes = bytes + i * PIECE_BYTES;
    while (threads < wanted && (ring.contexts[threads] = tree_read_ctx(copy->tree)))
        threads++;
    parallel_for(pieces, threads, copy_piece, &ring);
    while (--threads > 0)
        read_ctx_free(ring.contexts[threads]);
    read_ctx_pop(copy->ctx);
    return ring.status;
}
