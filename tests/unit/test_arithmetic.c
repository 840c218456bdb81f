/* This processor's kernels against the portable ones, at each length round their strides. */
#include "derive_tests.h"

#include "dtype/arithmetic.h"
#include "dtype/floats.h"

enum {
    LENGTHS = 100
};

static float fast[8 * LENGTHS], slow[8 * LENGTHS];

/* What lies beyond a result is compared too. */
static void start_both(void)
{
    memcpy(fast, random_floats(COUNT_OF(fast)), sizeof fast);
    memcpy(slow, fast, sizeof slow);
}

UNIT_TEST(codes_unpack_alike)
{
    for (unsigned kind = 1; kind <= 9; kind++) {
        const struct codes codes = {kind == 9 ? 4 : kind, kind == 9, random_floats(256)};

        start_both();
        for (size_t count = 1; count < LENGTHS; count++) {
            size_t first = count % 11, size = (size_t)divide_up((first + count) * codes.bits, 8);
            uint8_t *in = present(malloc(size)); /* so that a sanitizer sees a load past its end */

            memcpy(in, random_bytes(size), size);
            arithmetic()->unpack(&codes, in, first, count, fast);
            portable_arithmetic.unpack(&codes, in, first, count, slow);
            free(in);
            assert_memory_equal(fast, slow, sizeof fast);
        }
    }
}

UNIT_TEST(codes_are_picked_and_looked_up_alike)
{
    const uint8_t *words = random_bytes(sizeof(uint32_t) * LENGTHS);
    const float *table = random_floats(256);
    uint32_t indices[LENGTHS];

    start_both();
    for (unsigned count = 0; count < LENGTHS; count++) {
        const struct codes codes = {2U << count % 3, false, table};

        arithmetic()->pick(&codes, words, count * codes.bits % 32, count, fast);
        portable_arithmetic.pick(&codes, words, count * codes.bits % 32, count, slow);
        indices[count] = words[count];
        arithmetic()->look_up(table, indices, count, fast + LENGTHS);
        portable_arithmetic.look_up(table, indices, count, slow + LENGTHS);
        assert_memory_equal(fast, slow, sizeof fast);
    }
}

UNIT_TEST(operands_combine_alike)
{
    static const size_t runs[] = {1, 3, 8, 20, 32, 1000};
    const float *operands = random_floats(LENGTHS);

    for (enum operation operation = OPERATION_ADD; operation <= OPERATION_DIVIDE; operation++) {
        for (size_t count = 0; count < LENGTHS * COUNT_OF(runs); count++) {
            start_both();
            arithmetic()->combine(operation, fast, count % LENGTHS, operands,
                                  runs[count / LENGTHS]);
            portable_arithmetic.combine(operation, slow, count % LENGTHS, operands,
                                        runs[count / LENGTHS]);
            assert_memory_equal(fast, slow, sizeof fast);
        }
    }
}

UNIT_TEST(products_add_alike)
{
    for (size_t columns = 1; columns < LENGTHS; columns++) {
        size_t rows = 1 + columns % 7, rank = 1 + columns % 19, panel = rank * PANEL_COLUMNS;
        struct product product = {.left = random_floats(rows * rank),
                                  .right = random_floats(2 * panel),
                                  .rows = rows,
                                  .rank = rank,
                                  .columns = columns,
                                  .panel_values = panel,
                                  .stride = columns + 3,
                                  .scale = 0.3F};

        start_both();
        arithmetic()->add_product(&product, fast);
        portable_arithmetic.add_product(&product, slow);
        assert_memory_equal(fast, slow, sizeof fast);
    }
}

/* Each pair of these meets in some lane, as a sum and as what is added to it. */
UNIT_TEST(sums_accumulate_alike)
{
    static const uint32_t bits[] = {0,          0x80000000, 1,          0x3eaaaaab, 0xc2f6e979,
                                    0x7f800000, 0xff800000, 0x7fc00001, 0xffc00002};
    static const struct sum_step steps[] = {{1, 1}, {1, 0.3}, {-1, 1}, {0.9, 0.1}, {0, 1}};
    double got[LENGTHS], wanted[LENGTHS];
    float values[LENGTHS];

    for (size_t turn = 0; turn < LENGTHS * COUNT_OF(steps); turn++) {
        for (size_t i = 0; i < LENGTHS; i++) {
            values[i] = float_from_bits(bits[i % COUNT_OF(bits)]);
            got[i] = wanted[i] = float_from_bits(bits[i / COUNT_OF(bits) % COUNT_OF(bits)]);
        }
        arithmetic()->accumulate(steps[turn / LENGTHS], values, turn % LENGTHS, got);
        portable_arithmetic.accumulate(steps[turn / LENGTHS], values, turn % LENGTHS, wanted);
        assert_memory_equal(got, wanted, sizeof got);
    }
}

/* Every upper half, with lower halves at and beside the ties of both types. */
UNIT_TEST(floats_narrow_as_doubles_are_rounded)
{
    enum {
        COUNT = 65536 + 5
    };
    static const uint32_t lows[] = {0,      1,      0x0fff, 0x1000, 0x1001,
                                    0x3000, 0x7fff, 0x8000, 0x8001, 0xffff};
    float *values = zeroed(COUNT * sizeof *values);
    double *wide = zeroed(COUNT * sizeof *wide);
    const size_t size = COUNT * sizeof(uint16_t);
    uint8_t *got = zeroed(size), *wanted = zeroed(size);

    for (size_t turn = 0; turn < 2 * COUNT_OF(lows); turn++) {
        enum dtype type = turn % 2 ? DTYPE_F16 : DTYPE_BF16;

        for (uint32_t i = 0; i < COUNT; i++)
            wide[i] = values[i] = float_from_bits(i << 16 | lows[turn / 2]);
        round_doubles(type, wide, COUNT, wanted);
        arithmetic()->narrow(type, values, COUNT, got);
        assert_memory_equal(got, wanted, size);
        portable_arithmetic.narrow(type, values, COUNT, got);
        assert_memory_equal(got, wanted, size);
    }
}

int arithmetic_tests(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(codes_unpack_alike),     rig_test(codes_are_picked_and_looked_up_alike),
        rig_test(operands_combine_alike), rig_test(products_add_alike),
        rig_test(sums_accumulate_alike),  rig_test(floats_narrow_as_doubles_are_rounded),
    };

    return cmocka_run_group_tests_name("arithmetic", tests, NULL, NULL);
}
