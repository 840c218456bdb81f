/* The readers that compute values: any range, across batches, is what a plain loop gives. */
#include "derive_tests.h"

#include <math.h>

#include "derive/values/values.h"

/* More than two batches, of rows that end within a word of codes. */
static const size_t rows = 210, columns = 701, count = (size_t)210 * 701;

static const struct reader *floats(const float *values, size_t how_many)
{
    return stored(values, how_many * sizeof *values);
}

static unsigned code_at(const uint8_t *bytes, size_t bit, unsigned bits)
{
    unsigned code = 0;

    for (unsigned i = 0; i < bits; i++, bit++)
        code |= (bytes[bit / 8] >> bit % 8 & 1U) << i;
    return code;
}

UNIT_TEST(codes_are_found_along_padded_rows_and_down_columns)
{
    static const uint8_t places[] = {0, 4, 1, 5, 2, 6, 3, 7};
    const size_t line = 268, lines = (rows + 7) / 8;
    const uint8_t *bytes = random_bytes(lines * columns * 4);
    struct packed packed = {.bits = 3, .rows = rows, .columns = columns, .lowest = -4};
    float *wanted = zeroed(count * sizeof *wanted);

    for (size_t i = 0; i < count; i++)
        wanted[i] = (float)code_at(bytes + i / columns * line, i % columns * 3, 3) - 4;
    assert_reads(reader_codes_along_rows(&rig.arena, stored(bytes, rows * line), packed), wanted,
                 count * sizeof *wanted);

    const float *meanings = random_floats(16);
    packed = (struct packed){4, rows, columns, floats(meanings, 16), .places = places};
    for (size_t i = 0; i < count; i++)
        wanted[i] = meanings[code_at(bytes + (i / columns / 8 * columns + i % columns) * 4,
                                     (size_t)4 * places[i / columns % 8], 4)];
    assert_reads(reader_codes_down_columns(&rig.arena, stored(bytes, lines * columns * 4), packed),
                 wanted, count * sizeof *wanted);
}

UNIT_TEST(each_value_takes_the_operand_of_its_block)
{
    const struct grid grids[] = {
        {rows, columns, 1, 32, false, NULL},     {rows, columns, 128, 128, false, NULL},
        {rows / 3, columns, 32, 1, false, NULL}, {rows / 3, columns, 1, columns, true, NULL},
        {1, count, 1, 64, false, NULL},
    };
    const float *values = random_floats(count), *operands = random_floats(count);
    float *wanted = zeroed(count * sizeof *wanted);

    for (const struct grid *grid = grids; grid < grids + COUNT_OF(grids); grid++) {
        uint64_t down = divide_up(grid->rows, grid->block_rows),
                 across = divide_up(grid->columns, grid->block_columns), at = 0;

        for (size_t i = 0; i < count; i++) {
            uint64_t row = i / grid->columns, matrix = grid->shared ? 0 : row / grid->rows;

            at = (matrix * down + row % grid->rows / grid->block_rows) * across +
                 i % grid->columns / grid->block_columns;
            wanted[i] = values[i] * operands[at];
        }
        assert_reads(reader_combined(&rig.arena, floats(values, count), OPERATION_MULTIPLY,
                                     floats(operands, (size_t)at + 1), *grid),
                     wanted, count * sizeof *wanted);
    }
}

UNIT_TEST(scattered_groups_are_followed_and_checked)
{
    const size_t groups = 6;
    const float *values = random_floats(count), *operands = random_floats(rows * groups);
    uint32_t *indices = zeroed(columns * sizeof *indices);
    float *wanted = zeroed(count * sizeof *wanted);

    for (size_t i = 0; i < columns; i++)
        indices[i] = (uint32_t)random_below(&rig.seed, groups);
    for (size_t i = 0; i < count; i++)
        wanted[i] = values[i] - operands[i / columns * groups + indices[i % columns]];
    struct grid grid = {rows,
                        columns,
                        1,
                        128,
                        false,
                        present(grouping_new(&rig.arena, stored(indices, columns * sizeof *indices),
                                             groups, 128, false, "g_idx"))};
    const struct reader *reader =
        present(reader_combined(&rig.arena, floats(values, count), OPERATION_SUBTRACT,
                                floats(operands, rows * groups), grid));
    assert_reads(reader, wanted, count * sizeof *wanted);

    indices[0] = (uint32_t)groups;
    grid.grouping = present(grouping_new(&rig.arena, stored(indices, columns * sizeof *indices),
                                         groups, 128, false, "g_idx"));
    reader = present(reader_combined(&rig.arena, floats(values, count), OPERATION_SUBTRACT,
                                     floats(operands, rows * groups), grid));
    assert_int_equal(reader_prepare(reader, rig.ctx, &rig.error), -1);
    assert_string_equal(rig.error.text, "g_idx names the group 6, but there are 6");
}

/* With whole numbers, the order of a sum does not matter. */
static float *whole_numbers(size_t how_many)
{
    float *values = random_floats(how_many);

    for (size_t i = 0; i < how_many; i++)
        values[i] = floorf(4 * values[i]);
    return values;
}

UNIT_TEST(a_product_of_high_rank_is_added_and_its_factors_are_read_once)
{
    const size_t rank = 70;
    const float *left = whole_numbers(rows * rank), *right = whole_numbers(rank * columns);
    struct source *source = source_of(right, rank * columns * sizeof *right);
    float *wanted = whole_numbers(count);
    const struct reader *sum = reader_low_rank_added(
        &rig.arena, floats(wanted, count), floats(left, rows * rank), all_of(source), rank, 0.5F);

    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < rank; k++)
            wanted[i] += left[i / columns * rank + k] * right[k * columns + i % columns] / 2;
    assert_reads(sum, wanted, count * sizeof *wanted);
    assert_int_equal(source->bytes_read, source->size);
    assert_threads_read(sum, wanted);
}

/* Rows so wide that they are computed in bands, from a factor of several pages. */
UNIT_TEST(a_product_with_wide_rows_is_added)
{
    const size_t height = 19, rank = 130, width = 8301;
    const float *left = whole_numbers(height * rank), *right = whole_numbers(rank * width);
    struct source *source = source_of(right, rank * width * sizeof *right);
    float *wanted = whole_numbers(height * width);
    const struct reader *sum =
        reader_low_rank_added(&rig.arena, floats(wanted, height * width),
                              floats(left, height * rank), all_of(source), rank, 1);

    for (size_t i = 0; i < height * width; i++)
        for (size_t k = 0; k < rank; k++)
            wanted[i] += left[i / width * rank + k] * right[k * width + i % width];
    assert_threads_read(sum, wanted);
    assert_reads(sum, wanted, height * width * sizeof *wanted);
    assert_int_equal(source->bytes_read, source->size);
}

UNIT_TEST(rows_and_columns_get_their_lengths)
{
    const float *values = whole_numbers(count), *targets = random_floats(columns);
    float *wanted = zeroed(count * sizeof *wanted);

    for (int by_column = 0; by_column <= 1; by_column++) {
        double *squares = zeroed(columns * sizeof *squares);

        for (size_t i = 0; i < count; i++)
            squares[by_column ? i % columns : i / columns] += values[i] * values[i];
        for (size_t i = 0; i < count; i++) {
            size_t line = by_column ? i % columns : i / columns;

            wanted[i] = values[i] * (targets[line] / (float)sqrt(squares[line]));
        }
        assert_reads(reader_normalised(&rig.arena, floats(values, count),
                                       floats(targets, by_column ? columns : rows), by_column),
                     wanted, count * sizeof *wanted);
    }
}

UNIT_TEST(a_mean_is_summed_in_double_in_order)
{
    struct term terms[3];
    double *sums = zeroed(count * sizeof *sums);
    float *values = NULL;

    for (size_t member = 0; member < COUNT_OF(terms); member++) {
        values = random_floats(count);
        terms[member] = (struct term){floats(values, count), DTYPE_F32, (double)member + 1};
        for (size_t i = 0; i < count; i++)
            sums[i] += terms[member].weight * values[i];
    }
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(sums[i] / 6);
    assert_reads(reader_average(&rig.arena, terms, COUNT_OF(terms), NULL, DTYPE_F32), values,
                 count * sizeof *values);
}

UNIT_TEST(a_mean_is_rounded_once)
{
    /* (4 + 2^-6 + 2^-30 + 0) / 4 is just above a tie, which a float32 on the way would make one. */
    const uint16_t values[] = {0x4080, 0x3c80, 0x3080, 0};
    struct term terms[COUNT_OF(values)];

    for (size_t i = 0; i < COUNT_OF(values); i++)
        terms[i] = (struct term){stored(&values[i], 2), DTYPE_BF16, 1};
    assert_reads(reader_average(&rig.arena, terms, COUNT_OF(terms), NULL, DTYPE_BF16), "\x81\x3f",
                 2);
}

UNIT_TEST(a_mean_keeps_the_first_nan_however_it_is_read)
{
    uint32_t first[1001], second[COUNT_OF(first)];

    for (size_t i = 0; i < COUNT_OF(first); i++) {
        first[i] = 0x7fc00001;
        second[i] = 0xffc00002;
    }
    const struct term terms[] = {{stored(first, sizeof first), DTYPE_F32, 1},
                                 {stored(second, sizeof second), DTYPE_F32, 1}};
    assert_reads(reader_average(&rig.arena, terms, 2, NULL, DTYPE_F32), first, sizeof first);
}

UNIT_TEST(a_failed_member_fails_the_mean)
{
    struct source *second = source_of("1234", 4);
    const struct term terms[] = {{stored("1234", 4), DTYPE_F32, 1}, {all_of(second), DTYPE_F32, 1}};
    const struct reader *mean = present(reader_average(&rig.arena, terms, 2, NULL, DTYPE_F32));
    float out;

    assert_needs(mean, "0+4 0+4");
    second->failing = true;
    assert_int_equal(reader_read(mean, rig.ctx, 0, sizeof out, &out, &rig.error), -1);
}

int values_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(codes_are_found_along_padded_rows_and_down_columns),
        rig_test(each_value_takes_the_operand_of_its_block),
        rig_test(scattered_groups_are_followed_and_checked),
        rig_test(a_product_of_high_rank_is_added_and_its_factors_are_read_once),
        rig_test(a_product_with_wide_rows_is_added),
        rig_test(rows_and_columns_get_their_lengths),
        rig_test(a_mean_is_summed_in_double_in_order),
        rig_test(a_mean_is_rounded_once),
        rig_test(a_mean_keeps_the_first_nan_however_it_is_read),
        rig_test(a_failed_member_fails_the_mean),
    };

    return cmocka_run_group_tests_name("values", tests, NULL, NULL);
}
