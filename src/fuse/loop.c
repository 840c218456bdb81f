/*
 * libfuse's own loop would not do. Tried in this one's place over a source that hangs, it left a
 * waiting caller unkillable, and 70 of them held up the whole mount. It shows nobody the raw
 * requests, which calls.h needs to answer for a handler and to hold a retry without a thread.
 *
 * Waking a thread costs about as much as serving a request, and libfuse's loop also wakes one for
 * each. Here one thread listens, and after a request it looks for the next for a moment before it
 * sleeps, so a steady reader wakes nobody. Others are called in when requests queue up, and by the
 * main thread when the listener is stuck in a handler.
 */
#include "fuse/loop.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "fuse/calls.h"
#include "fuse/request.h"
#include "util/checked.h"
#include "util/lock.h"
#include "util/parallel.h"

#define LINGER_SECONDS 150e-6
#define STALL_SECONDS 2e-3
#define SIGNALS_SECONDS 50e-3 /* between looks at the callers that are interrupted */

enum {
    BACKLOG = 2 /* requests in a row that were already waiting */
};

struct loop {
    struct fuse_session *session;
    size_t processors;
    int stop_fd;  /* readable once the loop is to end */
    int rouse_fd; /* tells the main thread that requests have begun again */
    int signal_fd;
    double signals_due; /* the main thread's own */

    struct lock lock;
    pthread_cond_t called;
    pthread_cond_t deserted;
    struct calls calls;
    size_t threads;
    size_t parked;
    size_t serving;
    unsigned backlog;
    bool summoned; /* a thread is on its way */
    bool listening;
    bool asleep;  /* the listener is */
    bool watched; /* the main thread is awake */
    bool stopping;
    int status;
};

static void *serve_requests(void *argument);

/* Under the lock. */
static void call_thread(struct loop *loop)
{
    pthread_t thread;

    if (loop->summoned || loop->stopping)
        return;
    if (loop->parked > 0) {
        loop->summoned = pthread_cond_signal(&loop->called) == 0;
    } else if (loop->threads < SERVERS_MAX && thread_start(&thread, serve_requests, loop)) {
        pthread_detach(thread);
        loop->threads++;
        loop->summoned = true;
    }
}

/* Under the lock. */
static void stop(struct loop *loop, int status)
{
    if (!loop->stopping)
        loop->status = status;
    loop->stopping = true;
    pthread_cond_broadcast(&loop->called);
    eventfd_write(loop->stop_fd, 1);
}

static void set_asleep(struct loop *loop, bool asleep)
{
    lock_acquire(&loop->lock);
    bool rouse = !asleep && !loop->watched;
    loop->asleep = asleep;
    loop->watched |= rouse;
    lock_release(&loop->lock);
    if (rouse)
        eventfd_write(loop->rouse_fd, 1);
}

/* As fuse_session_receive_buf: positive for a request, 0 at the end, or a negative errno. */
static int listen_for_request(struct loop *loop, struct fuse_buf *request, bool *waited)
{
    struct pollfd events[] = {{loop->calls.fd, POLLIN, 0}, {loop->stop_fd, POLLIN, 0}};
    double until = 0;

    for (*waited = false; !events[1].revents; *waited = true) {
        int size = fuse_session_receive_buf(loop->session, request);

        if (size != -EAGAIN && size != -EINTR)
            return size;
        if (!*waited)
            until = monotonic_seconds() + LINGER_SECONDS;
        if (loop->processors > 1 && monotonic_seconds() < until) {
            sched_yield();
            continue;
        }
        set_asleep(loop, true);
        poll(events, COUNT_OF(events), -1);
        set_asleep(loop, false);
    }
    return 0;
}

/* Under the lock, which it lets go of meanwhile. */
static void serve_call(struct loop *loop, struct call *call)
{
    loop->serving++;
    lock_release(&loop->lock);
    fuse_session_process_buf(loop->session, &call->request);
    lock_acquire(&loop->lock);
    loop->serving--;
    calls_finish(&loop->calls, call);
    if (fuse_session_exited(loop->session))
        stop(loop, 0);
}

/* More threads than processors help only while some are waiting rather than working. */
static bool needs_help(const struct loop *loop)
{
    return (loop->backlog >= BACKLOG && loop->serving + 1 < loop->processors) ||
           (loop->backlog > 0 && calls_stalled(&loop->calls, STALL_SECONDS));
}

/* Under the lock, which it lets go of meanwhile. */
static void take_request(struct loop *loop, struct fuse_buf *buffer)
{
    bool waited;

    loop->listening = true;
    lock_release(&loop->lock);
    int size = listen_for_request(loop, buffer, &waited);
    lock_acquire(&loop->lock);
    loop->listening = false;
    loop->backlog = waited ? 0 : loop->backlog + 1;

    struct call call = {.request = *buffer};
    if (size <= 0)
        stop(loop, size);
    /* One that is dropped here fails as the connection closes. */
    if (loop->stopping || !calls_admit(&loop->calls, &call))
        return;
    if (needs_help(loop))
        call_thread(loop);
    serve_call(loop, &call);
}

static void *serve_requests(void *argument)
{
    struct loop *loop = argument;
    struct fuse_buf buffer = {0};

    lock_acquire(&loop->lock);
    for (loop->summoned = false; !loop->stopping;) {
        struct call *held = calls_resume(&loop->calls);

        if (held) {
            if (!loop->listening || calls_can_resume(&loop->calls))
                call_thread(loop);
            serve_call(loop, held);
        } else if (!loop->listening) {
            take_request(loop, &buffer);
        } else if (loop->parked < loop->processors) { /* each keeps its buffers */
            loop->parked++;
            lock_wait(&loop->lock, &loop->called);
            loop->parked--;
            loop->summoned = false;
        } else {
            break;
        }
    }
    lock_release(&loop->lock);
    free(buffer.mem);
    worker_free();

    lock_acquire(&loop->lock);
    if (--loop->threads == 0)
        pthread_cond_signal(&loop->deserted);
    lock_release(&loop->lock);
    return NULL;
}

/* Returns the milliseconds until the next look, or -1: an idle mount wakes nothing. */
static int watch(struct loop *loop)
{
    struct pollfd queue = {loop->calls.fd, POLLIN, 0};
    bool queued = poll(&queue, 1, 0) > 0;
    double now = monotonic_seconds();

    lock_acquire(&loop->lock);
    if (!loop->listening && (queued || calls_stalled(&loop->calls, STALL_SECONDS)))
        call_thread(loop);
    if (loop->calls.interrupted > 0 && now >= loop->signals_due) {
        calls_free_the_dying(&loop->calls);
        loop->signals_due = now + SIGNALS_SECONDS;
    }
    loop->watched = !loop->asleep;
    double pause = loop->watched ? STALL_SECONDS : loop->calls.interrupted ? SIGNALS_SECONDS : 0;
    lock_release(&loop->lock);
    return pause > 0 ? (int)(pause * 1e3) : -1;
}

struct loop *loop_start(struct fuse_session *session, const sigset_t *ending, struct error *error)
{
    struct loop *loop = malloc(sizeof *loop);
    int fd = fuse_session_fd(session);

    if (!loop) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    *loop = (struct loop){.session = session,
                          .processors = processor_count(),
                          .stop_fd = eventfd(0, EFD_CLOEXEC),
                          .rouse_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                          .signal_fd = signalfd(-1, ending, SFD_CLOEXEC),
                          .lock = LOCK_INIT(LOCK_FRONT_END),
                          .called = PTHREAD_COND_INITIALIZER,
                          .deserted = PTHREAD_COND_INITIALIZER,
                          .watched = true};
    calls_init(&loop->calls, fd);
    lock_acquire(&loop->lock);
    if (loop->stop_fd >= 0 && loop->rouse_fd >= 0 && loop->signal_fd >= 0 &&
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0)
        call_thread(loop);
    bool started = loop->threads > 0;
    lock_release(&loop->lock);
    if (started)
        return loop;
    error_set_errno(error, "cannot start serving");
    loop_free(loop);
    return NULL;
}

int loop_wait(struct loop *loop, struct error *error)
{
    struct pollfd events[] = {
        {loop->stop_fd, POLLIN, 0}, {loop->signal_fd, POLLIN, 0}, {loop->rouse_fd, POLLIN, 0}};
    eventfd_t unused;

    while (!events[0].revents && !events[1].revents) {
        poll(events, COUNT_OF(events), watch(loop));
        if (events[2].revents)
            eventfd_read(loop->rouse_fd, &unused);
    }
    lock_acquire(&loop->lock);
    stop(loop, 0);
    calls_dismiss(&loop->calls);
    lock_release(&loop->lock);
    if (loop->status < 0 && loop->status != -ECONNABORTED)
        return fail_code(error, -loop->status, "the mount ended: %s", strerror(-loop->status));
    return 0;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    lock_acquire(&loop->lock);
    while (loop->threads > 0)
        lock_wait(&loop->lock, &loop->deserted);
    lock_release(&loop->lock);
    calls_free(&loop->calls);
    close(loop->stop_fd);
    close(loop->rouse_fd);
    close(loop->signal_fd);
    free(loop);
}
