/* What the parts of the parser of DeepSpeed's ZeRO checkpoints share. */
#ifndef FORMAT_ZERO_ZERO_H
#define FORMAT_ZERO_ZERO_H

#include "format/ranks/saved.h"

#define MODEL_SUFFIX "_model_states.pt"
#define ZERO_UNSUPPORTED                                                                           \
    "whose files do not record how each tensor was cut; join it with ds_to_universal.py"
#define ZERO_SIZES "is part of a ZeRO checkpoint whose sizes do not add up"

enum {
    PARAMETERS_MAX = 1000000,
};

static inline bool zero_is_name(const struct value *value)
{
    return value_is(value, VALUE_TEXT) && value->count <= PIECE_NAME_MAX;
}

/* A tensor of the model. It is flat until it is listed. */
struct parameter {
    const char *name;
    size_t name_length;
    enum dtype type;
    bool trained;
    size_t rank;
    const uint64_t *shape;
    uint64_t count;
    uint64_t start; /* in its group, or in stage 3 in each rank's flat tensor */
    const struct reader *data;
    struct source *source;
};

typedef VEC(struct parameter) parameter_list;

/* The trained parameters that one optimizer group has. */
struct group {
    size_t first;
    size_t count;
    bool has_gaps; /* this and the rest are for stages 1 and 2 */
    uint64_t elements;
    uint64_t partition;
};

/* One rank's part of a flat tensor. */
struct slab {
    const struct reader *data;
    struct source *source;
};

struct zero {
    struct parse *parse;
    struct arena arena; /* for what is not kept */

    /* What the folder's names say. */
    const char *prefix; /* of the optimizer files */
    uint64_t last_rank;
    bool stage_2; /* or 1 */
    bool stage_3;
    size_t missing;

    struct rank_file model;
    parameter_list whole; /* buffers, and frozen parameters */
    size_t first_frozen;
    parameter_list trained;
    VEC(struct group) groups;

    uint64_t world; /* 0 until an optimizer file has been read */
    uint64_t pieces;
};

/* ---- zero.c ---- */

/*
 * Opens a file of one rank, whose name is the prefix, the rank and the suffix. The root is NULL if
 * the file is lost. Close it whatever happens.
 */
int zero_open(struct zero *zero, const char *prefix, uint64_t rank, const char *suffix,
              struct rank_file *file, struct saved *saved);
/* A slab of any length, which fails as the file does. */
struct slab zero_lost_slab(struct zero *zero, const struct rank_file *file);
/*
 * Gives the parameter its data: from the slab of each rank in turn, "share" elements at "place",
 * leaving out the first "skip" of all those.
 */
int zero_join(struct zero *zero, struct parameter *parameter, const struct slab *slabs,
              uint64_t place, uint64_t share, uint64_t skip);

/* ---- model.c ---- */

/* Reads buffers and the shapes of parameters from rank 0's model file. */
int zero_read_model(struct zero *zero, struct saved *saved);
/* Adds a tensor of the module to "whole", if it can be shown. */
int zero_add_buffer(struct zero *zero, struct saved *saved, const struct value *name,
                    const struct value *value);
/* Finds the frozen parameters. The number of ranks is known by now. */
int zero_read_frozen(struct zero *zero, struct saved *first);

/* ---- optimizer.c ---- */

/* Finds the number of ranks, and the trained parameters. */
int zero_read_trained(struct zero *zero);

#endif
