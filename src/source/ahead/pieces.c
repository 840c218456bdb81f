/* The pieces, which are all the memory that reading ahead takes, and the threads that fill them. */
#include <stdlib.h>
#include <sys/mman.h>

#include "source/memory.h"
#include "source/open_files.h"
#include "util/checked.h"
#include "util/parallel.h"

#define STOP_SECONDS 1.0
#define PATIENCE_SECONDS 1.0 /* with a piece, beyond several times the usual latency */

enum {
    PIECES_MAX = 4096,
    FETCHERS_PER_FILE = FETCHERS_MAX * 3 / 4, /* a file that hangs leaves some for the others */
    FINISHED_KEPT = 4,                        /* for reads that overlap or come out of order */
    QUICK_PIECES = 16,                        /* in a row, after which a file is no longer slow */
};

struct engine *engine_new(void)
{
    struct engine *engine = malloc(sizeof *engine);

    if (engine)
        *engine = (struct engine){.lock = LOCK_INIT(LOCK_READ_AHEAD),
                                  .work = PTHREAD_COND_INITIALIZER,
                                  .asked = STAILQ_HEAD_INITIALIZER(engine->asked),
                                  .fetcher_ended = PTHREAD_COND_INITIALIZER};
    return engine;
}

void engine_free(struct engine *engine)
{
    if (engine && engine->pieces) {
        munmap(engine->memory, engine->capacity * PIECE_BYTES);
        free(engine->pieces);
    }
    free(engine);
}

void volume_set_prefetch(struct volume *volume, uint64_t budget)
{
    volume->open_files->engine->capacity = (size_t)min_u64(budget / PIECE_BYTES, PIECES_MAX);
}

static void free_if_unused(struct piece *piece)
{
    if (!piece->version && piece->users == 0)
        piece->state = PIECE_FREE;
}

void piece_drop(struct piece *piece)
{
    if (piece->version) {
        piece->version->ahead.slots[piece->index].piece = NULL;
        piece->version->ahead.fetching -= piece->state == PIECE_FETCHING;
    }
    piece->version = NULL;
    free_if_unused(piece);
}

void piece_put(struct piece *piece)
{
    piece->users--;
    free_if_unused(piece);
}

static void free_memory(struct engine *engine)
{
    for (size_t i = 0; engine->pieces && i < engine->capacity; i++) {
        struct piece *piece = &engine->pieces[i];

        if (piece->users > 0 || !piece->bytes)
            continue;
        piece_drop(piece);
        madvise(piece->bytes, PIECE_BYTES, MADV_DONTNEED);
        piece->bytes = NULL;
    }
}

bool volume_stop_prefetch(struct volume *volume)
{
    if (!volume->open_files)
        return true;
    struct engine *engine = volume->open_files->engine;
    double deadline = monotonic_seconds() + STOP_SECONDS;
    lock_acquire(&engine->lock);
    engine->stopping = true;
    pthread_cond_broadcast(&engine->work);
    while (engine->fetchers > 0 && lock_wait_until(&engine->lock, &engine->fetcher_ended, deadline))
        continue;
    bool stuck = engine->fetchers > 0;
    free_memory(engine);
    lock_release(&engine->lock);
    return !stuck;
}

void ahead_forget(struct version *version)
{
    struct engine *engine = engine_of(version);

    lock_acquire(&engine->lock);
    for (size_t i = 0; version->ahead.slots && engine->pieces && i < engine->capacity; i++) {
        if (engine->pieces[i].version == version)
            piece_drop(&engine->pieces[i]);
    }
    version->ahead.round++;
    lock_release(&engine->lock);
}

void engine_drop_version(struct version *version)
{
    ahead_forget(version);
    free(version->ahead.slots);
    pages_free(version->ahead.pages);
}

/* Called and returns with the lock held. */
static void fetch(struct engine *engine, struct piece *piece)
{
    lock_release(&engine->lock);
    struct stopwatch watch = stopwatch_start();
    bool fetched = piece_fetch(piece);
    bool waited = stopwatch_waited(&watch);
    descriptor_put(piece->descriptor);
    lock_acquire(&engine->lock);
    engine->latency += (monotonic_seconds() - watch.start - engine->latency) / 8;
    if (piece->version) {
        struct file_ahead *file = &piece->version->ahead;

        file->fetching--;
        file->quick = waited ? 0 : file->quick + 1;
        if (file->quick >= QUICK_PIECES)
            file->slow = false;
    }
    piece->state = fetched ? PIECE_READY : PIECE_FAILED;
    pthread_cond_broadcast(&piece->arrived);
    piece_put(piece);
    engine->fetching--;
}

static void *run_fetcher(void *argument)
{
    struct engine *engine = argument;

    lock_acquire(&engine->lock);
    for (;;) {
        struct piece *piece = STAILQ_FIRST(&engine->asked);

        if (piece) {
            STAILQ_REMOVE_HEAD(&engine->asked, link);
            fetch(engine, piece);
        } else if (engine->stopping || !lock_wait_until(&engine->lock, &engine->work,
                                                        engine->last_read + IDLE_SECONDS)) {
            break;
        }
    }
    engine->fetchers--;
    free_memory(engine);
    pthread_cond_broadcast(&engine->fetcher_ended);
    lock_release(&engine->lock);
    return NULL;
}

/* Each piece has a thread at once, so that none waits behind one that hangs. */
static bool have_fetcher(struct engine *engine)
{
    pthread_t thread;

    if (engine->fetching < engine->fetchers)
        return true;
    if (engine->fetchers == FETCHERS_MAX || !thread_start(&thread, run_fetcher, engine))
        return false;
    pthread_detach(thread);
    engine->fetchers++;
    return true;
}

static struct piece *older(struct piece *a, struct piece *b)
{
    return a && a->wanted <= b->wanted ? a : b;
}

/* Memory that has been touched is used again before any more is taken. */
static struct piece *find_room(struct engine *engine)
{
    struct piece *fresh = NULL, *finished = NULL, *unfinished = NULL;
    size_t finished_count = 0;

    for (size_t i = 0; i < engine->capacity; i++) {
        struct piece *piece = &engine->pieces[i];

        if (piece->users > 0)
            continue;
        if (piece->state == PIECE_FREE && piece->bytes)
            return piece;
        if (piece->state == PIECE_FREE) {
            fresh = piece;
        } else if (piece->unread == 0) {
            finished = older(finished, piece);
            finished_count++;
        } else if (piece->wanted < engine->progress) {
            unfinished = older(unfinished, piece);
        }
    }
    if (finished && (finished_count > FINISHED_KEPT || !fresh))
        return finished;
    if (!fresh && unfinished && unfinished->unread == UINT16_MAX)
        sweep_narrow(engine);
    return fresh ? fresh : unfinished;
}

/* Mapped, so that it is aligned for O_DIRECT, which is also much cheaper into huge pages. */
static bool have_memory(struct engine *engine)
{
    size_t size = engine->capacity * PIECE_BYTES;

    if (engine->pieces)
        return true;
    engine->memory = map_memory(size);
    if (engine->memory && !(engine->pieces = calloc(engine->capacity, sizeof *engine->pieces)))
        munmap(engine->memory, size);
    return engine->pieces;
}

static struct piece *take_piece(struct engine *engine)
{
    struct piece *piece = have_memory(engine) ? find_room(engine) : NULL;

    if (piece) {
        piece_drop(piece);
        piece->bytes = engine->memory + (size_t)(piece - engine->pieces) * PIECE_BYTES;
    }
    return piece;
}

struct piece *piece_ask(struct version *version, struct descriptor *descriptor, uint64_t index,
                        bool bypass)
{
    struct engine *engine = engine_of(version);
    struct file_ahead *file = &version->ahead;

    lock_assert_held(&engine->lock);
    struct piece *piece =
        file->fetching < FETCHERS_PER_FILE && have_fetcher(engine) ? take_piece(engine) : NULL;

    if (!piece)
        return NULL;
    size_t length = (size_t)min_u64(PIECE_BYTES, version->identity.size - index * PIECE_BYTES);
    *piece = (struct piece){
        .state = PIECE_FETCHING,
        .version = version,
        .index = index,
        .length = length,
        .bytes = piece->bytes,
        .users = 1,
        .unread = (uint16_t)((1U << divide_up(length, SLICE_BYTES)) - 1),
        .wanted = engine->progress,
        .due = engine->last_read + PATIENCE_SECONDS + 4 * engine->latency,
        .arrived = PTHREAD_COND_INITIALIZER,
        .descriptor = descriptor_hold(descriptor),
        .bypass = bypass,
    };
    file->slots[index].piece = piece;
    file->slots[index].fetched = true;
    file->fetching++;
    engine->fetching++;
    STAILQ_INSERT_TAIL(&engine->asked, piece, link);
    pthread_cond_signal(&engine->work);
    return piece;
}
