#include "util/error.h"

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
    error->code = code;
    PRINT_ARGUMENTS(error->text, format);
}

void error_set_errno(struct error *error, const char *format, ...)
{
    int code = errno;
    char context[ERROR_TEXT_MAX];

    PRINT_ARGUMENTS(context, format);
    /* EINVAL is kept for verdicts. */
    error->code = code == EINVAL || code == 0 ? EIO : code;
    join(error, context, strerror(code));
}

void error_prefix(struct error *error, const char *format, ...)
{
    char context[ERROR_TEXT_MAX];

    PRINT_ARGUMENTS(context, format);
    join(error, context, error->text);
}
