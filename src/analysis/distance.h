/* Comparing the values of two tensors of one shape. */
#ifndef ANALYSIS_DISTANCE_H
#define ANALYSIS_DISTANCE_H

#include "analysis/sweep.h"

/* As in numpy.isclose: a is close to b if |a - b| <= absolute + relative * |b|. */
struct tolerance {
    double absolute;
    double relative;
};

/* NaN equals NaN, and 0 equals -0. */
struct distance {
    uint64_t unequal;
    uint64_t differing;  /* unequal, and not close */
    uint64_t nonfinite;  /* differing, where a side is NaN or infinite */
    double max_absolute; /* of the finite pairs */
    double max_relative; /* the same divided by |b|, where that is not 0 */
    bool opaque;         /* the bytes differ, and a type cannot be decoded */

    /* Sums over the finite pairs. Long doubles hold the square of every double. */
    uint64_t pairs;
    long double error_squares;
    long double a_squares;
    long double b_squares;
    long double products;
};

void distance_add(struct distance *total, const struct distance *part);
/* |a - b| / |b|, of the tensors as vectors. Infinite if b alone is all zeros. */
double distance_rel_l2(const struct distance *distance);
double distance_rmse(const struct distance *distance);
/* NaN if a side is all zeros. */
double distance_cosine(const struct distance *distance);

/* Its results are distances. The tolerance must outlive it. */
struct sweep distance_sweep(const struct tolerance *tolerance);
/* A quicker one, whose results are good for distance_rel_l2, "pairs" and "nonfinite" alone. */
extern const struct sweep rel_l2_sweep;

#endif
