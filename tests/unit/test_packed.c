/* Deflate streams and varints: data that has to be scanned from its start. */
#include "rig.h"

#include <zlib.h>

#include "reader/layout.h"

enum {
    MIB = 1024 * 1024,
    LARGE = 4 * MIB + 12345,
};

static uint8_t *compressible(size_t size)
{
    uint8_t *bytes = random_bytes(size);

    for (size_t i = 0; i < size; i++)
        bytes[i] &= 0x0b;
    return bytes;
}

static struct source *deflated(uint8_t *bytes, size_t size, int level)
{
    size_t room = compressBound(size);
    uint8_t *packed = zeroed(room);
    z_stream stream = {
        .next_in = bytes, .avail_in = (uInt)size, .next_out = packed, .avail_out = (uInt)room};

    assert_int_equal(deflateInit2(&stream, level, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY),
                     Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    deflateEnd(&stream);
    return source_of(packed, stream.total_out);
}

static const struct reader *inflated(struct source *packed, uint64_t size)
{
    return present(reader_inflate(&rig.arena, all_of(packed), size, "member"));
}

static void assert_refused(const struct reader *reader, const char *cause)
{
    assert_int_equal(reader_prepare(present(reader), rig.ctx, &rig.error), -1);
    assert_int_equal(rig.error.code, EINVAL);
    assert_contains(rig.error.text, cause);
}

UNIT_TEST(any_range_of_a_stream_can_be_read)
{
    const size_t sizes[] = {0, 1, 128 * 1024, MIB, MIB + 1};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint8_t *bytes = compressible(sizes[i]);

        assert_reads(inflated(deflated(bytes, sizes[i], (int)(i % 2)), sizes[i]), bytes, sizes[i]);
    }
    assert_reads(inflated(deflated(zeroed(LARGE), LARGE, 6), LARGE), zeroed(LARGE), LARGE);
}

UNIT_TEST(a_sweep_inflates_the_stream_about_once)
{
    uint8_t *bytes = compressible(LARGE);
    struct source *packed = deflated(bytes, LARGE, 1);

    assert_threads_read(inflated(packed, LARGE), bytes);
    assert_in_range(packed->bytes_read, packed->size, 4 * packed->size);
}

UNIT_TEST(a_read_near_the_end_starts_from_a_restart_point)
{
    uint8_t *bytes = compressible(LARGE);
    struct source *packed = deflated(bytes, LARGE, 1);
    const struct reader *reader = inflated(packed, LARGE);
    uint8_t out[100];

    assert_int_equal(reader_prepare(reader, rig.ctx, &rig.error), 0);
    packed->bytes_read = 0;
    assert_int_equal(reader_prepare(reader, rig.ctx, &rig.error), 0);
    assert_int_equal(reader_read(reader, rig.ctx, LARGE - 20000, sizeof out, out, &rig.error), 0);
    assert_memory_equal(out, bytes + LARGE - 20000, sizeof out);
    assert_in_range(packed->bytes_read, 1, packed->size / 4);
}

UNIT_TEST(streams_share_the_restart_points)
{
    const size_t size = 64 * MIB;
    struct source *packed = deflated(zeroed(size), size, 1);
    const struct reader *readers[6];
    uint8_t out;

    /* Between them they offer more than twice the points that the cache holds. */
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        readers[i] = inflated(packed, size);
        assert_int_equal(reader_prepare(readers[i], rig.ctx, &rig.error), 0);
    }
    packed->bytes_read = 0;
    assert_int_equal(reader_read(readers[0], rig.ctx, size - 1, 1, &out, &rig.error), 0);
    assert_in_range(packed->bytes_read, 1, packed->size / 4);
}

UNIT_TEST(a_damaged_stream_is_inflated_once)
{
    struct source *packed = deflated(compressible(MIB), MIB, 1);
    const struct reader *reader = inflated(packed, MIB + 1);

    assert_refused(reader, "not the declared");
    packed->calls = 0;
    assert_refused(reader, "not the declared");
    assert_int_equal(packed->calls, 0);
}

UNIT_TEST(a_transposed_view_inflates_its_storage_about_once)
{
    const uint64_t shape[] = {2048, 2048}, strides[] = {1, 2048};
    uint8_t *bytes = compressible(4 * MIB);
    uint8_t *expected = zeroed(4 * MIB);
    struct source *packed = deflated(bytes, 4 * MIB, 1);

    for (size_t i = 0; i < 4 * MIB; i++)
        expected[i] = bytes[i % 2048 * 2048 + i / 2048];
    assert_threads_read(
        reader_strided(&rig.arena, inflated(packed, 4 * MIB), 1, 0, 2, shape, strides), expected);
    assert_in_range(packed->bytes_read, packed->size, 4 * packed->size);
}

UNIT_TEST(a_stream_that_contradicts_its_entry_is_refused)
{
    struct source *packed = deflated(compressible(5000), 5000, 6);

    assert_refused(inflated(packed, 5001), "member: inflates to 5,000 bytes, not");
    assert_refused(inflated(packed, 4999), "more than the declared 4,999");
    assert_refused(inflated(source_of(packed->bytes, packed->size - 9), 5000), "cut short");
    assert_refused(inflated(source_of("\xff\xff", 2), 5000), "damaged");
}

UNIT_TEST(a_failed_read_is_no_verdict_on_a_stream)
{
    uint8_t *bytes = compressible(MIB);
    struct source *packed = deflated(bytes, MIB, 0);
    const struct reader *reader = inflated(packed, MIB);

    packed->failing = true;
    assert_int_equal(reader_prepare(reader, rig.ctx, &rig.error), -1);
    assert_int_equal(rig.error.code, EIO);
    packed->failing = false;
    assert_reads(reader, bytes, MIB);
}

UNIT_TEST(varints_are_cut_to_their_elements)
{
    enum {
        COUNT = 50000
    };
    uint8_t *values = random_bytes(8UL * COUNT);
    uint8_t *narrow = zeroed(2UL * COUNT);
    struct buf packed = {0};

    for (size_t i = 0; i < COUNT; i++) {
        uint64_t value = load_le64(values + 8 * i) >> i % 64;

        memcpy(values + 8 * i, &value, 8);
        memcpy(narrow + 2 * i, &value, 2);
        for (; value >= 0x80; value >>= 7)
            buf_putc(&packed, (char)(value | 0x80));
        buf_putc(&packed, (char)value);
    }
    const struct reader *data = stored(packed.data, packed.length);
    buf_free(&packed);
    assert_reads(reader_varints(&rig.arena, data, COUNT, 8, "t"), values, 8UL * COUNT);
    assert_reads(reader_varints(&rig.arena, data, COUNT, 2, "t"), narrow, 2UL * COUNT);
}

UNIT_TEST(varints_must_match_their_count)
{
    const struct reader *two = stored("\x81\x01\x02", 3);
    const struct reader *endless = stored("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01", 11);

    assert_refused(reader_varints(&rig.arena, two, 1, 4, "t"), "more than the 1 ");
    assert_refused(reader_varints(&rig.arena, two, 3, 4, "t"), "fewer than the 3 ");
    assert_refused(reader_varints(&rig.arena, two, TENSOR_SIZE_MAX, 1, "t"), "fewer");
    assert_refused(reader_varints(&rig.arena, endless, 1, 4, "t"), "ten bytes");
}

int packed_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(any_range_of_a_stream_can_be_read),
        rig_test(a_sweep_inflates_the_stream_about_once),
        rig_test(a_read_near_the_end_starts_from_a_restart_point),
        rig_test(streams_share_the_restart_points),
        rig_test(a_damaged_stream_is_inflated_once),
        rig_test(a_transposed_view_inflates_its_storage_about_once),
        rig_test(a_stream_that_contradicts_its_entry_is_refused),
        rig_test(a_failed_read_is_no_verdict_on_a_stream),
        rig_test(varints_are_cut_to_their_elements),
        rig_test(varints_must_match_their_count),
    };

    return cmocka_run_group_tests_name("packed", tests, NULL, NULL);
}
