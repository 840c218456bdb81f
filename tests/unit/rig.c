#include "rig.h"

#include <inttypes.h>

#include "util/parallel.h"
#include "verify/read.h"

enum {
    REQUEST_BYTES = 128 * 1024,
    THREADS = 4,
    RANDOM_READS = 40,
    GUARD = 0xa5,
};

struct rig rig;

/* ---- What the readers call in the store ---- */

struct store_io *store_io_new(void)
{
    return malloc(1);
}

void store_io_free(struct store_io *io)
{
    free(io);
}

int source_read(struct source *source, struct store_io *io, uint64_t offset, size_t length,
                void *out, struct error *error)
{
    (void)io;
    if (source->failing || !range_fits(offset, length, source->size))
        return fail_code(error, EIO, "the source failed");
    source->calls++;
    source->bytes_read += length;
    memcpy(out, source->bytes + offset, length);
    return 0;
}

void store_io_imitate(struct store_io *io, const struct store_io *model)
{
    (void)io, (void)model;
}

unsigned store_io_take_stalls(struct store_io *io)
{
    (void)io;
    return 0;
}

int need_prefetch(const struct need *need)
{
    (void)need;
    return 0;
}

bool source_reads_dearly(const struct source *source)
{
    return source->reads_blocks;
}

int need_add(need_list *needs, struct source *source, enum need_kind kind, uint64_t offset,
             uint64_t length, struct error *error)
{
    return VEC_PUSH(needs, (struct need){source, kind, offset, length}) ? 0 : fail_memory(error);
}

/* ---- The bench ---- */

int rig_setup(void **state)
{
    (void)state;
    rig = (struct rig){.cache = read_cache_new(), .seed = 1};
    rig.ctx = read_ctx_new(rig.cache);
    return rig.cache && rig.ctx ? 0 : -1;
}

int rig_teardown(void **state)
{
    (void)state;
    read_ctx_free(rig.ctx);
    read_cache_free(rig.cache);
    arena_free(&rig.arena);
    return 0;
}

uint64_t random_below(uint64_t *seed, uint64_t limit)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 24) % limit;
}

void *zeroed(size_t size)
{
    return present(arena_alloc(&rig.arena, size));
}

uint8_t *random_bytes(size_t size)
{
    uint8_t *bytes = zeroed(size);

    for (size_t i = 0; i < size; i += 4) {
        uint64_t word = random_below(&rig.seed, 1ULL << 40) >> 8;

        memcpy(bytes + i, &word, (size_t)min_u64(4, size - i));
    }
    return bytes;
}

struct source *source_of(const void *bytes, size_t size)
{
    struct source *source = zeroed(sizeof *source);

    source->bytes = present(arena_copy(&rig.arena, bytes, size));
    source->size = size;
    return source;
}

const struct reader *all_of(struct source *source)
{
    return present(reader_slice(&rig.arena, source, 0, source->size));
}

const struct reader *stored(const void *bytes, size_t size)
{
    return all_of(source_of(bytes, size));
}

static void assert_range(const struct reader *reader, const uint8_t *expected, size_t offset,
                         size_t length, uint8_t *out)
{
    memset(out, GUARD, length + 1);
    if (reader_read(reader, rig.ctx, offset, length, out, &rig.error) < 0)
        assert_string_equal(rig.error.text, "");
    assert_true(memcmp(out, expected + offset, length) == 0);
    assert_int_equal(out[length], GUARD);
}

void assert_reads(const struct reader *reader, const void *expected, size_t size)
{
    uint8_t *out = present(calloc(1, size + 8));

    reader = present(reader);
    assert_int_equal(reader->size, size);
    assert_int_equal(reader_prepare(reader, rig.ctx, &rig.error), 0);
    for (int i = 0; i < RANDOM_READS; i++) {
        size_t offset = (size_t)random_below(&rig.seed, size + 1);
        uint64_t longest = min_u64(size - offset, 1ULL << random_below(&rig.seed, 21));

        assert_range(reader, expected, offset, (size_t)random_below(&rig.seed, longest + 1),
                     out + i % 8);
    }
    assert_range(reader, expected, 0, size, out);
    free(out);
}

struct sweep {
    const struct reader *reader;
    const uint8_t *expected;
    struct read_ctx *contexts[THREADS];
    uint8_t *buffers[THREADS];
    _Atomic size_t wrong;
};

static void read_request(void *context, size_t index, size_t worker)
{
    struct sweep *sweep = context;
    size_t offset = index * REQUEST_BYTES;
    size_t length = (size_t)min_u64(REQUEST_BYTES, sweep->reader->size - offset);
    uint8_t *out = sweep->buffers[worker];
    struct error error;

    if (reader_read(sweep->reader, sweep->contexts[worker], offset, length, out, &error) < 0 ||
        memcmp(out, sweep->expected + offset, length) != 0)
        sweep->wrong++;
}

void assert_threads_read(const struct reader *reader, const void *expected)
{
    struct sweep sweep = {.reader = present(reader), .expected = expected};

    for (size_t i = 0; i < THREADS; i++) {
        sweep.contexts[i] = present(read_ctx_new(rig.cache));
        sweep.buffers[i] = zeroed(REQUEST_BYTES);
    }
    parallel_for((size_t)divide_up(reader->size, REQUEST_BYTES), THREADS, read_request, &sweep);
    for (size_t i = 0; i < THREADS; i++)
        read_ctx_free(sweep.contexts[i]);
    assert_int_equal(sweep.wrong, 0);
}

void assert_needs(const struct reader *reader, const char *ranges)
{
    need_list needs = {0};
    struct buf text = {0};

    assert_int_equal(reader_needs(present(reader), &needs, &rig.error), 0);
    for (size_t i = 0; i < needs.count; i++)
        buf_printf(&text, "%s%" PRIu64 "+%" PRIu64, i ? " " : "", needs.items[i].offset,
                   needs.items[i].length);
    assert_string_equal(buf_text(&text), ranges);
    buf_free(&text);
    free(needs.items);
}
