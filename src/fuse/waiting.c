/*
 * Opens that wait for a check. Each gets a thread, so none holds one that serves requests. A caller
 * cannot die until it is answered, so a watcher answers those who are being killed; their check
 * goes on.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuse/internal.h"
#include "util/file.h"
#include "util/parallel.h"

enum {
    WATCH_NANOSECONDS = 50 * 1000 * 1000,
    THREADS_MAX = 4096
};

struct waiter {
    struct daemon *daemon;
    fuse_req_t request; /* NULL once it is answered */
    struct fuse_file_info info;
    node_id node;
    pid_t pid;
    struct caller caller;
    atomic_bool interrupted;
    bool done;
    pthread_t thread;
    struct waiter *next;
};

struct waiting {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct waiter *waiters;
    size_t count;
    bool stopping;
    pthread_t watcher;
};

static uint64_t signal_mask(const char *status, const char *field)
{
    const char *line = strstr(status, field);

    return line ? strtoull(line + strlen(field), NULL, 16) : 0;
}

/* The kernel also interrupts for timers and for stop and continue, which must not end an open. */
static bool is_being_ended(pid_t pid)
{
    const uint64_t ending = 1U << (SIGKILL - 1) | 1U << (SIGINT - 1) | 1U << (SIGTERM - 1) |
                            1U << (SIGHUP - 1) | 1U << (SIGQUIT - 1);
    char path[40], status[16384];

    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read_at(fd, status, sizeof status - 1, 0);
    if (fd >= 0)
        close(fd);
    if (length <= 0)
        return true;
    status[length] = '\0';
    return !strstr(status, "\nSigBlk:") ||
           ((signal_mask(status, "\nSigPnd:") | signal_mask(status, "\nShdPnd:")) &
            ~signal_mask(status, "\nSigBlk:") & ending);
}

/* libfuse holds the request's lock here, so this may neither answer nor take a lock. */
static void note_interrupt(fuse_req_t request, void *context)
{
    (void)request;
    ((struct waiter *)context)->interrupted = true;
}

/* Under the lock. NULL if someone else has answered. */
static fuse_req_t take_request(struct waiter *waiter)
{
    fuse_req_t request = waiter->request;

    if (request)
        fuse_req_interrupt_func(request, NULL, NULL);
    waiter->request = NULL;
    return request;
}

static void *wait_for_check(void *argument)
{
    struct waiter *waiter = argument;
    struct waiting *waiting = waiter->daemon->waiting;
    struct tree *tree = waiter->daemon->tree;
    struct opening how = {tree_read_ctx(tree), waiter->caller.visitor, true};
    struct error error = {ENOMEM, "out of memory"};
    struct handle *handle = how.ctx ? tree_open(tree, waiter->node, &how, &error) : NULL;

    pthread_mutex_lock(&waiting->lock);
    fuse_req_t request = take_request(waiter);
    pthread_mutex_unlock(&waiting->lock);
    if (request)
        reply_open(request, &waiter->info, handle, &error);
    else
        handle_close(handle);
    if (how.ctx)
        read_ctx_free(how.ctx);

    pthread_mutex_lock(&waiting->lock);
    waiter->done = true;
    pthread_cond_signal(&waiting->wake);
    pthread_mutex_unlock(&waiting->lock);
    return NULL;
}

static void waiter_free(struct waiter *waiter)
{
    caller_forget(&waiter->caller);
    free(waiter);
}

static void look_round(struct waiting *waiting)
{
    for (struct waiter **link = &waiting->waiters, *waiter; (waiter = *link);) {
        if (waiter->request && waiter->interrupted && is_being_ended(waiter->pid))
            fuse_reply_err(take_request(waiter), EINTR);
        if (!waiter->done) {
            link = &waiter->next;
            continue;
        }
        *link = waiter->next;
        waiting->count--;
        pthread_join(waiter->thread, NULL);
        waiter_free(waiter);
    }
}

/* It polls: the kernel interrupts a request only once, and a harmless signal may come first. */
static void *watch(void *argument)
{
    struct waiting *waiting = argument;

    pthread_mutex_lock(&waiting->lock);
    for (look_round(waiting); waiting->waiters || !waiting->stopping; look_round(waiting)) {
        struct timespec until;

        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_nsec += WATCH_NANOSECONDS;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        if (waiting->waiters)
            pthread_cond_timedwait(&waiting->wake, &waiting->lock, &until);
        else
            pthread_cond_wait(&waiting->wake, &waiting->lock);
    }
    pthread_mutex_unlock(&waiting->lock);
    return NULL;
}

int waiting_start(struct daemon *daemon, struct error *error)
{
    struct waiting *waiting = calloc(1, sizeof *waiting);
    pthread_condattr_t monotonic;

    if (!waiting)
        return fail_memory(error);
    pthread_mutex_init(&waiting->lock, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&waiting->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (!thread_start(&waiting->watcher, watch, waiting)) {
        free(waiting);
        return fail_code(error, EAGAIN, "cannot start a thread");
    }
    daemon->waiting = waiting;
    return 0;
}

void waiting_add(struct daemon *daemon, fuse_req_t request, node_id node,
                 const struct fuse_file_info *info, struct caller *caller)
{
    struct waiting *waiting = daemon->waiting;
    struct waiter *waiter = malloc(sizeof *waiter);

    if (!waiter) {
        fuse_reply_err(request, ENOMEM);
        return;
    }
    *waiter = (struct waiter){.daemon = daemon,
                              .request = request,
                              .info = *info,
                              .node = node,
                              .pid = fuse_req_ctx(request)->pid,
                              .caller = *caller};
    waiter->caller.visitor = caller->visitor ? &waiter->caller.own : NULL;
    *caller = (struct caller){0};
    fuse_req_interrupt_func(request, note_interrupt, waiter);

    pthread_mutex_lock(&waiting->lock);
    if (waiting->count < THREADS_MAX && thread_start(&waiter->thread, wait_for_check, waiter)) {
        waiter->next = waiting->waiters;
        waiting->waiters = waiter;
        if (waiting->count++ == 0)
            pthread_cond_signal(&waiting->wake);
    } else {
        store_log(daemon->store, "too many opens are waiting for a check");
        fuse_reply_err(take_request(waiter), ENOMEM);
        waiter_free(waiter);
    }
    pthread_mutex_unlock(&waiting->lock);
}

void waiting_dismiss(struct daemon *daemon)
{
    struct waiting *waiting = daemon->waiting;

    if (!waiting)
        return;
    pthread_mutex_lock(&waiting->lock);
    for (struct waiter *waiter = waiting->waiters; waiter; waiter = waiter->next) {
        if (waiter->request)
            fuse_reply_err(take_request(waiter), EIO);
    }
    pthread_mutex_unlock(&waiting->lock);
}

void waiting_stop(struct daemon *daemon)
{
    struct waiting *waiting = daemon->waiting;

    if (!waiting)
        return;
    pthread_mutex_lock(&waiting->lock);
    waiting->stopping = true;
    pthread_cond_signal(&waiting->wake);
    pthread_mutex_unlock(&waiting->lock);
    pthread_join(waiting->watcher, NULL);
    pthread_cond_destroy(&waiting->wake);
    pthread_mutex_destroy(&waiting->lock);
    free(waiting);
    daemon->waiting = NULL;
}
