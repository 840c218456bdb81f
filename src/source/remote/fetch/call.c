#include "source/remote/fetch/call.h"

#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "util/lock.h"
#include "util/parallel.h"

static _Atomic uint64_t fetched;

void call_count_fetched(size_t length)
{
    fetched += length;
}

static void send_frame(struct call *call, enum frame_kind kind, int code, const void *bytes,
                       size_t length)
{
    if (call->channel == NO_CHANNEL)
        return;
    struct frame frame = {kind, code, length, atomic_exchange(&fetched, 0), call->cached};

    call->cached = 0;
    if (!send_all(call->channel, &frame, sizeof frame) ||
        (bytes && !send_all(call->channel, bytes, length)))
        _exit(EXIT_SUCCESS);
}

void call_send(struct call *call, const void *bytes, size_t length)
{
    send_frame(call, FRAME_DATA, 0, bytes, length);
}

void call_send_file(struct call *call, int fd, struct held held, size_t length)
{
    send_frame(call, FRAME_FILE, 0, NULL, length);
    if (call->channel != NO_CHANNEL && !send_descriptors(call->channel, &held, sizeof held, &fd, 1))
        _exit(EXIT_SUCCESS);
}

void call_note(struct call *call, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    send_frame(call, FRAME_NOTE, 0, text, strlen(text));
}

void call_finish(struct call *call, const struct error *error)
{
    if (error)
        send_frame(call, FRAME_FAILED, error->code, error->text, strlen(error->text));
    else
        send_frame(call, FRAME_DONE, 0, NULL, 0);
}

/* Only a cancel can arrive during a call. It stays unread until the call is over. */
int call_sleep(struct call *call, double seconds, struct error *error)
{
    struct pollfd channel = {.fd = call->channel, .events = POLLIN};

    if (poll(&channel, 1, (int)(seconds * 1000)) > 0)
        return fail_code(error, ECANCELED, "was interrupted");
    return 0;
}

int call_wait(struct call *call, pthread_cond_t *condition, struct lock *lock, struct error *error)
{
    lock_wait_until(lock, condition, monotonic_seconds() + 1);
    return call_sleep(call, 0, error);
}
