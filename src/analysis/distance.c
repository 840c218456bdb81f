#include "analysis/distance.h"

#include <float.h>
#include <math.h>

#include "analysis/pairs.h"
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

static bool fits_double(enum dtype type)
{
    return type != DTYPE_I64 && type != DTYPE_U64 && !is_complex(type);
}

static void decode_exactly(struct piece piece, size_t count, struct slice *slice)
{
    memset(slice->rest, 0, count * sizeof *slice->rest);
    memset(slice->imaginary, 0, count * sizeof *slice->imaginary);
    piece_decode(piece, count, slice->real, slice->imaginary);
    if (piece.type != DTYPE_I64 && piece.type != DTYPE_U64)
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

/* False unless the values are finite and their squares fit a double. */
static bool compare_ordinary(struct tolerance tolerance, const double *a, const double *b,
                             size_t count, struct distance *distance)
{
    double_pair errors = {0}, a_squares = {0}, b_squares = {0}, products = {0};
    double_pair absolute = {0}, relative = {0}, a_largest = {0}, b_largest = {0};
    mask_pair unequal = {0}, differing = {0};

    if (count % 2 != 0)
        return false;
    for (size_t i = 0; i < count; i += 2) {
        double_pair x = pair_load(a + i), y = pair_load(b + i);
        double_pair error = pair_abs(x - y), reference = pair_abs(y);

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

static struct distance compare_slices(struct tolerance tolerance, struct piece first,
                                      struct piece second, size_t count)
{
    struct slice a, b;
    struct distance distance;

    if (fits_double(first.type) && fits_double(second.type)) {
        piece_decode(first, count, a.real, a.imaginary);
        piece_decode(second, count, b.real, b.imaginary);
        if (compare_ordinary(tolerance, a.real, b.real, count, &distance))
            return distance;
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
    for (size_t first = 0; first < count; first += SLICE_ELEMENTS) {
        struct distance part = compare_slices(
            *(const struct tolerance *)context, piece_from(pieces[0], first),
            piece_from(pieces[1], first), (size_t)min_u64(SLICE_ELEMENTS, count - first));

        distance_add(distance, &part);
    }
}

struct sweep distance_sweep(const struct tolerance *tolerance)
{
    return (struct sweep){sizeof(struct distance), false, measure_distance, merge_distance,
                          tolerance};
}
