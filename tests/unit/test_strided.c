#include "rig.h"

#include <fcntl.h>
#include <unistd.h>

#include "reader/layout.h"

enum {
    RANK_MAX = 5,
    REQUEST_BYTES = 128 * 1024,
};

struct layout {
    size_t element;
    uint64_t offset;
    size_t rank;
    uint64_t shape[RANK_MAX];
    uint64_t strides[RANK_MAX];
};

static size_t view_bytes(const struct layout *layout)
{
    size_t size = layout->element;

    for (size_t i = 0; i < layout->rank; i++)
        size *= layout->shape[i];
    return size;
}

static struct source *storage_for(const struct layout *layout)
{
    size_t count = layout->offset + 1;

    for (size_t i = 0; i < layout->rank; i++)
        count += (layout->shape[i] - 1) * layout->strides[i];
    return source_of(random_bytes(count * layout->element), count * layout->element);
}

/* One element at a time, by the definition. */
static uint8_t *expected_of(const struct layout *layout, const struct source *storage)
{
    size_t size = view_bytes(layout);
    uint8_t *bytes = zeroed(size);

    for (size_t index = 0; index < size / layout->element; index++) {
        size_t from = layout->offset;

        for (size_t i = layout->rank, rest = index; i--; rest /= layout->shape[i])
            from += rest % layout->shape[i] * layout->strides[i];
        memcpy(bytes + index * layout->element, storage->bytes + from * layout->element,
               layout->element);
    }
    return bytes;
}

static const struct reader *view_of(const struct layout *layout, struct source *storage)
{
    return present(reader_strided(&rig.arena, all_of(storage), layout->element, layout->offset,
                                  layout->rank, layout->shape, layout->strides));
}

/* A permuted array, with some axes sliced, broadcast or overlapping. */
static struct layout random_layout(uint64_t elements)
{
    struct layout layout = {.element = 1U << random_below(&rig.seed, 5),
                            .offset = random_below(&rig.seed, 9),
                            .rank = (size_t)random_below(&rig.seed, RANK_MAX + 1)};
    uint64_t span = 1;

    for (size_t i = 0; i < layout.rank; i++) {
        size_t at = (size_t)random_below(&rig.seed, i + 1);
        uint64_t limit = i + 1 == layout.rank ? elements : 2ULL << random_below(&rig.seed, 11);
        uint64_t count = 1 + random_below(&rig.seed, min_u64(limit, elements));
        const uint64_t strides[] = {span, span, span, span, 2 * span, span + 3, span / 2, 0};

        layout.shape[i] = layout.shape[at];
        layout.strides[i] = layout.strides[at];
        layout.shape[at] = count;
        layout.strides[at] = strides[random_below(&rig.seed, COUNT_OF(strides))];
        span += (count - 1) * layout.strides[at];
        elements /= count;
    }
    return layout;
}

UNIT_TEST(random_views_equal_their_definition)
{
    for (int trial = 0; trial < 400; trial++) {
        struct layout layout = random_layout(trial % 8 ? 3000 : 300000);
        struct source *storage = storage_for(&layout);

        storage->reads_blocks = random_below(&rig.seed, 2);
        assert_reads(view_of(&layout, storage), expected_of(&layout, storage), view_bytes(&layout));
        arena_free(&rig.arena);
    }
}

UNIT_TEST(a_row_major_view_is_a_slice)
{
    const struct layout layout = {4, 10, 3, {5, 1, 6}, {6, 999, 1}};
    struct place place;

    assert_int_equal(reader_locate(view_of(&layout, storage_for(&layout)), LOCATE_KNOWN, &place),
                     LOCATE_FOUND);
    assert_int_equal(place.offset, 40);
}

UNIT_TEST(an_empty_view_still_needs_its_source)
{
    const struct layout layout = {4, 1000, 2, {0, 3}, {1, 7}};

    assert_needs(view_of(&layout, source_of("12345678", 8)), "8+0");
}

UNIT_TEST(wide_gaps_are_not_needed)
{
    const struct layout layout = {2, 5, 2, {3, 10}, {100000, 2}};

    assert_needs(view_of(&layout, storage_for(&layout)), "10+38 200010+38 400010+38");
}

UNIT_TEST(a_huge_broadcast_costs_only_what_is_read)
{
    const struct layout layout = {1, 0, 2, {1ULL << 40, 3}, {0, 1}};
    char out[7] = "";

    assert_int_equal(reader_read(view_of(&layout, source_of("abc", 3)), rig.ctx, (3ULL << 39) + 1,
                                 6, out, &rig.error),
                     0);
    assert_string_equal(out, "bcabca");
}

static const struct layout transposed = {4, 0, 2, {1500, 1400}, {1, 1500}};

UNIT_TEST(threads_share_the_tiles_of_a_transposed_view)
{
    struct source *storage = storage_for(&transposed);

    assert_threads_read(view_of(&transposed, storage), expected_of(&transposed, storage));
    assert_in_range(storage->calls, 1, 4 * transposed.shape[1]);
}

UNIT_TEST(large_tiles_of_any_element_and_width_are_right)
{
    const struct layout layouts[] = {
        {1, 1, 2, {3001, 1003}, {1, 3001}},       {2, 0, 2, {301, 9001}, {1, 303}},
        {8, 0, 2, {40001, 11}, {1, 40001}},       {16, 2, 2, {401, 499}, {1, 401}},
        {4, 0, 3, {201, 7, 603}, {1, 201, 1407}},
    };

    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct source *storage = storage_for(&layouts[i]);

        storage->reads_blocks = true;
        assert_threads_read(view_of(&layouts[i], storage), expected_of(&layouts[i], storage));
        arena_free(&rig.arena);
    }
}

UNIT_TEST(a_small_read_makes_no_tile)
{
    struct source *storage = storage_for(&transposed);
    uint8_t out[64];

    assert_int_equal(
        reader_read(view_of(&transposed, storage), rig.ctx, 4096, sizeof out, out, &rig.error), 0);
    assert_int_equal(storage->bytes_read, sizeof out);
}

UNIT_TEST(views_that_are_read_in_step_do_not_evict_each_other)
{
    struct source *storage = storage_for(&transposed);
    const struct reader *views[20];
    uint8_t *out = zeroed(REQUEST_BYTES);
    size_t requests = view_bytes(&transposed) / REQUEST_BYTES;

    storage->reads_blocks = true;
    for (size_t i = 0; i < COUNT_OF(views); i++)
        views[i] = view_of(&transposed, storage);
    for (size_t request = 0; request < requests; request++)
        for (size_t i = 0; i < COUNT_OF(views); i++)
            assert_int_equal(reader_read(views[i], rig.ctx, request * REQUEST_BYTES, REQUEST_BYTES,
                                         out, &rig.error),
                             0);
    assert_in_range(storage->calls, 1, COUNT_OF(views) * transposed.shape[1] * requests / 8);
}

UNIT_TEST(in_any_order_a_view_is_read_as_it_is_stored)
{
    struct source *storage = storage_for(&transposed);
    const uint64_t shape[] = {2, 3}, strides[] = {2, 6};
    const struct reader *stepped =
        reader_strided(&rig.arena, stored("abcdefghijklmnop", 16), 1, 1, 2, shape, strides);

    assert_reads(reader_in_any_order(view_of(&transposed, storage)), storage->bytes,
                 view_bytes(&transposed));
    assert_reads(stepped, "bhndjp", 6);
    assert_reads(reader_in_any_order(stepped), "bdhjnp", 6);
}

UNIT_TEST(a_failed_read_leaves_no_tile)
{
    struct source *storage = storage_for(&transposed);
    const struct reader *view = view_of(&transposed, storage);
    uint8_t *out = zeroed(REQUEST_BYTES);

    storage->failing = true;
    for (int i = 0; i < 3; i++)
        assert_int_equal(reader_read(view, rig.ctx, 0, REQUEST_BYTES, out, &rig.error), -1);
    storage->failing = false;
    assert_reads(view, expected_of(&transposed, storage), view_bytes(&transposed));
}

static _Atomic uint64_t numbered_bytes;

/* Each element of 16 bytes holds its own index. */
static int read_numbered(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                         size_t length, uint8_t *out, struct error *error)
{
    (void)self, (void)ctx, (void)error;
    for (size_t at = 0; at < length; at += 16)
        memcpy(out + at, &(uint64_t){(offset + at) / 16}, 8);
    numbered_bytes += length;
    return 0;
}

UNIT_TEST(a_view_of_many_tiles_passes_over_dear_storage_once)
{
    static const struct reader_ops ops = {.read = read_numbered, .grain = 64 * 1024};
    /* The middle axis has the largest stride, and leaves a slab that is not whole. */
    const uint64_t shape[] = {1000, 6803, 3}, strides[] = {3, 3000, 1}, row = 6803 * 3;
    const struct reader storage = {&ops, (5 + 1000 * row) * 16};
    const struct reader *view = reader_strided(&rig.arena, &storage, 16, 5, 3, shape, strides);
    uint8_t *out = zeroed(row * 16);
    int folder = open(".", O_RDONLY);
    uint64_t wrong = 0;

    read_cache_allow_spool(rig.cache, folder, 1 << 30);
    for (uint64_t i = 0; i < shape[0]; i++) {
        assert_int_equal(reader_read(view, rig.ctx, i * row * 16, row * 16, out, &rig.error), 0);
        for (uint64_t j = 0; j < row; j++)
            wrong += load_le64(out + j * 16) != 5 + i * 3 + j / 3 * 3000 + j % 3;
    }
    close(folder);
    assert_int_equal(wrong, 0);
    assert_in_range(numbered_bytes, view->size, view->size * 5 / 4);
}

int strided_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(random_views_equal_their_definition),
        rig_test(a_row_major_view_is_a_slice),
        rig_test(an_empty_view_still_needs_its_source),
        rig_test(wide_gaps_are_not_needed),
        rig_test(a_huge_broadcast_costs_only_what_is_read),
        rig_test(threads_share_the_tiles_of_a_transposed_view),
        rig_test(large_tiles_of_any_element_and_width_are_right),
        rig_test(a_view_of_many_tiles_passes_over_dear_storage_once),
        rig_test(a_small_read_makes_no_tile),
        rig_test(views_that_are_read_in_step_do_not_evict_each_other),
        rig_test(in_any_order_a_view_is_read_as_it_is_stored),
        rig_test(a_failed_read_leaves_no_tile),
    };

    return cmocka_run_group_tests_name("strided", tests, NULL, NULL);
}
