/* Errors that carry their context. Functions return 0, or -1 after filling a struct error. */
#ifndef UTIL_ERROR_H
#define UTIL_ERROR_H

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* In a function that ends in "format, ...": prints those into an array. */
#define PRINT_ARGUMENTS(array, format)                                                             \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(array, sizeof(array), format, arguments);                                        \
        va_end(arguments);                                                                         \
    } while (0)

enum {
    ERROR_TEXT_MAX = 768
};

struct error {
    /* EINVAL when the input is wrong, which is a verdict. Any other errno says nothing of it. */
    int code;
    /* May hold raw bytes from files: escape it where it is shown. */
    char text[ERROR_TEXT_MAX];
};

void error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);

/* Like error_set, with errno as the code and its description after the text. */
void error_set_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Puts "context: " before the text. */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Each of these is -1, for "return fail(...)". */
#define fail(error, ...) (error_set(error, EINVAL, __VA_ARGS__), -1)
#define fail_code(error, code, ...) (error_set(error, code, __VA_ARGS__), -1)
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), -1)
#define fail_memory(error) (error_set(error, ENOMEM, "out of memory"), -1)
#define fail_within(error, ...) (error_prefix(error, __VA_ARGS__), -1)
/* And these are NULL. */
#define fail_null(error, ...) (error_set(error, EINVAL, __VA_ARGS__), NULL)
#define fail_memory_null(error) (error_set(error, ENOMEM, "out of memory"), NULL)

#endif
