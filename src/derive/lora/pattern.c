/* Trainers write look-aheads and lazy repeats, which POSIX lacks. Few mounts need PCRE2 for them.
 */
#include "derive/lora/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "util/library.h"

#define SONAME "libpcre2-8.so.0"
#define STEPS_MAX "1000000" /* of one match; real ones take a few thousand */

struct pattern {
    const char *text;
    pcre2_code *code;
};

/* clang-format off */
#define FUNCTIONS(X) \
    X(pcre2_compile) X(pcre2_compile_context_create) X(pcre2_general_context_create) \
    X(pcre2_get_ovector_pointer) X(pcre2_match) X(pcre2_match_data_create) \
    X(pcre2_match_data_free)
/* clang-format on */

LIBRARY(libpcre2, SONAME, FUNCTIONS)

static void *allocate(size_t size, void *arena)
{
    return arena_alloc(arena, size);
}

static void leave_to_arena(void *memory, void *arena)
{
    (void)memory, (void)arena;
}

const struct pattern *pattern_new(struct arena *arena, const char *before, const char *text,
                                  const char *after, struct error *error)
{
    PCRE2_SIZE offset;
    int status = 0;

    if (!libpcre2_load())
        return fail_null(
            error,
            "\"%.200s\" is a regular expression, and " LIBRARY_MISSING(SONAME, "libpcre2-8-0"),
            text);
    struct pattern *pattern = arena_alloc(arena, sizeof *pattern);
    const char *whole =
        arena_printf(arena, "(*LIMIT_MATCH=" STEPS_MAX ")%s%s%s", before, text, after);
    pcre2_general_context *memory =
        libpcre2.pcre2_general_context_create(allocate, leave_to_arena, arena);
    pcre2_compile_context *context = memory ? libpcre2.pcre2_compile_context_create(memory) : NULL;
    if (!pattern || !whole || !context)
        return fail_memory_null(error);
    pattern->text = text;
    /* To Python, "{,2}" is a repeat and "[[:alpha:]]" is no class. */
    if (!strstr(text, "{,") && !strstr(text, "[:"))
        pattern->code = libpcre2.pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED,
                                               PCRE2_ANCHORED | PCRE2_UTF | PCRE2_UCP, &status,
                                               &offset, context);
    if (status == PCRE2_ERROR_HEAP_FAILED)
        return fail_memory_null(error);
    return pattern->code
               ? pattern
               : fail_null(error, "\"%.200s\" is not a regular expression that is supported", text);
}

int pattern_match(const struct pattern *pattern, const char *name, size_t *end, struct error *error)
{
    pcre2_match_data *data = libpcre2.pcre2_match_data_create(1, NULL);
    int status =
        data ? libpcre2.pcre2_match(pattern->code, (PCRE2_SPTR)name, strlen(name), 0, 0, data, NULL)
             : PCRE2_ERROR_NOMEMORY;

    if (status >= 0 && end)
        *end = libpcre2.pcre2_get_ovector_pointer(data)[1];
    libpcre2.pcre2_match_data_free(data);
    if (status >= 0 || status == PCRE2_ERROR_NOMATCH)
        return status >= 0;
    return status == PCRE2_ERROR_NOMEMORY
               ? fail_memory(error)
               : fail(
                     error,
                     "\"%.200s\" cannot be matched with %.200s: the name is not UTF-8, or it takes "
                     "more steps than the limit of " STEPS_MAX,
                     pattern->text, name);
}
