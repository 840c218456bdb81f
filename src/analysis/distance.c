#include "analysis/distance.h"

#include <float.h>
#include <math.h>

#include "analysis/pairs.h"
#include "dtype/decode.h"
#include "util/checked.h"

/* Exact values: each is real + rest + imaginary * i. */
struct slice {
    double real[SLICE_ELEMENTS];
    double rest[SLICE_ELEMENTS]; /* what a 64-bit integer loses as a double */
    double imaginary[SLICE_ELEMENTS];
};

static bool is_complex(enum dtype type)
{
    return dtype_info(type)->class == CLASS_COMPLEX;
}

static bool is_long_integer(enum dtype type)
{
    return type == DTYPE_I64 || type == DTYPE_U64;
}

static bool fits_double(enum dtype type)
{
    return !is_long_integer(type) && !is_complex(type);
}

static void decode_exactly(struct piece piece, size_t count, struct slice *slice)
{
    memset(slice->rest, 0, count * sizeof *slice->rest);
    memset(slice->imaginary, 0, count * sizeof *slice->imaginary);
    piece_decode(piece, count, slice->real, slice->imaginary);
    if (!is_long_integer(piece.type))
        return;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = load_le64(piece.bytes + 8 * i);
        double high =
            piece.type == DTYPE_I64 ? (double)(int32_t)(bits >> 32) : (double)(bits >> 32);

        /* Every step here is exact. */
        slice->rest[i] = high * 0x1p32 - slice->real[i] + (double)(uint32_t)bits;
    }
}

static bool same_number(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

static void add_finite(struct distance *distance, struct tolerance tolerance, double error,
                       double reference)
{
    distance->pairs++;
    distance->unequal += error != 0;
    distance->differing += error > tolerance.absolute + tolerance.relative * reference;
    distance->max_absolute = fmax(distance->max_absolute, error);
    distance->max_relative = fmax(distance->max_relative, reference != 0 ? error / reference : 0);
}

/* One component of a pair. */
static void add_squares(struct distance *distance, long double a, long double b, long double error)
{
    distance->error_squares += error * error;
    distance->a_squares += a * a;
    distance->b_squares += b * b;
    distance->products += a * b;
}

static void add_nonfinite(struct distance *distance, bool same)
{
    distance->unequal += !same;
    distance->differing += !same;
    distance->nonfinite += !same;
}

static bool fits_sum(double squares, double largest)
{
    return isfinite(squares) && (squares > 1e-280 || largest == 0);
}

/*
 * False unless the values are finite and their squares fit a double. gaps, if it is not NULL, has
 * each |a - b| more exactly than a and b would give it. An odd count is followed by zeros.
 */
static inline bool compare_ordinary(struct tolerance tolerance, const double *a, const double *b,
                                    const double *gaps, size_t count, struct distance *distance)
{
    double_pair errors = {0}, a_squares = {0}, b_squares = {0}, products = {0};
    double_pair absolute = {0}, relative = {0}, a_largest = {0}, b_largest = {0};
    mask_pair unequal = {0}, differing = {0};

    for (size_t i = 0; i < count; i += 2) {
        double_pair x = pair_load(a + i), y = pair_load(b + i);
        double_pair error = gaps ? pair_load(gaps + i) : pair_abs(x - y), reference = pair_abs(y);

        errors += error * error;
        a_squares += x * x;
        b_squares += y * y;
        products += x * y;
        unequal -= error != 0;
        differing -= error > tolerance.absolute + tolerance.relative * reference;
        absolute = pair_max(absolute, error);
        relative =
            pair_max(relative, (double_pair)((mask_pair)(error / reference) & (reference != 0)));
        a_largest = pair_max(a_largest, pair_abs(x));
        b_largest = pair_max(b_largest, reference);
    }
    *distance = (struct distance){
        .unequal = (uint64_t)(unequal[0] + unequal[1]),
        .differing = (uint64_t)(differing[0] + differing[1]),
        .max_absolute = fmax(absolute[0], absolute[1]),
        .max_relative = fmax(relative[0], relative[1]),
        .pairs = count,
        .error_squares = errors[0] + errors[1],
        .a_squares = a_squares[0] + a_squares[1],
        .b_squares = b_squares[0] + b_squares[1],
        .products = products[0] + products[1],
    };
    return fits_sum(errors[0] + errors[1], distance->max_absolute) &&
           fits_sum(a_squares[0] + a_squares[1], a_largest[0] + a_largest[1]) &&
           fits_sum(b_squares[0] + b_squares[1], b_largest[0] + b_largest[1]);
}

static struct distance compare_exactly(struct tolerance tolerance, const struct slice *a,
                                       const struct slice *b, size_t count)
{
    struct distance distance = {0};

    for (size_t i = 0; i < count; i++) {
        if (isfinite(a->real[i]) && isfinite(b->real[i]) && isfinite(a->imaginary[i]) &&
            isfinite(b->imaginary[i])) {
            double real = (a->real[i] - b->real[i]) + (a->rest[i] - b->rest[i]);

            /* An infinite magnitude times a tolerance of 0 would be NaN, which nothing exceeds. */
            add_finite(&distance, tolerance, hypot(real, a->imaginary[i] - b->imaginary[i]),
                       fmin(hypot(b->real[i], b->imaginary[i]), DBL_MAX));
            add_squares(&distance, a->real[i], b->real[i],
                        isinf(real) ? (long double)a->real[i] - b->real[i] : real);
            add_squares(&distance, a->imaginary[i], b->imaginary[i],
                        (long double)a->imaginary[i] - b->imaginary[i]);
        } else {
            add_nonfinite(&distance, same_number(a->real[i], b->real[i]) &&
                                         same_number(a->imaginary[i], b->imaginary[i]));
        }
    }
    return distance;
}

/* Takes the pairs with a NaN or an infinity out of the slices, and returns how many are left. */
static size_t set_aside_nonfinite(double *a, double *b, size_t count, struct distance *aside)
{
    for (size_t i = 0; (i = skip_finite(a, b, i, count)) < count;) {
        add_nonfinite(aside, same_number(a[i], b[i]));
        count--;
        a[i] = a[count];
        b[i] = b[count];
        a[count] = b[count] = 0;
    }
    return count;
}

/* Of two runs of one 64-bit integer type. Each gap is exact until it is rounded. */
static void find_gaps(struct piece first, struct piece second, size_t count, double *gaps)
{
    uint64_t bias = first.type == DTYPE_I64 ? (uint64_t)1 << 63 : 0;

    for (size_t i = 0; i < count; i++) {
        uint64_t a = load_le64(first.bytes + 8 * i) ^ bias,
                 b = load_le64(second.bytes + 8 * i) ^ bias;
        uint64_t gap = max_u64(a, b) - min_u64(a, b);

        gaps[i] = (double)(uint32_t)(gap >> 32) * 0x1p32 + (double)(uint32_t)gap;
    }
}

static struct distance compare_slices(struct tolerance tolerance, struct piece first,
                                      struct piece second, size_t count)
{
    bool integers = first.type == second.type && is_long_integer(first.type);
    struct distance distance, aside = {0};
    struct slice a, b;

    if (integers || (fits_double(first.type) && fits_double(second.type))) {
        piece_decode(first, count, a.real, a.imaginary);
        piece_decode(second, count, b.real, b.imaginary);
        if (count % 2 != 0)
            a.real[count] = b.real[count] = a.rest[count] = 0;
        if (integers)
            find_gaps(first, second, count, a.rest);
        if (compare_ordinary(tolerance, a.real, b.real, integers ? a.rest : NULL, count, &distance))
            return distance;
        size_t finite = set_aside_nonfinite(a.real, b.real, count, &aside);
        if (finite < count &&
            compare_ordinary(tolerance, a.real, b.real, NULL, finite, &distance)) {
            distance_add(&distance, &aside);
            return distance;
        }
    }
    decode_exactly(first, count, &a);
    decode_exactly(second, count, &b);
    return compare_exactly(tolerance, &a, &b, count);
}

void distance_add(struct distance *total, const struct distance *part)
{
    total->unequal += part->unequal;
    total->differing += part->differing;
    total->nonfinite += part->nonfinite;
    total->max_absolute = fmax(total->max_absolute, part->max_absolute);
    total->max_relative = fmax(total->max_relative, part->max_relative);
    total->opaque |= part->opaque;
    total->pairs += part->pairs;
    total->error_squares += part->error_squares;
    total->a_squares += part->a_squares;
    total->b_squares += part->b_squares;
    total->products += part->products;
}

double distance_rel_l2(const struct distance *distance)
{
    return distance->error_squares > 0
               ? (double)sqrtl(distance->error_squares / distance->b_squares)
               : 0;
}

double distance_rmse(const struct distance *distance)
{
    return distance->pairs > 0
               ? (double)sqrtl(distance->error_squares / (long double)distance->pairs)
               : 0;
}

double distance_cosine(const struct distance *distance)
{
    long double lengths = sqrtl(distance->a_squares) * sqrtl(distance->b_squares);

    return lengths > 0 ? fmax(-1, fmin(1, (double)(distance->products / lengths))) : NAN;
}

static void merge_distance(void *result, const void *partial)
{
    distance_add(result, partial);
}

static void measure_distance(const void *context, const struct piece *pieces, size_t count,
                             void *partial)
{
    struct distance *distance = partial;

    if (!has_values(pieces[0].type) || !has_values(pieces[1].type)) {
        distance->opaque |=
            pieces[0].type != pieces[1].type ||
            memcmp(pieces[0].bytes, pieces[1].bytes, (size_t)bytes_of(pieces[0].type, count)) != 0;
        return;
    }
    struct distance part =
        compare_slices(*(const struct tolerance *)context, pieces[0], pieces[1], count);
    distance_add(distance, &part);
}

struct sweep distance_sweep(const struct tolerance *tolerance)
{
    return (struct sweep){sizeof(struct distance), false, measure_distance, merge_distance,
                          tolerance};
}

/* ---- rel_l2 alone ---- */

typedef float float_quad __attribute__((vector_size(16)));

static bool fits_float(enum dtype type)
{
    const struct dtype_info *info = dtype_info(type);

    return dtype_decodable(type) && type != DTYPE_F64 &&
           (info->class == CLASS_FLOAT || info->class == CLASS_BLOCK);
}

static float quad_sum(float_quad quad)
{
    return quad[0] + quad[1] + quad[2] + quad[3];
}

/* Of one whole slice, in float32. False unless its sums are well within that type's range. */
static bool add_squares_quickly(struct distance *distance, struct piece first, struct piece second)
{
    float_quad a[SLICE_ELEMENTS / 4], b[SLICE_ELEMENTS / 4], errors[2] = {0}, squares[2] = {0};

    decode_floats(first.type, first.bytes, SLICE_ELEMENTS / dtype_info(first.type)->block_elements,
                  (float *)a);
    decode_floats(second.type, second.bytes,
                  SLICE_ELEMENTS / dtype_info(second.type)->block_elements, (float *)b);
    for (size_t i = 0; i < COUNT_OF(a); i += 2) {
        errors[0] += (a[i] - b[i]) * (a[i] - b[i]);
        errors[1] += (a[i + 1] - b[i + 1]) * (a[i + 1] - b[i + 1]);
        squares[0] += b[i] * b[i];
        squares[1] += b[i + 1] * b[i + 1];
    }
    float error = quad_sum(errors[0] + errors[1]), square = quad_sum(squares[0] + squares[1]);
    if (!isfinite(error + square) || square < 1e-15F || (error != 0 && error < 1e-30F))
        return false;
    distance->pairs += SLICE_ELEMENTS;
    distance->error_squares += error;
    distance->b_squares += square;
    return true;
}

static void measure_rel_l2(const void *context, const struct piece *pieces, size_t count,
                           void *partial)
{
    if (count < SLICE_ELEMENTS || !fits_float(pieces[0].type) || !fits_float(pieces[1].type) ||
        !add_squares_quickly(partial, pieces[0], pieces[1]))
        measure_distance(context, pieces, count, partial);
}

const struct sweep rel_l2_sweep = {sizeof(struct distance), false, measure_rel_l2, merge_distance,
                                   &(const struct tolerance){0}};
