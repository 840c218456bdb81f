/* A bench for readers. It stands in for the store, with sources in memory that count reads. */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include <stdatomic.h>

#include "unit.h"

#include "reader/tensor.h"

struct source {
    uint8_t *bytes;
    size_t size;
    bool reads_blocks;
    bool failing;
    _Atomic uint64_t calls;
    _Atomic uint64_t bytes_read;
};

/* Made anew for each test. */
extern struct rig {
    struct arena arena;
    struct read_cache *cache;
    struct read_ctx *ctx;
    struct error error;
    uint64_t seed;
} rig;

int rig_setup(void **state);
int rig_teardown(void **state);
#define rig_test(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

uint64_t random_below(uint64_t *seed, uint64_t limit);
/* These live until the test ends. */
void *zeroed(size_t size);
uint8_t *random_bytes(size_t size);
struct source *source_of(const void *bytes, size_t size);
const struct reader *all_of(struct source *source);
const struct reader *stored(const void *bytes, size_t size);

/* Prepares the reader; then a whole read and reads of random ranges must give these bytes. */
void assert_reads(const struct reader *reader, const void *expected, size_t size);
/* Several threads read all of it between them in 128 KiB requests, as a kernel's readahead does. */
void assert_threads_read(const struct reader *reader, const void *expected);
/* Its needs are these ranges, written as "offset+length offset+length". */
void assert_needs(const struct reader *reader, const char *ranges);

#endif
