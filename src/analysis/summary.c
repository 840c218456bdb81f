#include "analysis/summary.h"

#include <math.h>

#include "analysis/pairs.h"
#include "util/checked.h"

static void decode_magnitudes(struct piece piece, size_t count, double *values)
{
    double imaginary[SLICE_ELEMENTS];

    piece_decode(piece, count, values, imaginary);
    if (dtype_info(piece.type)->class != CLASS_COMPLEX)
        return;
    /* hypot alone would let an infinite part hide a NaN. */
    for (size_t i = 0; i < count; i++)
        values[i] = isnan(values[i]) || isnan(imaginary[i]) ? NAN : hypot(values[i], imaginary[i]);
}

void summary_add(struct summary *total, const struct summary *part)
{
    if (part->finite && (!total->finite || part->min < total->min))
        total->min = part->min;
    if (part->finite && (!total->finite || part->max > total->max))
        total->max = part->max;
    total->nans += part->nans;
    total->infinities += part->infinities;
    total->finite += part->finite;
    total->sum += part->sum;
    total->squares += part->squares;
}

static void merge_summary(void *result, const void *partial)
{
    summary_add(result, partial);
}

double summary_mean(const struct summary *summary)
{
    return (double)(summary->sum / (long double)summary->finite);
}

double summary_rms(const struct summary *summary)
{
    return (double)sqrtl(summary->squares / (long double)summary->finite);
}

static void add_value(struct summary *summary, long double value)
{
    summary_add(summary, &(struct summary){0, 0, 1, value, value, value, value * value});
}

struct running {
    double_pair low;
    double_pair high;
    double_pair sum;
    double_pair squares;
};

static inline struct running running_of(double_pair values)
{
    return (struct running){values, values, values, values * values};
}

static inline struct running join(struct running a, struct running b)
{
    return (struct running){pair_min(a.low, b.low), pair_max(a.high, b.high), a.sum + b.sum,
                            a.squares + b.squares};
}

/* As a tree, so that the additions do not wait for each other. */
static inline struct running running_of_eight(const double *values)
{
    return join(join(running_of(pair_load(values)), running_of(pair_load(values + 2))),
                join(running_of(pair_load(values + 4)), running_of(pair_load(values + 6))));
}

/* Of a multiple of 8 values. Adds nothing, and is false, unless their squares fit a double. */
static bool add_ordinary(struct summary *summary, const double *values, size_t count)
{
    struct running all = running_of_eight(values);
    for (size_t i = 8; i < count; i += 8)
        all = join(all, running_of_eight(values + i));
    double low = fmin(all.low[0], all.low[1]), high = fmax(all.high[0], all.high[1]);
    double squares = all.squares[0] + all.squares[1];
    if (!isfinite(squares) || (squares < 1e-280 && (low != 0 || high != 0)))
        return false;
    summary_add(summary,
                &(struct summary){0, 0, count, low, high, all.sum[0] + all.sum[1], squares});
    return true;
}

/* Only the squares are rounded. */
static void add_long_integers(struct summary *summary, struct piece piece, size_t count)
{
    uint64_t bias = piece.type == DTYPE_I64 ? (uint64_t)1 << 63 : 0;
    uint64_t low = UINT64_MAX, high = 0, upper_halves = 0, lower_halves = 0;
    double values[SLICE_ELEMENTS], squares = 0;

    piece_decode(piece, count, values, NULL);
    for (size_t i = 0; i < count; i++) {
        uint64_t biased = load_le64(piece.bytes + 8 * i) ^ bias;

        low = min_u64(low, biased);
        high = max_u64(high, biased);
        upper_halves += biased >> 32;
        lower_halves += (uint32_t)biased;
        squares += values[i] * values[i];
    }
    long double upper = (long double)upper_halves - (long double)count * (long double)(bias >> 32);
    summary_add(summary, &(struct summary){0, 0, count, (long double)low - (long double)bias,
                                           (long double)high - (long double)bias,
                                           upper * 0x1p32L + (long double)lower_halves, squares});
}

/* Counts and takes out the NaNs and infinities, and returns how many values are left. */
static size_t set_aside_nonfinite(struct summary *summary, double *values, size_t count)
{
    for (size_t i = 0; (i = skip_finite(values, values, i, count)) < count;) {
        *(isnan(values[i]) ? &summary->nans : &summary->infinities) += 1;
        values[i] = values[--count];
    }
    return count;
}

static void measure_summary(const void *context, const struct piece *pieces, size_t count,
                            void *partial)
{
    struct summary *summary = partial;
    struct piece piece = pieces[0];
    double values[SLICE_ELEMENTS];

    (void)context;
    if (piece.type == DTYPE_I64 || piece.type == DTYPE_U64) {
        add_long_integers(summary, piece, count);
        return;
    }
    decode_magnitudes(piece, count, values);
    if (count % 8 == 0 && add_ordinary(summary, values, count))
        return;
    count = set_aside_nonfinite(summary, values, count);
    size_t whole = count - count % 8;
    for (size_t i = whole > 0 && add_ordinary(summary, values, whole) ? whole : 0; i < count; i++)
        add_value(summary, values[i]);
}

const struct sweep summary_sweep = {sizeof(struct summary), true, measure_summary, merge_summary,
                                    NULL};

/* ---- Histograms ---- */

static void plan_bins(struct histogram *histogram, enum dtype type, const struct summary *summary)
{
    long double range = summary->max - summary->min;
    double width = (double)(range / BINS_MAX);

    histogram->start = (double)summary->min;
    histogram->exact = width == 0 || (is_integer(type) && range < BINS_MAX);
    histogram->bins = histogram->exact ? (size_t)range + 1 : BINS_MAX;
    histogram->width = histogram->exact ? 1 : width;
}

static void measure_histogram(const void *context, const struct piece *pieces, size_t count,
                              void *partial)
{
    const struct histogram *plan = context;
    struct histogram *histogram = partial;
    double values[SLICE_ELEMENTS];

    decode_magnitudes(pieces[0], count, values);
    for (size_t i = 0; i < count; i++) {
        /* Halved first, since the difference of two doubles may overflow. */
        double bin = (values[i] / 2 - plan->start / 2) / plan->width * 2;

        if (isfinite(values[i]))
            histogram->counts[(size_t)fmax(0, fmin(bin, (double)(plan->bins - 1)))]++;
    }
}

static void merge_histogram(void *result, const void *partial)
{
    for (size_t i = 0; i < BINS_MAX; i++)
        ((struct histogram *)result)->counts[i] += ((const struct histogram *)partial)->counts[i];
}

bool count_histogram(struct pass *pass, const struct summary *summary, struct meter *meter)
{
    struct histogram *histogram = pass->result;

    plan_bins(histogram, pass->subjects[0].tensor->type, summary);
    const struct sweep sweep = {sizeof *histogram, true, measure_histogram, merge_histogram,
                                histogram};
    return sweep_run(&sweep, pass, 1, meter);
}
