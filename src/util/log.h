/* The log: lines for whoever runs the program, from any thread. */
#ifndef UTIL_LOG_H
#define UTIL_LOG_H

#include <stdbool.h>

#include "util/error.h"

struct log;

/*
 * The sink gets one line at a time, without a newline and fit for a terminal; it may be NULL.
 * Returns NULL when memory runs out.
 */
struct log *log_new(void (*sink)(void *context, const char *line), void *context);

/* Escapes the text, and drops a repeat of the last line. A NULL log says nothing. */
void log_line(struct log *log, const char *format, ...) PRINTF_LIKE(2);

/*
 * From here on a thread of its own calls the sink, so that one that blocks, as on a full pipe,
 * holds up nobody. Lines that its queue has no room for are dropped, and their number is logged.
 * False if there is no thread to be had; the log then stays as it was.
 */
bool log_detach(struct log *log);

/* Waits until the sink has taken what is queued. Takes NULL. */
void log_free(struct log *log);

#endif
