/* Messages, to standard error or to syslog. */
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "util/lock.h"
#include "util/map.h"
#include "util/text.h"

enum {
    HELD_LINES_MAX = 20,
    RECENT_LINES = 64,
    CAUSE_BYTES = 4096
};

/* The process has one standard error, and so one of these. */
static struct {
    struct lock lock;
    bool to_syslog;
    bool holding;
    struct buf held; /* lines, each with a NUL after it */
    size_t held_count;
    uint64_t recent[RECENT_LINES];
    size_t said;
    char cause[CAUSE_BYTES]; /* the command's own lines, as many as fit */
    bool read_failed;
} voice = {.lock = LOCK_INIT(LOCK_LEAF)};

static void emit(const char *line)
{
    voice.recent[voice.said++ % RECENT_LINES] = hash_bytes(line, strlen(line));
    if (voice.to_syslog)
        syslog(LOG_WARNING, "%s", line);
    else
        fprintf(stderr, "%sweightfs: %s\n", progress_showing() ? "\r\033[K" : "", line);
}

static bool said_lately(const char *line)
{
    uint64_t hash = hash_bytes(line, strlen(line));

    for (size_t i = 0; i < RECENT_LINES; i++) {
        if (voice.recent[i] == hash)
            return true;
    }
    return false;
}

static void keep_as_cause(const char *line)
{
    size_t length = strlen(voice.cause);

    if (!strstr(voice.cause, line))
        snprintf(voice.cause + length, CAUSE_BYTES - length, "%s%s", length > 0 ? "\n" : "", line);
}

static void say_text(const char *text, bool once)
{
    struct buf line = {0};

    put_escaped(&line, text);
    lock_acquire(&voice.lock);
    if (line.failed || !once || !said_lately(buf_text(&line)))
        emit(line.failed ? "out of memory" : buf_text(&line));
    keep_as_cause(line.failed ? "out of memory" : buf_text(&line));
    voice.read_failed |= once;
    lock_release(&voice.lock);
    buf_free(&line);
}

void say(const char *format, ...)
{
    char text[4 * ERROR_TEXT_MAX];

    PRINT_ARGUMENTS(text, format);
    say_text(text, false);
}

void say_error(const struct error *error)
{
    say_text(error->text, true);
}

void say_logged(void *context, const char *line)
{
    (void)context;
    lock_acquire(&voice.lock);
    if (voice.holding && voice.held_count++ < HELD_LINES_MAX)
        buf_add(&voice.held, line, strlen(line) + 1);
    else if (!voice.holding && (voice.to_syslog || !said_lately(line)))
        emit(line);
    lock_release(&voice.lock);
}

void hold_log(void)
{
    lock_acquire(&voice.lock);
    voice.holding = true;
    lock_release(&voice.lock);
}

void say_held(bool print)
{
    lock_acquire(&voice.lock);
    for (size_t at = 0; print && at < voice.held.length; at += strlen(voice.held.data + at) + 1)
        emit(voice.held.data + at);
    if (print && voice.held.failed)
        emit("out of memory: some messages were lost");
    size_t count = voice.held_count;
    buf_free(&voice.held);
    voice.held_count = 0;
    voice.holding = false;
    lock_release(&voice.lock);
    if (print && count > HELD_LINES_MAX)
        say("and %zu more like these; status.json has them", count - HELD_LINES_MAX);
}

bool put_said(struct buf *out)
{
    lock_acquire(&voice.lock);
    buf_puts(out, voice.cause);
    bool failed = voice.read_failed;
    lock_release(&voice.lock);
    return failed;
}

void say_to_syslog(void)
{
    openlog("weightfs", LOG_PID | LOG_NDELAY, LOG_DAEMON);
    voice.to_syslog = true;
}
