/*
 * Readers that compute values, from which every scheme and merge is put together. Unless it is
 * said otherwise they take and give row-major float32. Constructors are as in reader/reader.h.
 */
#ifndef DERIVE_VALUES_VALUES_H
#define DERIVE_VALUES_VALUES_H

#include "dtype/arithmetic.h"
#include "reader/tensor.h"

/* ---- To and from tensors ---- */

/* Whether it is f64, f32, f16 or bf16. */
bool dtype_is_plain_float(enum dtype type);
/* The values of a tensor that can be decoded. Those of a computed one are not yet rounded. */
const struct reader *tensor_floats(struct arena *arena, const struct tensor *tensor);
/* Those of a matrix, transposed. Its axes after the first count as one. */
const struct reader *tensor_floats_transposed(struct arena *arena, const struct tensor *tensor);
/* Values rounded to a plain float type, once and with ties to even. */
const struct reader *reader_rounded(struct arena *arena, const struct reader *values,
                                    enum dtype type);
/* A tensor as it was before it was rounded; any other as it is. */
struct tensor tensor_unrounded(struct tensor tensor);
/* Gives a tensor of plain floats another such type. False when memory runs out. */
bool tensor_retype(struct arena *arena, struct tensor *tensor, enum dtype type);

const struct reader *reader_constant(struct arena *arena, float value);
/* Each matrix of a stack [matrices, rows, columns] of elements of any size, transposed. */
const struct reader *reader_transposed(struct arena *arena, const struct reader *inner,
                                       size_t element_bytes, uint64_t rows, uint64_t columns);

/* ---- Unpacking ---- */

struct packed {
    unsigned bits; /* of one code, from 1 to 8 */
    uint64_t rows; /* of the result */
    uint64_t columns;
    const struct reader *meanings; /* a value for each code; or NULL, and then ... */
    int lowest;                    /* ... code 0 means this, and the others count up from it */
    bool high_first;               /* along rows: as in struct codes */
    const uint8_t *places;         /* down columns: where in its word each row's code is, or NULL */
};

/* The meanings of the 4-bit float codes. */
const struct reader *reader_e2m1_meanings(void);
/* Each row is a string of codes in the same number of bytes, of which the last may be padding. */
const struct reader *reader_codes_along_rows(struct arena *arena, const struct reader *bytes,
                                             struct packed packed);
/* Each 32-bit word holds the codes of consecutive rows in one column. bits divides 32. */
const struct reader *reader_codes_down_columns(struct arena *arena, const struct reader *words,
                                               struct packed packed);

/* ---- Scaling ---- */

/* Says of each column which operand of a row it takes. */
struct grouping;

enum {
    GROUPS_MAX = 65536
};

/* How operands lie over a stack of matrices: one for each block. Those at the edges may be short.
 */
struct grid {
    uint64_t rows; /* of one matrix */
    uint64_t columns;
    uint64_t block_rows;
    uint64_t block_columns;
    bool shared;                     /* all the matrices take the same operands */
    const struct grouping *grouping; /* overrides block_columns; may be NULL */
};

/*
 * indices has an i32 for each column. An open fails, with "what" in its message, unless each is
 * below groups, which is at most GROUPS_MAX. With may_be_unset, a -1 among them makes the groups
 * consecutive, of block_columns each. NULL when memory runs out.
 */
const struct grouping *grouping_new(struct arena *arena, const struct reader *indices,
                                    uint64_t groups, uint64_t block_columns, bool may_be_unset,
                                    const char *what);

/* values OPERATION operands */
const struct reader *reader_combined(struct arena *arena, const struct reader *values,
                                     enum operation operation, const struct reader *operands,
                                     struct grid grid);
/* The same with one operand for each "run" consecutive values. */
const struct reader *reader_combined_runs(struct arena *arena, const struct reader *values,
                                          enum operation operation, const struct reader *operands,
                                          uint64_t run);
/* The same with one operand for them all. */
const struct reader *reader_combined_all(struct arena *arena, const struct reader *values,
                                         enum operation operation, const struct reader *operand);

/* ---- Adapting ---- */

/* values + scale * (left x right), of [rows, rank] and [rank, columns]. No size is 0. */
const struct reader *reader_low_rank_added(struct arena *arena, const struct reader *values,
                                           const struct reader *left, const struct reader *right,
                                           uint64_t rank, float scale);

/* A matrix with each row, or each column, scaled to the Euclidean length that is given for it. */
const struct reader *reader_normalised(struct arena *arena, const struct reader *values,
                                       const struct reader *targets, bool by_column);

/* ---- Averaging ---- */

struct term {
    const struct reader *data;
    enum dtype type;
    double weight;
};

/* Whether a mean of this type can be computed and stored. */
bool dtype_has_mean(enum dtype type);

/*
 * The weighted mean of stored elements, in float64 and in order, rounded once to the type. With a
 * decay it is their moving average instead. A type of less than a byte is that of every term.
 */
const struct reader *reader_average(struct arena *arena, const struct term *terms, size_t count,
                                    const double *decay, enum dtype type);

/* ---- Of any bytes ---- */

/* For a small input that is read again and again: its pieces stay in the read cache. */
const struct reader *reader_kept(struct arena *arena, const struct reader *inner);
/* The same bytes, which open only if these tensors and the files that name them would. */
const struct reader *reader_resting_on(struct arena *arena, const struct reader *inner,
                                       const struct tensor *const *tensors, size_t count);
/* The same bytes, which open only if the tensor still holds what was read of it while parsing. */
const struct reader *reader_expecting(struct arena *arena, const struct reader *inner,
                                      const struct tensor *tensor, const void *parsed);

#endif
