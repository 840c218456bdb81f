/* cmocka, and the groups of tests. Each group returns how many of its tests failed. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
/* The project has a macro of this name. */
#undef fail

#include "util/checked.h"
#include "util/error.h"

#define UNIT_TEST(name) static void name(void **state __attribute__((unused)))

/* Like assert_non_null, in a form that static analysis understands. */
static inline void *present(const void *pointer)
{
    assert_non_null(pointer);
    if (!pointer)
        abort();
    return (void *)pointer;
}

#define assert_contains(text, part) assert_string_equal(strstr(text, part) ? (part) : (text), part)

int container_tests(void);
int json_tests(void);
int system_tests(void);
int text_tests(void);

int chunk_tests(void);
int band_tests(void);
int convert_tests(void);
int decode_tests(void);
int packed_tests(void);
int reader_tests(void);
int strided_tests(void);

#endif
