/* Trainers write look-aheads and lazy repeats, which POSIX lacks. Few mounts need PCRE2 for them.
 */
#include "derive/lora/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <dlfcn.h>
#include <pcre2.h>
#include <pthread.h>
#include <string.h>

#define LIBRARY "libpcre2-8.so.0"
#define STEPS_MAX "1000000" /* of one match; real ones take a few thousand */

struct pattern {
    const char *text;
    pcre2_code *code;
};

static __typeof__(pcre2_general_context_create) *general_context_create;
static __typeof__(pcre2_compile_context_create) *compile_context_create;
static __typeof__(pcre2_compile) *compile;
static __typeof__(pcre2_match_data_create) *match_data_create;
static __typeof__(pcre2_get_ovector_pointer) *get_ovector_pointer;
static __typeof__(pcre2_match_data_free) *match_data_free;
static __typeof__(pcre2_match) *match;

static void load_library(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);

    if (!library)
        return;
    *(void **)&general_context_create = dlsym(library, "pcre2_general_context_create_8");
    *(void **)&compile_context_create = dlsym(library, "pcre2_compile_context_create_8");
    *(void **)&compile = dlsym(library, "pcre2_compile_8");
    *(void **)&match_data_create = dlsym(library, "pcre2_match_data_create_8");
    *(void **)&get_ovector_pointer = dlsym(library, "pcre2_get_ovector_pointer_8");
    *(void **)&match_data_free = dlsym(library, "pcre2_match_data_free_8");
    *(void **)&match = dlsym(library, "pcre2_match_8");
}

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
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    PCRE2_SIZE offset;
    int status = 0;

    pthread_once(&once, load_library);
    if (!match)
        return fail_null(error, "\"%.200s\" needs " LIBRARY ", which is not installed", text);
    struct pattern *pattern = arena_alloc(arena, sizeof *pattern);
    const char *whole =
        arena_printf(arena, "(*LIMIT_MATCH=" STEPS_MAX ")%s%s%s", before, text, after);
    pcre2_general_context *memory = general_context_create(allocate, leave_to_arena, arena);
    pcre2_compile_context *context = memory ? compile_context_create(memory) : NULL;
    if (!pattern || !whole || !context)
        return fail_memory_null(error);
    pattern->text = text;
    /* To Python, "{,2}" is a repeat and "[[:alpha:]]" is no class. */
    if (!strstr(text, "{,") && !strstr(text, "[:"))
        pattern->code = compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED,
                                PCRE2_ANCHORED | PCRE2_UTF | PCRE2_UCP, &status, &offset, context);
    if (status == PCRE2_ERROR_HEAP_FAILED)
        return fail_memory_null(error);
    return pattern->code
               ? pattern
               : fail_null(error, "\"%.200s\" is not a regular expression that is supported", text);
}

int pattern_match(const struct pattern *pattern, const char *name, size_t *end, struct error *error)
{
    pcre2_match_data *data = match_data_create(1, NULL);
    int status = data ? match(pattern->code, (PCRE2_SPTR)name, strlen(name), 0, 0, data, NULL)
                      : PCRE2_ERROR_NOMEMORY;

    if (status >= 0 && end)
        *end = get_ovector_pointer(data)[1];
    match_data_free(data);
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
