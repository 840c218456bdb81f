/*
 * Linked into a copy of weightfs with --wrap, this makes its own allocations fail on request:
 *
 *     FAIL_ALLOC=N    the Nth allocation fails
 *     FAIL_ALLOC=N+   the Nth and every later one fail
 *
 * The first failure writes to the file that FAIL_ALLOC_MARK names, so a test knows when it has
 * passed the last allocation. Unlike LD_PRELOAD, --wrap works together with AddressSanitizer,
 * which then checks each error path for leaks.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

static unsigned long first_failure;
static bool keep_failing;
static int mark = -1;
static atomic_ulong allocations;

/* The mark is opened now because a confined daemon could not open it later. */
__attribute__((constructor)) static void read_environment(void)
{
    const char *setting = getenv("FAIL_ALLOC");
    const char *mark_path = getenv("FAIL_ALLOC_MARK");
    char *rest = NULL;

    if (!setting || !mark_path)
        return;
    first_failure = strtoul(setting, &rest, 10);
    keep_failing = *rest == '+';
    mark = open(mark_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
}

static bool must_fail(void)
{
    unsigned long number = atomic_fetch_add(&allocations, 1) + 1;

    if (!first_failure || number < first_failure || (number > first_failure && !keep_failing))
        return false;
    if (number == first_failure && write(mark, "x", 1) != 1)
        abort();
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return must_fail() ? (failure) : __real_##name arguments;                                  \
    }

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **out, size_t align, size_t size), (out, align, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(char *, strndup, NULL, (const char *text, size_t length), (text, length))
/* clang-format on */
