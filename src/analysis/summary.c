#include "analysis/summary.h"

#include <math.h>
#include <stdlib.h>

#include "util/checked.h"
#include "util/text.h"

enum {
    LANES = 8, /* sums that do not wait for each other, and so are vectorised */
    BINS_MAX = 20,
    BAR_WIDTH = 40,
};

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

static void merge_summary(void *result, const void *partial)
{
    struct summary *total = result;
    const struct summary *part = partial;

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

static void add_value(struct summary *summary, long double value)
{
    merge_summary(summary, &(struct summary){0, 0, 1, value, value, value, value * value});
}

/* Adds nothing, and is false, unless the values are finite and their squares fit a double. */
static bool add_ordinary(struct summary *summary, const double *restrict values, size_t count)
{
    double low[LANES], high[LANES], sum[LANES] = {0}, squares[LANES] = {0};

    if (count % LANES != 0)
        return false;
    memcpy(low, values, sizeof low);
    memcpy(high, values, sizeof high);
    for (size_t i = 0; i < count; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            double value = values[i + lane];

            low[lane] = low[lane] < value ? low[lane] : value;
            high[lane] = high[lane] > value ? high[lane] : value;
            sum[lane] += value;
            squares[lane] += value * value;
        }
    }
    for (size_t lane = 1; lane < LANES; lane++) {
        low[0] = low[0] < low[lane] ? low[0] : low[lane];
        high[0] = high[0] > high[lane] ? high[0] : high[lane];
        sum[0] += sum[lane];
        squares[0] += squares[lane];
    }
    if (!isfinite(squares[0]) || (squares[0] < 1e-280 && (low[0] != 0 || high[0] != 0)))
        return false;
    merge_summary(summary, &(struct summary){0, 0, count, low[0], high[0], sum[0], squares[0]});
    return true;
}

static void add_slice(struct summary *summary, struct piece piece, size_t count)
{
    double values[SLICE_ELEMENTS];

    if (piece.type == DTYPE_I64 || piece.type == DTYPE_U64) {
        for (size_t i = 0; i < count; i++) {
            uint64_t bits = load_le64(piece.bytes + 8 * i);

            add_value(summary,
                      piece.type == DTYPE_I64 ? (long double)(int64_t)bits : (long double)bits);
        }
        return;
    }
    decode_magnitudes(piece, count, values);
    if (add_ordinary(summary, values, count))
        return;
    for (size_t i = 0; i < count; i++) {
        if (isnan(values[i]))
            summary->nans++;
        else if (isinf(values[i]))
            summary->infinities++;
        else
            add_value(summary, values[i]);
    }
}

static void measure_summary(const void *context, const struct piece *pieces, size_t count,
                            void *partial)
{
    (void)context;
    for (size_t first = 0; first < count; first += SLICE_ELEMENTS)
        add_slice(partial, piece_from(pieces[0], first),
                  (size_t)min_u64(SLICE_ELEMENTS, count - first));
}

const struct sweep summary_sweep = {"reading", sizeof(struct summary), measure_summary,
                                    merge_summary, NULL};

/* ---- Histograms ---- */

struct binning {
    size_t bins;
    double start;
    double width;
    bool exact; /* each bin holds one value */
};

struct histogram {
    uint64_t counts[BINS_MAX];
};

static struct binning plan_bins(enum dtype type, const struct summary *summary)
{
    enum dtype_class class = dtype_info(type)->class;
    long double range = summary->max - summary->min;
    bool whole = class == CLASS_SIGNED || class == CLASS_UNSIGNED || class == CLASS_BOOL;
    double width = (double)(range / BINS_MAX);

    if (width == 0 || (whole && range < BINS_MAX))
        return (struct binning){(size_t)range + 1, (double)summary->min, 1, true};
    return (struct binning){BINS_MAX, (double)summary->min, width, false};
}

static void measure_histogram(const void *context, const struct piece *pieces, size_t count,
                              void *partial)
{
    const struct binning *binning = context;
    struct histogram *histogram = partial;
    double values[SLICE_ELEMENTS];

    for (size_t first = 0; first < count; first += SLICE_ELEMENTS) {
        size_t step = (size_t)min_u64(SLICE_ELEMENTS, count - first);

        decode_magnitudes(piece_from(pieces[0], first), step, values);
        for (size_t i = 0; i < step; i++) {
            /* Halved first, since the difference of two doubles may overflow. */
            double bin = (values[i] / 2 - binning->start / 2) / binning->width * 2;

            if (isfinite(values[i]))
                histogram->counts[(size_t)fmax(0, fmin(bin, (double)(binning->bins - 1)))]++;
        }
    }
}

static void merge_histogram(void *result, const void *partial)
{
    for (size_t i = 0; i < BINS_MAX; i++)
        ((struct histogram *)result)->counts[i] += ((const struct histogram *)partial)->counts[i];
}

static void put_bars(struct buf *out, const struct binning *binning, const uint64_t *counts)
{
    uint64_t most = 1;

    for (size_t i = 0; i < binning->bins; i++)
        most = max_u64(most, counts[i]);
    for (size_t i = 0; i < binning->bins; i++) {
        long double start = binning->start + (long double)i * binning->width;
        size_t bar = (size_t)divide_up(counts[i] * BAR_WIDTH, most);

        if (binning->exact)
            buf_printf(out, "%11.6Lg |", start);
        else
            buf_printf(out, "%11.4Lg .. %11.4Lg |", start, start + binning->width);
        buf_fill(out, '#', bar);
        buf_fill(out, ' ', BAR_WIDTH - bar);
        buf_printf(out, " %s\n", grouped(counts[i]).text);
    }
}

void put_histogram(struct buf *out, const struct subject *subject, const struct summary *summary,
                   int *status)
{
    const struct binning binning = plan_bins(subject->tensor->type, summary);
    const struct sweep sweep = {"counting", sizeof(struct histogram), measure_histogram,
                                merge_histogram, &binning};
    struct histogram histogram = {0};
    struct pass pass = {.subjects = {*subject}, .result = &histogram};

    out->failed |= !sweep_run(&sweep, &pass, 1, status);
    if (!pass.failure)
        put_bars(out, &binning, histogram.counts);
    free(pass.failure);
}
