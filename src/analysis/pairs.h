/* Pairs of doubles: the vectors that every 64-bit processor has. */
#ifndef ANALYSIS_PAIRS_H
#define ANALYSIS_PAIRS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef double double_pair __attribute__((vector_size(16)));
/* What a comparison gives: -1 where it holds. */
typedef int64_t mask_pair __attribute__((vector_size(16)));

static inline double_pair pair_load(const double *values)
{
    double_pair pair;

    memcpy(&pair, values, sizeof pair);
    return pair;
}

static inline double_pair pair_abs(double_pair pair)
{
    return (double_pair)((mask_pair)pair & INT64_MAX);
}

/* Compilers do not find SSE2's one instruction for this. */
static inline double_pair pair_max(double_pair a, double_pair b)
{
#ifdef __SSE2__
    return _mm_max_pd(a, b);
#else
    mask_pair first = a > b;

    return (double_pair)((first & (mask_pair)a) | (~first & (mask_pair)b));
#endif
}

static inline double_pair pair_min(double_pair a, double_pair b)
{
#ifdef __SSE2__
    return _mm_min_pd(a, b);
#else
    return -pair_max(-a, -b);
#endif
}

/* The first index from "at" on at which a or b has a NaN or an infinity, or else count. */
static inline size_t skip_finite(const double *a, const double *b, size_t at, size_t count)
{
    for (; at + 8 <= count; at += 8) {
        double_pair sum = {0};

        /* A sum that overflows only sends it on to the test below. */
        for (size_t i = at; i < at + 8; i += 4)
            sum += (pair_load(a + i) + pair_load(b + i)) +
                   (pair_load(a + i + 2) + pair_load(b + i + 2));
        if (!isfinite(sum[0] + sum[1]))
            break;
    }
    while (at < count && isfinite(a[at]) && isfinite(b[at]))
        at++;
    return at;
}

#endif
