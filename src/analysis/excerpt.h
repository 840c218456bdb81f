/* A part of a tensor, chosen with NumPy's indices, and its values. */
#ifndef ANALYSIS_EXCERPT_H
#define ANALYSIS_EXCERPT_H

#include "analysis/piece.h"
#include "analysis/subject.h"

/* Strides and places count the elements of the whole tensor, in row-major order. */
struct excerpt {
    int64_t start;
    size_t rank;
    uint64_t shape[TENSOR_RANK_MAX];
    int64_t strides[TENSOR_RANK_MAX];
};

/* indices is what stands between the brackets: integers, slices and "...", joined by commas. */
int excerpt_parse(struct excerpt *excerpt, const struct tensor *tensor, const char *indices,
                  struct error *error);
uint64_t excerpt_elements(const struct excerpt *excerpt);

struct element {
    long double real; /* which holds every 64-bit integer */
    double imaginary;
};

struct excerpt_reader;

/* Checks only what the excerpt spans. The tensor's type is one that has values. */
struct excerpt_reader *excerpt_open(const struct subject *subject, const struct excerpt *excerpt,
                                    struct error *error);
/*
 * The element at a place of the excerpt. "following" says how many more of its row are about to be
 * asked for, so that they are read with it.
 */
int excerpt_read(struct excerpt_reader *reader, int64_t place, uint64_t following,
                 struct element *element, struct error *error);
/* Takes NULL. */
void excerpt_close(struct excerpt_reader *reader);

#endif
