#include "analysis/distance.h"

#include <float.h>
#include <math.h>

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

static inline void add_finite(struct distance *distance, struct tolerance tolerance, double error,
                              double reference)
{
    double relative = reference != 0 ? error / reference : 0;

    distance->unequal += error != 0;
    distance->differing += error > tolerance.absolute + tolerance.relative * reference;
    distance->max_absolute = distance->max_absolute > error ? distance->max_absolute : error;
    distance->max_relative = distance->max_relative > relative ? distance->max_relative : relative;
}

static inline void add_nonfinite(struct distance *distance, bool same)
{
    distance->unequal += !same;
    distance->differing += !same;
    distance->nonfinite += !same;
}

static struct distance compare_doubles(struct tolerance tolerance, const double *a, const double *b,
                                       size_t count)
{
    struct distance distance = {0};

    for (size_t i = 0; i < count; i++) {
        if (isfinite(a[i]) && isfinite(b[i]))
            add_finite(&distance, tolerance, fabs(a[i] - b[i]), fabs(b[i]));
        else
            add_nonfinite(&distance, same_number(a[i], b[i]));
    }
    return distance;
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

    if (fits_double(first.type) && fits_double(second.type)) {
        piece_decode(first, count, a.real, a.imaginary);
        piece_decode(second, count, b.real, b.imaginary);
        return compare_doubles(tolerance, a.real, b.real, count);
    }
    decode_exactly(first, count, &a);
    decode_exactly(second, count, &b);
    return compare_exactly(tolerance, &a, &b, count);
}

static void merge_distance(void *result, const void *partial)
{
    struct distance *total = result;
    const struct distance *part = partial;

    total->unequal += part->unequal;
    total->differing += part->differing;
    total->nonfinite += part->nonfinite;
    total->max_absolute = fmax(total->max_absolute, part->max_absolute);
    total->max_relative = fmax(total->max_relative, part->max_relative);
    total->opaque |= part->opaque;
}

static bool has_values(enum dtype type)
{
    return dtype_decodable(type) || is_complex(type);
}

static void measure_distance(const void *context, const struct piece *pieces, size_t count,
                             void *partial)
{
    uint64_t bytes;

    if (pieces[0].type == pieces[1].type && dtype_bytes(pieces[0].type, count, &bytes) &&
        memcmp(pieces[0].bytes, pieces[1].bytes, (size_t)bytes) == 0)
        return;
    if (!has_values(pieces[0].type) || !has_values(pieces[1].type)) {
        merge_distance(partial, &(struct distance){.opaque = true});
        return;
    }
    for (size_t first = 0; first < count; first += SLICE_ELEMENTS) {
        struct distance part = compare_slices(
            *(const struct tolerance *)context, piece_from(pieces[0], first),
            piece_from(pieces[1], first), (size_t)min_u64(SLICE_ELEMENTS, count - first));

        merge_distance(partial, &part);
    }
}

struct sweep distance_sweep(const struct tolerance *tolerance)
{
    return (struct sweep){"comparing", sizeof(struct distance), measure_distance, merge_distance,
                          tolerance};
}
