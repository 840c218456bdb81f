#include "source/remote/helper.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "source/remote/spawn.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/lock.h"
#include "util/parallel.h"

enum {
    POLL_MICROSECONDS = 100000
};

struct helper {
    struct remote_options options;
    int lifeline;
    atomic_bool cancelled;
    atomic_uint waiting;
    _Atomic uint64_t fetched;
    _Atomic uint64_t cached;

    struct lock lock;
    pthread_cond_t freed;
    /* A stack, so that the channel whose connection is warmest is the next to be used. */
    int idle[REMOTE_CALLS_MAX];
    size_t idle_count;
};

struct call {
    struct helper *helper;
    int channel;
    bool cancelling;
    uint64_t end;       /* of the range that is read */
    struct reply reply; /* what is still to come of it */
};

struct helper *helper_start(const struct remote_options *options, struct error *error)
{
    const struct timeval patience = {.tv_usec = POLL_MICROSECONDS};
    struct helper *helper = malloc(sizeof *helper);

    if (!helper) {
        (void)fail_memory(error);
        return NULL;
    }
    *helper = (struct helper){.options = *options,
                              .lock = LOCK_INIT(LOCK_REMOTE),
                              .freed = PTHREAD_COND_INITIALIZER,
                              .idle_count = REMOTE_CALLS_MAX};
    helper->lifeline = spawn_helper(helper->idle, error);
    if (helper->lifeline < 0) {
        free(helper);
        return NULL;
    }
    for (size_t i = 0; i < REMOTE_CALLS_MAX; i++)
        setsockopt(helper->idle[i], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    return helper;
}

void helper_free(struct helper *helper)
{
    for (size_t i = 0; i < helper->idle_count; i++)
        close(helper->idle[i]);
    close(helper->lifeline);
    free(helper);
}

struct remote_progress helper_progress(struct helper *helper)
{
    return (struct remote_progress){helper->fetched, helper->cached, helper->waiting};
}

void helper_count_cached(struct helper *helper, size_t bytes)
{
    helper->cached += bytes;
}

void helper_cancel(struct helper *helper)
{
    helper->cancelled = true;
    send(helper->lifeline, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static bool is_interrupted(const struct helper *helper)
{
    const struct remote_options *options = &helper->options;

    return helper->cancelled || (options->interrupted && options->interrupted(options->context));
}

/* -1 if the wait for one was interrupted. */
static int take_channel(struct helper *helper)
{
    int channel = -1;

    do {
        lock_acquire(&helper->lock);
        if (helper->idle_count == 0)
            lock_wait_until(&helper->lock, &helper->freed,
                            monotonic_seconds() + POLL_MICROSECONDS / 1e6);
        if (helper->idle_count > 0)
            channel = helper->idle[--helper->idle_count];
        lock_release(&helper->lock);
    } while (channel < 0 && !is_interrupted(helper));
    return channel;
}

static void return_channel(struct helper *helper, int channel)
{
    lock_acquire(&helper->lock);
    helper->idle[helper->idle_count++] = channel;
    pthread_cond_signal(&helper->freed);
    lock_release(&helper->lock);
}

/* An interrupted call still reads to its last frame, which leaves the channel fit for the next. */
static bool receive(struct call *call, void *bytes, size_t length)
{
    static const struct request cancel = {.version = PROTOCOL_VERSION, .verb = VERB_CANCEL};

    for (size_t done = 0; done < length;) {
        ssize_t got = recv(call->channel, (char *)bytes + done, length - done, 0);

        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || (errno != EAGAIN && errno != EINTR) || call->helper->cancelled)
            return false;
        else if (!call->cancelling && is_interrupted(call->helper))
            call->cancelling = send_all(call->channel, &cancel, sizeof cancel);
    }
    return true;
}

static bool receive_data(struct call *call, uint64_t length)
{
    struct reply *reply = &call->reply;

    if (!reply->buf) {
        if (length > reply->size || !receive(call, reply->bytes, (size_t)length))
            return false;
        reply->bytes = (char *)reply->bytes + length;
        reply->size -= (size_t)length;
        return true;
    }
    /* In steps, so that all of it is taken off the channel even if memory runs out. */
    for (char step[4096]; length > 0;) {
        size_t size = (size_t)min_u64(length, sizeof step);

        if (!receive(call, step, size))
            return false;
        buf_add(reply->buf, step, size);
        length -= size;
    }
    return true;
}

/* This spares two copies. What cannot be read is left to the digest to find. */
static bool receive_file(struct call *call, uint64_t length)
{
    struct reply *reply = &call->reply;
    struct held held;
    int fd, count;

    do {
        errno = 0;
        count = receive_descriptors(call->channel, &held, sizeof held, &fd, 1);
    } while (count < 0 && (errno == EAGAIN || errno == EINTR) && !call->helper->cancelled);
    if (count != 1)
        return false;
    if (!reply->segment || length > reply->size) {
        close(fd);
        return false;
    }
    uint64_t place = held.place + (call->end - reply->size - held.start);
    if (read_at(fd, reply->bytes, (size_t)length, place) != (ssize_t)length)
        memset(reply->bytes, 0, (size_t)length);
    reply->bytes = (char *)reply->bytes + length;
    reply->size -= (size_t)length;
    if (reply->segment->fd >= 0)
        close(reply->segment->fd);
    reply->segment->fd = fd;
    reply->segment->held = held;
    return true;
}

/* Leaves the last frame, and its text in error. False if the helper has gone or makes no sense. */
static bool receive_frames(struct call *call, struct frame *frame, struct error *error)
{
    struct helper *helper = call->helper;

    while (receive(call, frame, sizeof *frame)) {
        helper->fetched += frame->fetched;
        helper->cached += frame->cached;
        if (frame->kind == FRAME_DATA || frame->kind == FRAME_FILE) {
            if (!(frame->kind == FRAME_DATA ? receive_data : receive_file)(call, frame->length))
                return false;
            continue;
        }
        if (frame->length >= sizeof error->text ||
            !receive(call, error->text, (size_t)frame->length))
            return false;
        error->text[frame->length] = '\0';
        if (frame->kind != FRAME_NOTE)
            return frame->kind == FRAME_FAILED || call->reply.size == 0;
        if (helper->options.log)
            helper->options.log(helper->options.context, error->text);
    }
    return false;
}

static int converse(struct call *call, struct request request, const char *text,
                    struct error *error)
{
    struct frame last;

    request.version = PROTOCOL_VERSION;
    if (!send_all(call->channel, &request, sizeof request) ||
        !send_all(call->channel, text, request.text_length) ||
        !receive_frames(call, &last, error)) {
        if (call->helper->cancelled)
            return fail_code(error, ECANCELED, "was interrupted");
        /* What is left on the channel must never be taken for the answer to another call. */
        shutdown(call->channel, SHUT_RDWR);
        return fail_code(error, EIO,
                         "weightfs-fetch, which does the fetching, has ended; start again");
    }
    if (last.kind == FRAME_FAILED) {
        error->code = last.code;
        return -1;
    }
    return call->reply.buf && call->reply.buf->failed ? fail_memory(error) : 0;
}

int helper_call(struct helper *helper, struct request request, const char *text, struct reply reply,
                struct error *error)
{
    struct call call = {.helper = helper, .end = request.offset + request.length, .reply = reply};
    int result;

    lock_assert_may_block();
    if (request.text_length > REQUEST_TEXT_MAX)
        return fail(error, "has too long a name");
    helper->waiting++;
    call.channel = helper->cancelled ? -1 : take_channel(helper);
    if (call.channel < 0) {
        result = fail_code(error, ECANCELED, "was interrupted");
    } else {
        result = converse(&call, request, text, error);
        return_channel(helper, call.channel);
    }
    helper->waiting--;
    return result;
}
