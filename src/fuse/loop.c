/*
 * The threads that take requests from the kernel.
 *
 * Waking a thread costs about as much as serving a request, and libfuse's own loop wakes one for
 * each. Here one thread listens, and after a request it looks for the next for a moment before it
 * sleeps, so a steady reader wakes nobody. Others are called in when requests queue up, and by the
 * main thread when every one that is awake is stuck in a slow source.
 */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "fuse/internal.h"
#include "util/checked.h"
#include "util/parallel.h"

#define LINGER_SECONDS 150e-6

enum {
    THREADS_MAX = 64,
    WATCH_MILLISECONDS = 2,
    BACKLOG = 2 /* requests in a row that were already waiting */
};

struct loop {
    struct daemon *daemon;
    size_t processors;
    int stop_fd;  /* readable once the loop is to end */
    int rouse_fd; /* tells the main thread that requests have begun again */
    int signal_fd;

    pthread_mutex_t lock;
    pthread_cond_t called;
    pthread_t threads[THREADS_MAX];
    size_t started;
    size_t parked;
    size_t serving;
    unsigned backlog;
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
    if (loop->parked > 0)
        pthread_cond_signal(&loop->called);
    else if (loop->started < THREADS_MAX && !loop->stopping)
        loop->started += thread_start(&loop->threads[loop->started], serve_requests, loop);
}

static void stop(struct loop *loop, int status)
{
    pthread_mutex_lock(&loop->lock);
    if (!loop->stopping)
        loop->status = status;
    loop->stopping = true;
    pthread_cond_broadcast(&loop->called);
    pthread_mutex_unlock(&loop->lock);
    eventfd_write(loop->stop_fd, 1);
}

static void set_asleep(struct loop *loop, bool asleep)
{
    pthread_mutex_lock(&loop->lock);
    bool rouse = !asleep && !loop->watched;
    loop->asleep = asleep;
    loop->watched |= rouse;
    pthread_mutex_unlock(&loop->lock);
    if (rouse)
        eventfd_write(loop->rouse_fd, 1);
}

/* As fuse_session_receive_buf: positive for a request, 0 at the end, or a negative errno. */
static int listen_for_request(struct loop *loop, struct fuse_buf *request, bool *waited)
{
    struct fuse_session *session = loop->daemon->session;
    struct pollfd events[] = {{fuse_session_fd(session), POLLIN, 0}, {loop->stop_fd, POLLIN, 0}};
    double until = 0;

    for (*waited = false; !events[1].revents; *waited = true) {
        int size = fuse_session_receive_buf(session, request);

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

static bool become_listener(struct loop *loop, bool served)
{
    pthread_mutex_lock(&loop->lock);
    loop->serving -= served;
    while (loop->listening && !loop->stopping) {
        loop->parked++;
        pthread_cond_wait(&loop->called, &loop->lock);
        loop->parked--;
    }
    bool listening = loop->listening = !loop->stopping;
    pthread_mutex_unlock(&loop->lock);
    return listening;
}

static void begin_serving(struct loop *loop, bool waited)
{
    pthread_mutex_lock(&loop->lock);
    loop->listening = false;
    loop->serving++;
    loop->backlog = waited ? 0 : loop->backlog + 1;
    if (loop->backlog >= BACKLOG && loop->serving < loop->processors)
        call_thread(loop);
    pthread_mutex_unlock(&loop->lock);
}

static void *serve_requests(void *argument)
{
    struct loop *loop = argument;
    struct fuse_session *session = loop->daemon->session;
    struct fuse_buf request = {0};
    bool waited;

    for (bool served = false; become_listener(loop, served); served = true) {
        int size = listen_for_request(loop, &request, &waited);

        if (size <= 0) {
            stop(loop, size);
            break;
        }
        begin_serving(loop, waited);
        fuse_session_process_buf(session, &request);
        if (fuse_session_exited(session))
            stop(loop, 0);
    }
    free(request.mem);
    return NULL;
}

/* Returns whether to keep watching: an idle mount wakes nothing. */
static bool watch(struct loop *loop)
{
    struct pollfd queue = {fuse_session_fd(loop->daemon->session), POLLIN, 0};
    bool queued = poll(&queue, 1, 0) > 0;

    pthread_mutex_lock(&loop->lock);
    if (queued && !loop->listening)
        call_thread(loop);
    bool watched = loop->watched = !loop->asleep;
    pthread_mutex_unlock(&loop->lock);
    return watched;
}

struct loop *loop_start(struct daemon *daemon, const sigset_t *ending, struct error *error)
{
    struct loop *loop = malloc(sizeof *loop);
    int fd = fuse_session_fd(daemon->session);

    if (!loop) {
        error_set(error, ENOMEM, "out of memory");
        return NULL;
    }
    *loop = (struct loop){.daemon = daemon,
                          .processors = processor_count(),
                          .stop_fd = eventfd(0, EFD_CLOEXEC),
                          .rouse_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                          .signal_fd = signalfd(-1, ending, SFD_CLOEXEC),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .called = PTHREAD_COND_INITIALIZER,
                          .watched = true};
    pthread_mutex_lock(&loop->lock);
    if (loop->stop_fd >= 0 && loop->rouse_fd >= 0 && loop->signal_fd >= 0 &&
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0)
        call_thread(loop);
    bool started = loop->started > 0;
    pthread_mutex_unlock(&loop->lock);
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

    for (bool watching = true; !events[0].revents && !events[1].revents;) {
        poll(events, COUNT_OF(events), watching ? WATCH_MILLISECONDS : -1);
        watching = events[2].revents ? eventfd_read(loop->rouse_fd, &unused) == 0 : watch(loop);
    }
    stop(loop, 0);
    if (loop->status < 0 && loop->status != -ECONNABORTED)
        return fail_code(error, -loop->status, "the mount ended: %s", strerror(-loop->status));
    return 0;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    for (size_t i = 0; i < loop->started; i++)
        pthread_join(loop->threads[i], NULL);
    close(loop->stop_fd);
    close(loop->rouse_fd);
    close(loop->signal_fd);
    free(loop);
}
