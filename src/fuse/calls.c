#include "fuse/calls.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuse/signals.h"
#include "util/checked.h"
#include "util/parallel.h"

/* The retry that follows a probe comes within the first, and is interrupted within the second. */
#define RETRY_SECONDS 10.0
#define ECHO_SECONDS 0.5

enum {
    READS_AT_ONCE = 16 /* or one for each processor */
};

static const struct fuse_in_header *header_of(const struct call *call)
{
    return call->request.mem;
}

static const void *body_of(const struct call *call)
{
    return header_of(call) + 1;
}

static bool is_forget(const struct call *call)
{
    return header_of(call)->opcode == FUSE_FORGET || header_of(call)->opcode == FUSE_BATCH_FORGET;
}

static bool uses_handle(const struct call *call, uint64_t handle)
{
    switch (header_of(call)->opcode) {
    case FUSE_READ:
    case FUSE_READDIR:
    case FUSE_READDIRPLUS:
        return ((const struct fuse_read_in *)body_of(call))->fh == handle;
    case FUSE_GETATTR:
        return ((const struct fuse_getattr_in *)body_of(call))->fh == handle;
    default:
        return false;
    }
}

static bool batch_names(const struct fuse_batch_forget_in *batch, uint64_t node)
{
    const struct fuse_forget_one *nodes = (const void *)(batch + 1);

    for (uint32_t i = 0; i < batch->count; i++) {
        if (nodes[i].nodeid == node)
            return true;
    }
    return false;
}

static bool is_retry_of(const struct call *call, const struct call *earlier)
{
    const struct fuse_in_header *new = header_of(call), *old = header_of(earlier);

    if (new->opcode != old->opcode || new->uid != old->uid)
        return false;
    if (new->opcode == FUSE_LOOKUP)
        return strcmp(body_of(call), body_of(earlier)) == 0;
    return new->opcode != FUSE_READ || ((const struct fuse_read_in *)body_of(call))->offset ==
                                           ((const struct fuse_read_in *)body_of(earlier))->offset;
}

static bool must_wait_for(const struct call *call, const struct call *abandoned)
{
    uint32_t opcode = header_of(call)->opcode;
    uint64_t node = header_of(abandoned)->nodeid;

    if (opcode == FUSE_BATCH_FORGET)
        return batch_names(body_of(call), node);
    if (header_of(call)->nodeid != node)
        return false;
    if (opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR)
        return uses_handle(abandoned, ((const struct fuse_release_in *)body_of(call))->fh);
    return opcode == FUSE_FORGET || is_retry_of(call, abandoned);
}

static const struct call *find_obstacle(const struct calls *calls, const struct call *call)
{
    const struct call *other = calls->abandoned ? TAILQ_FIRST(&calls->running) : NULL;

    while (other && !(other->abandoned && must_wait_for(call, other)))
        other = TAILQ_NEXT(other, link);
    return other;
}

static bool is_read_of(const struct call *call, uint64_t node)
{
    return header_of(call)->opcode == FUSE_READ && header_of(call)->nodeid == node;
}

static bool has_room(const struct calls *calls, const struct call *call)
{
    const struct call *other;
    size_t reads = 0;

    if (header_of(call)->opcode != FUSE_READ)
        return true;
    TAILQ_FOREACH(other, &calls->running, link)
    {
        reads += is_read_of(other, header_of(call)->nodeid);
    }
    return reads < calls->reads_max;
}

/* The kernel takes the first answer to a request, and refuses the handler's with ENOENT. */
static void answer(const struct calls *calls, const struct call *call, int code)
{
    struct fuse_out_header reply = {sizeof reply, -code, header_of(call)->unique};

    if (!is_forget(call) && write(calls->fd, &reply, sizeof reply) < 0)
        return; /* the handler's came first, or the mount is gone */
}

/* Without memory the request fails; what a release or a forget would have freed then stays. */
static void hold(struct calls *calls, const struct call *call)
{
    struct call *copy = malloc(sizeof *copy + call->request.size);

    if (!copy) {
        answer(calls, call, ENOMEM);
        return;
    }
    *copy = *call;
    copy->copied = true;
    copy->request = (struct fuse_buf){
        .size = call->request.size, .mem = memcpy(copy + 1, call->request.mem, call->request.size)};
    TAILQ_INSERT_TAIL(call->behind ? &calls->held : &calls->ready, copy, link);
}

static bool note_interrupt(struct calls *calls, struct call_list *list, uint64_t unique)
{
    struct call *call = TAILQ_FIRST(list);

    while (call && header_of(call)->unique != unique)
        call = TAILQ_NEXT(call, link);
    if (call && call->interrupted == 0 && !call->abandoned) {
        call->interrupted = monotonic_seconds();
        calls->interrupted++;
    }
    return call != NULL;
}

void calls_init(struct calls *calls, int fd)
{
    *calls = (struct calls){.fd = fd,
                            .reads_max = (size_t)max_u64(READS_AT_ONCE, processor_count()),
                            .last_probe = -RETRY_SECONDS};
    TAILQ_INIT(&calls->running);
    TAILQ_INIT(&calls->held);
    TAILQ_INIT(&calls->ready);
}

void calls_free(struct calls *calls)
{
    TAILQ_CONCAT(&calls->held, &calls->ready, link);
    for (struct call *call = TAILQ_FIRST(&calls->held), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        free(call);
    }
}

bool calls_admit(struct calls *calls, struct call *call)
{
    if (header_of(call)->opcode == FUSE_INTERRUPT) {
        uint64_t unique = ((const struct fuse_interrupt_in *)body_of(call))->unique;

        if (!note_interrupt(calls, &calls->running, unique) &&
            !note_interrupt(calls, &calls->held, unique))
            note_interrupt(calls, &calls->ready, unique);
        return false;
    }
    call->arrived = monotonic_seconds();
    call->follows_probe = call->arrived - calls->last_probe < RETRY_SECONDS;
    call->behind = find_obstacle(calls, call);
    bool now = !call->behind && has_room(calls, call);
    if (now)
        TAILQ_INSERT_TAIL(&calls->running, call, link);
    else
        hold(calls, call);
    return now;
}

static struct call *first_with_room(const struct calls *calls)
{
    struct call *call;
    uint64_t full = 0; /* is no inode */

    TAILQ_FOREACH(call, &calls->ready, link)
    {
        if (!is_read_of(call, full) && has_room(calls, call))
            break;
        full = header_of(call)->nodeid;
    }
    return call;
}

bool calls_can_resume(const struct calls *calls)
{
    return first_with_room(calls);
}

struct call *calls_resume(struct calls *calls)
{
    for (struct call *call; (call = first_with_room(calls));) {
        TAILQ_REMOVE(&calls->ready, call, link);
        call->behind = find_obstacle(calls, call);
        TAILQ_INSERT_TAIL(call->behind ? &calls->held : &calls->running, call, link);
        if (!call->behind)
            return call;
    }
    return NULL;
}

static void release_followers(struct calls *calls, const struct call *abandoned)
{
    for (struct call *call = TAILQ_FIRST(&calls->held), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->behind != abandoned)
            continue;
        TAILQ_REMOVE(&calls->held, call, link);
        TAILQ_INSERT_TAIL(&calls->ready, call, link);
    }
}

void calls_finish(struct calls *calls, struct call *call)
{
    TAILQ_REMOVE(&calls->running, call, link);
    calls->interrupted -= call->interrupted != 0;
    calls->abandoned -= call->abandoned;
    if (call->abandoned)
        release_followers(calls, call);
    if (call->copied)
        free(call);
}

bool calls_stalled(const struct calls *calls, double seconds)
{
    const struct call *oldest = TAILQ_FIRST(&calls->running);

    return oldest && monotonic_seconds() - oldest->arrived > seconds;
}

/*
 * The signals of a caller in another PID namespace cannot be seen. But an open that is answered
 * with ESTALE is tried once more by the kernel, unless the caller is dying. The signal is still
 * pending then, so the retry is interrupted at once; that one, like any other request, must wait.
 */
static bool probe(struct calls *calls, const struct call *call)
{
    bool echo = call->follows_probe && call->interrupted - call->arrived < ECHO_SECONDS;

    if (header_of(call)->opcode != FUSE_OPEN || echo)
        return false;
    calls->last_probe = monotonic_seconds();
    return true;
}

/* The errno that ends the wait of an interrupted caller, or 0 if it is to go on. */
static int verdict_on(struct calls *calls, struct call *call)
{
    if (call->interrupted == 0)
        return 0;
    switch (pending_signal((pid_t)header_of(call)->pid)) {
    case SIGNAL_HARMLESS:
        return 0;
    case SIGNAL_CAUGHT:
        /* A page fault whose read fails is a SIGBUS, which the caller did not ask for. */
        return header_of(call)->opcode == FUSE_READ ? 0 : EINTR;
    case SIGNAL_FATAL:
        return EINTR;
    default:
        return probe(calls, call) ? ESTALE : 0;
    }
}

static void abandon(struct calls *calls, struct call_list *list, struct call *call, int code)
{
    answer(calls, call, code);
    calls->interrupted -= call->interrupted != 0;
    call->interrupted = 0;
    if (list == &calls->running) {
        calls->abandoned += !call->abandoned;
        call->abandoned = true;
    } else {
        TAILQ_REMOVE(list, call, link);
        free(call);
    }
}

static void abandon_each(struct calls *calls, int (*verdict)(struct calls *, struct call *))
{
    struct call_list *lists[] = {&calls->running, &calls->held, &calls->ready, NULL};

    for (struct call_list **list = lists; *list; list++) {
        for (struct call *call = TAILQ_FIRST(*list), *next; call; call = next) {
            int code = verdict(calls, call);

            next = TAILQ_NEXT(call, link);
            if (code)
                abandon(calls, *list, call, code);
        }
    }
}

void calls_free_the_dying(struct calls *calls)
{
    abandon_each(calls, verdict_on);
}

static int always_eio(struct calls *calls, struct call *call)
{
    (void)calls;
    return call->abandoned ? 0 : EIO;
}

void calls_dismiss(struct calls *calls)
{
    abandon_each(calls, always_eio);
}
