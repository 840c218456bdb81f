/* The arithmetic of stats. A complex number counts as its magnitude. */
#ifndef ANALYSIS_SUMMARY_H
#define ANALYSIS_SUMMARY_H

#include "analysis/sweep.h"

/* Long doubles, which hold every 64-bit integer and the square of every double. */
struct summary {
    uint64_t nans;
    uint64_t infinities;
    uint64_t finite; /* the rest is of the finite values alone */
    long double min;
    long double max;
    long double sum;
    long double squares;
};

/* Its results are summaries. */
extern const struct sweep summary_sweep;

void summary_add(struct summary *total, const struct summary *part);
/* These two are NaN without a finite value. */
double summary_mean(const struct summary *summary);
double summary_rms(const struct summary *summary);

enum {
    BINS_MAX = 20
};

struct histogram {
    size_t bins;
    double start;
    double width;
    bool exact; /* each bin holds one value */
    uint64_t counts[BINS_MAX];
};

/* A sweep of one pass, whose result is a histogram of the finite values that the summary found. */
bool count_histogram(struct pass *pass, const struct summary *summary, struct meter *meter);

#endif
