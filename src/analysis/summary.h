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

/* Appends a histogram of the finite values, from another pass. status is as for sweep_run. */
void put_histogram(struct buf *out, const struct subject *subject, const struct summary *summary,
                   int *status);

#endif
