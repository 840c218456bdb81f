/* Tensors that are stored in pieces: boxes, zstd frames, and chunks that are parsed late. */
#include "rig.h"

#include <zstd.h>

#include "reader/chunks/boxes.h"
#include "reader/chunks/frame.h"
#include "reader/chunks/lazy.h"

enum {
    MIB = 1024 * 1024,
    RANK = 3,
};

struct cutting {
    struct boxes boxes;
    const uint8_t *whole;
};

static void add_box(struct cutting *cutting, const uint64_t *offsets, const uint64_t *sizes)
{
    const uint64_t *shape = cutting->boxes.shape;
    size_t element = cutting->boxes.element_bytes, row = (size_t)sizes[2] * element;
    size_t rows = (size_t)(sizes[0] * sizes[1]);
    uint8_t *bytes = zeroed(rows * row);

    for (size_t i = 0; i < rows; i++) {
        uint64_t line = (offsets[0] + i / sizes[1]) * shape[1] + offsets[1] + i % sizes[1];

        memcpy(bytes + i * row, cutting->whole + (line * shape[2] + offsets[2]) * element, row);
    }
    boxes_add(&cutting->boxes, offsets, sizes, stored(bytes, rows * row));
}

/* Some of the boxes come out empty, and some are given twice. */
static void cut(struct cutting *cutting, const uint64_t *offsets, const uint64_t *sizes, int depth)
{
    size_t axis = (size_t)random_below(&rig.seed, RANK);
    uint64_t at = random_below(&rig.seed, sizes[axis] + 1), from[RANK], part[RANK];

    if (depth == 0) {
        for (uint64_t copies = 1 + random_below(&rig.seed, 2); copies; copies--)
            add_box(cutting, offsets, sizes);
        return;
    }
    memcpy(from, offsets, sizeof from);
    memcpy(part, sizes, sizeof part);
    from[axis] += at;
    part[axis] -= at;
    cut(cutting, from, part, depth - 1);
    part[axis] = at;
    cut(cutting, offsets, part, depth - 1);
}

UNIT_TEST(a_tensor_cut_at_random_is_read_whole)
{
    static const uint64_t shapes[][RANK] = {{7, 9, 11}, {1, 40, 1}, {2, 2, 150000}, {3, 900, 200}};
    static const uint64_t origin[RANK];

    for (int round = 0; round < 24; round++) {
        const uint64_t *shape = shapes[round < 16 ? round % 2 : 2 + round % 2];
        size_t element = (size_t)1 << round % 3;
        size_t size = (size_t)(shape[0] * shape[1] * shape[2]) * element;
        struct cutting cutting = {{.element_bytes = element, .rank = RANK, .shape = shape},
                                  random_bytes(size)};
        const char *fault;

        cut(&cutting, origin, shape, round % 7);
        assert_reads(reader_boxes(&rig.arena, &cutting.boxes, &fault), cutting.whole, size);
    }
}

/* Boxes of a 3 x 3 tensor of bytes, each as row, column, height and width, from one file. */
static const struct reader *square(const char *text, const char **fault)
{
    static const uint64_t shape[] = {3, 3};
    struct boxes boxes = {.element_bytes = 1, .rank = 2, .shape = shape};
    struct source *source = source_of("abcdefghijklmnopqrstuvwxyz", 26);

    for (uint64_t at = 0; *text; text += text[4] ? 5 : 4) {
        uint64_t numbers[4];

        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            numbers[i] = (uint64_t)(text[i] - '0');
        boxes_add(&boxes, numbers, numbers + 2,
                  reader_slice(&rig.arena, source, at, numbers[2] * numbers[3]));
        at += numbers[2] * numbers[3];
    }
    return reader_boxes(&rig.arena, &boxes, fault);
}

UNIT_TEST(boxes_must_hold_each_element_once)
{
    static const char *const faults[][2] = {
        {"", "leave a part"},     {"0013 2013", "leave a part"}, {"0023 1023", "overlap"},
        {"0032 0131", "overlap"}, {"0023 1113", "edge"},         {"0023 0031", "overlap"},
    };
    const char *fault;

    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        assert_null(square(faults[i][0], &fault));
        assert_contains(present(fault), faults[i][1]);
    }
    assert_reads(square("0012 0221 2112 1021 1111", &fault), "abcgidhef", 9);
    assert_reads(square("0033 0033", &fault), "abcdefghi", 9);
}

UNIT_TEST(a_range_needs_only_the_boxes_that_it_touches)
{
    const char *fault;
    const struct reader *whole = square("0031 0131 0231", &fault);

    assert_needs(reader_window(&rig.arena, whole, 4, 1), "4+1");
    assert_needs(reader_window(&rig.arena, whole, 5, 2), "2+1 7+1");
}

UNIT_TEST(many_columns_are_read_in_long_runs)
{
    enum {
        ROWS = 2048,
        COLUMNS = 64,
        WIDTH = 16
    };
    static const uint64_t shape[] = {ROWS, COLUMNS * WIDTH}, sizes[] = {ROWS, WIDTH};
    struct boxes boxes = {.element_bytes = 1, .rank = 2, .shape = shape};
    uint8_t *column = random_bytes(ROWS * WIDTH), *whole = zeroed(ROWS * COLUMNS * WIDTH);
    struct source *source = source_of(column, ROWS * WIDTH);
    const char *fault;

    for (size_t i = 0; i < ROWS * COLUMNS; i++)
        memcpy(whole + i * WIDTH, column + i / COLUMNS * WIDTH, WIDTH);
    for (uint64_t i = 0; i < COLUMNS; i++)
        boxes_add(&boxes, (uint64_t[]){0, i * WIDTH}, sizes, all_of(source));
    assert_threads_read(present(reader_boxes(&rig.arena, &boxes, &fault)), whole);
    assert_in_range(source->calls, COLUMNS, 2 * COLUMNS);
}

static struct source *compressed(uint8_t *bytes, size_t size)
{
    size_t room = ZSTD_compressBound(size);
    uint8_t *packed = zeroed(room + 1);
    ZSTD_CCtx *stream = ZSTD_createCCtx();

    for (size_t i = 0; i < size; i++)
        bytes[i] &= 0x0b;
    ZSTD_CCtx_setParameter(stream, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(stream, ZSTD_c_checksumFlag, 1);
    size_t length = ZSTD_compress2(stream, packed, room, bytes, size);
    ZSTD_freeCCtx(stream);
    return source_of(packed, length);
}

static const struct reader *unpacked(struct source *packed, uint64_t size)
{
    return present(reader_zstd(&rig.arena, all_of(packed), size, "file"));
}

UNIT_TEST(any_range_of_a_frame_can_be_read)
{
    const size_t sizes[] = {0, 1, 128 * 1024, MIB + 1, 3 * MIB};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint8_t *bytes = random_bytes(sizes[i]);

        assert_reads(unpacked(compressed(bytes, sizes[i]), sizes[i]), bytes, sizes[i]);
        const struct reader *unsized = present(
            reader_zstd_unsized(&rig.arena, all_of(compressed(bytes, sizes[i])), 4 * MIB, "file"));
        assert_int_equal(reader_prepare(unsized, rig.ctx, &rig.error), 0);
        assert_reads(unsized, bytes, sizes[i]);
    }
}

UNIT_TEST(a_sweep_decodes_the_frame_about_once)
{
    uint8_t *bytes = random_bytes(12 * MIB);
    struct source *packed = compressed(bytes, 12 * MIB);

    assert_threads_read(unpacked(packed, 12 * MIB), bytes);
    assert_in_range(packed->bytes_read, packed->size / 2, 3 * packed->size);
}

UNIT_TEST(a_frame_that_is_read_backwards_is_decoded_about_twice)
{
    const size_t size = 24 * MIB;
    uint8_t *bytes = random_bytes(size), *out = zeroed(MIB);
    struct source *packed = compressed(bytes, size);
    const struct reader *reader = unpacked(packed, size);

    for (size_t at = size; at > 0; at -= MIB) {
        assert_int_equal(reader_read(reader, rig.ctx, at - MIB, MIB, out, &rig.error), 0);
        assert_true(memcmp(out, bytes + at - MIB, MIB) == 0);
    }
    assert_in_range(packed->bytes_read, packed->size, 2 * packed->size);
}

static void assert_refused(const struct reader *reader, const char *cause)
{
    assert_int_equal(reader_prepare(reader, rig.ctx, &rig.error), -1);
    assert_int_equal(rig.error.code, EINVAL);
    assert_contains(rig.error.text, cause);
}

UNIT_TEST(a_frame_that_is_not_as_declared_is_refused)
{
    struct source *packed = compressed(random_bytes(MIB), MIB);

    assert_refused(unpacked(packed, MIB - 1), "holds more than");
    assert_refused(unpacked(packed, MIB + 1), "not the declared");
    packed->size--;
    assert_refused(unpacked(packed, MIB), "cut short");
    packed->bytes[packed->size++] ^= 1;
    assert_refused(unpacked(packed, MIB), "checksum");
}

/* The first byte says where the data starts. */
static const struct reader *follow_pointer(const struct lazy *self, struct read_ctx *ctx,
                                           struct error *error)
{
    uint8_t start;

    assert_int_equal(reader_read(self->stored, ctx, 0, 1, &start, error), 0);
    const struct reader *made =
        reader_window(lazy_lock(self), self->stored, start, self->reader.size);
    lazy_unlock(self);
    return made;
}

UNIT_TEST(a_header_is_read_at_the_first_open)
{
    struct source *source = source_of("\2abcde", 6);
    const struct reader *reader =
        reader_lazy(arena_alloc(&rig.arena, sizeof(struct lazy)),
                    lazy_group_new(&rig.arena, follow_pointer), all_of(source), 3);

    assert_needs(reader, "0+6");
    assert_int_equal(source->calls, 0);
    assert_reads(reader, "bcd", 3);
}

int chunk_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_tensor_cut_at_random_is_read_whole),
        rig_test(boxes_must_hold_each_element_once),
        rig_test(a_range_needs_only_the_boxes_that_it_touches),
        rig_test(many_columns_are_read_in_long_runs),
        rig_test(any_range_of_a_frame_can_be_read),
        rig_test(a_sweep_decodes_the_frame_about_once),
        rig_test(a_frame_that_is_read_backwards_is_decoded_about_twice),
        rig_test(a_frame_that_is_not_as_declared_is_refused),
        rig_test(a_header_is_read_at_the_first_open),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
