#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Appends ": cause". A long context, such as a name from a file, is cut so the cause shows. */
static void join(struct error *error, const char *context, const char *cause)
{
    char text[ERROR_TEXT_MAX];
    size_t used = strnlen(context, ERROR_TEXT_MAX / 2);

    memcpy(text, context, used);
    text[used++] = ':';
    text[used++] = ' ';
    size_t rest = strnlen(cause, sizeof text - used - 1);
    memcpy(text + used, cause, rest);
    text[used + rest] = '\0';
    memcpy(error->text, text, used + rest + 1);
}

void error_set(struct error *error, int code, const char *format, ...)
{
    va_list args;

    error->code = code;
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
}

void error_set_errno(struct error *error, const char *format, ...)
{
    int code = errno;
    char context[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    /* EINVAL is kept for verdicts. */
    error->code = code == EINVAL || code == 0 ? EIO : code;
    join(error, context, strerror(code));
}

void error_prefix(struct error *error, const char *format, ...)
{
    char context[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    join(error, context, error->text);
}
