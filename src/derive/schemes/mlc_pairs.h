/* Which of MLC's tensors are packed words, and which their scales. */
#ifndef DERIVE_SCHEMES_MLC_PAIRS_H
#define DERIVE_SCHEMES_MLC_PAIRS_H

#include "reader/tensor.h"

#define MLC_WORDS_LEAF "q_weight"

struct mlc_scheme {
    const char *name;
    enum dtype model_type;
    unsigned bits; /* 0 if nothing is packed */
    unsigned group;
    bool transposed; /* linear layers are stored [K, N]; embeddings and experts never are */
    bool floats;     /* a group's scale may be a float, */
    bool minimums;   /* or, as in 2023, a word with a bf16 scale and a bf16 minimum above it */
};

struct mlc_role {
    enum {
        MLC_PLAIN,
        MLC_WORDS,
        MLC_SCALES
    } kind;
    const struct tensor *partner; /* NULL if it is missing */
};

bool mlc_is_word_type(const struct mlc_scheme *scheme, enum dtype type);
bool mlc_is_scale_type(const struct mlc_scheme *scheme, enum dtype type);
/* One for each tensor, for the caller to free. NULL when memory runs out. */
struct mlc_role *mlc_roles(const struct mlc_scheme *scheme, const tensor_list *tensors);

#endif
