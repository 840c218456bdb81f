/* How llama.cpp's converter renamed and rearranged each family of models. */
#ifndef DERIVE_HF_FAMILIES_H
#define DERIVE_HF_FAMILIES_H

#include "util/buf.h"

enum undo {
    UNDO_NOTHING,
    UNDO_ADDED,          /* the converter computed it, and the original has no such tensor */
    UNDO_ROTARY_QUERIES, /* the two halves of each head's rows were interleaved */
    UNDO_ROTARY_KEYS,
    UNDO_TRANSPOSE,  /* of the weight */
    UNDO_STACK,      /* of experts; the name has a * for the number of each */
    UNDO_JOINED_QKV, /* in equal thirds; the name has a * for the letter of each */
    UNDO_UNSQUEEZE,  /* a matrix of one row was made a vector */
};

/* Names are without their ".weight" or ".bias", and those of a layer without its prefix. */
struct translation {
    const char *gguf; /* NULL ends a list */
    const char *hf;
    enum undo undo;
};

enum {
    FAMILY_LISTS = 3
};

struct family {
    const char *architectures; /* values of general.architecture */
    const char *model_types;   /* in the config.json of their originals */
    const char *layer_prefix;  /* before the layer's number */
    const struct translation *outer;
    const struct translation *layer[FAMILY_LISTS]; /* the first that has a name counts */
    bool norms_raised;                             /* 1 was added to the weights of its norms */
};

/* NULL if there is none. */
const struct family *family_of(const char *architecture);
/* Appends the architectures that have one. */
void families_list(struct buf *out);

#endif
