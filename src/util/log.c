#include "util/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/lock.h"
#include "util/map.h"
#include "util/parallel.h"
#include "util/text.h"

enum {
    LINE_MAX_BYTES = 2 * ERROR_TEXT_MAX,
    QUEUE_MAX_BYTES = 1024 * 1024
};

struct log {
    void (*sink)(void *context, const char *line);
    void *context;

    struct lock lock;
    uint64_t last_line; /* its hash */
    bool detached;
    bool ending;
    pthread_t writer;
    pthread_cond_t queued;
    struct buf queue; /* lines, each with a NUL after it */
    uint64_t dropped; /* since the last line in the queue */
};

struct log *log_new(void (*sink)(void *, const char *), void *context)
{
    struct log *log = malloc(sizeof *log);

    if (log)
        *log = (struct log){.sink = sink,
                            .context = context,
                            .lock = LOCK_INIT(LOCK_LOG),
                            .queued = PTHREAD_COND_INITIALIZER};
    return log;
}

/* Under the lock. */
static void enqueue(struct log *log, const char *line)
{
    bool full = log->queue.length >= QUEUE_MAX_BYTES;

    if (!full)
        buf_add(&log->queue, line, strlen(line) + 1);
    log->dropped += full || log->queue.failed;
    pthread_cond_signal(&log->queued);
}

void log_line(struct log *log, const char *format, ...)
{
    char text[LINE_MAX_BYTES];
    struct buf escaped = {0};

    if (!log || !log->sink)
        return;
    PRINT_ARGUMENTS(text, format);
    uint64_t hash = hash_bytes(text, strlen(text));
    put_escaped(&escaped, text);
    const char *line = escaped.failed ? "out of memory" : buf_text(&escaped);

    lock_acquire(&log->lock);
    if (hash != log->last_line && log->detached)
        enqueue(log, line);
    else if (hash != log->last_line)
        log->sink(log->context, line);
    log->last_line = hash;
    lock_release(&log->lock);
    buf_free(&escaped);
}

static void write_lines(const struct log *log, const struct buf *lines, uint64_t dropped)
{
    char note[80];

    for (size_t at = 0; at < lines->length; at += strlen(lines->data + at) + 1)
        log->sink(log->context, lines->data + at);
    if (dropped == 0)
        return;
    snprintf(note, sizeof note, "the log fell behind; lines left out: %s", grouped(dropped).text);
    log->sink(log->context, note);
}

static void *write_queue(void *argument)
{
    struct log *log = argument;

    for (bool ending = false; !ending;) {
        lock_acquire(&log->lock);
        while (!log->queue.length && !log->dropped && !log->ending)
            lock_wait(&log->lock, &log->queued);
        struct buf lines = log->queue;
        uint64_t dropped = log->dropped;
        log->queue = (struct buf){0};
        log->dropped = 0;
        ending = log->ending;
        lock_release(&log->lock);

        write_lines(log, &lines, dropped);
        buf_free(&lines);
    }
    return NULL;
}

bool log_detach(struct log *log)
{
    lock_acquire(&log->lock);
    bool detached = log->detached = log->detached || thread_start(&log->writer, write_queue, log);
    lock_release(&log->lock);
    return detached;
}

void log_free(struct log *log)
{
    if (log && log->detached) {
        lock_acquire(&log->lock);
        log->ending = true;
        pthread_cond_signal(&log->queued);
        lock_release(&log->lock);
        pthread_join(log->writer, NULL);
    }
    free(log);
}
