/* Steps that take tensors and give tensors. Each reads configuration at most, and no weight. */
#ifndef DERIVE_DERIVE_H
#define DERIVE_DERIVE_H

#include "derive/checkpoint.h"
#include "verify/store.h"

/* GLOB[:WEIGHT] or PATH[:WEIGHT] */
struct weighted {
    const char *text;
    double weight;
};

struct renaming {
    const char *from;
    const char *to;
};

struct derive_options {
    const char *select;
    bool select_optional; /* a checkpoint with no name that matches keeps them all */
    const char *quant;
    bool hf_names;
    const struct renaming *renames;
    size_t rename_count;
    bool exporting; /* safetensors/ has shards of 5 GB by default, and no file twice */
    bool has_dtype;
    enum dtype dtype;
    const struct weighted *averages;
    size_t average_count;
    size_t last; /* 0 for all */
    bool has_decay;
    double decay;
    const struct weighted *loras;
    size_t lora_count;
    const char *like; /* MODEL, as the user wrote it */
    uint64_t shard;   /* the most bytes of tensors in one file of safetensors/; 0 for no limit */
    const char *const *ignored_keys;
    size_t ignored_key_count;
};

/*
 * A result lives in the arena, points into its inputs, and is freed with checkpoint_free, even
 * after a failure. What is wrong with an input is a problem in the store; a step fails only where
 * it says so, or for memory.
 */
struct derivation {
    struct arena *arena;
    struct store *store;
    const struct derive_options *options;
};

/*
 * Takes over a model, applies the options and names the tensors' files. The caller has set the
 * checkpoint's path, adapter, training_state, companions and neighbours. Fails with EINVAL for a
 * quant=, or under names=hf an architecture, that is not known. The error does not name the file.
 */
int derive_checkpoint(const struct derivation *job, struct model *model,
                      struct checkpoint *checkpoint, struct error *error);

/* What the last steps must know beyond one model. */
struct finishing {
    /*
     * The main checkpoint of like=MODEL, derived with no options and with all of its companions.
     * It outlives every result. NULL without like=.
     */
    const struct checkpoint *like;
    bool averaged; /* SOURCE has an averaging record, so dtype= is for the mean */
};

/*
 * The last steps for one model: dequantize, like=, and dtype= if nothing is derived from
 * it. Where like= does not fit, the one of the two that it applies to gets a misfit.
 */
int derive_finish(const struct derivation *job, struct finishing with, struct checkpoint *own,
                  struct checkpoint *dequantized, struct error *error);

struct member {
    const struct checkpoint *checkpoint; /* NULL if it is missing or cannot be read */
    const char *label;                   /* for messages */
    double weight;
};

struct averaging {
    const struct member *members;
    size_t count;
    bool has_decay;
    double decay;
    struct source *record; /* NULL for average= */
    const char *metadata;  /* the record's text, or NULL */
};

/* Fills a zeroed checkpoint, whose format stays NULL if the weights give no mean. */
int derive_average(const struct derivation *job, const struct averaging *averaging,
                   struct checkpoint *average, struct error *error);

/*
 * Fills a zeroed checkpoint with base plus each adapter times its weight. Fails with EINVAL, and a
 * message that starts with the adapter's label, for one that cannot be merged.
 */
int derive_merged(const struct derivation *job, const struct checkpoint *base,
                  const struct member *adapters, size_t count, struct checkpoint *out,
                  struct error *error);

#endif
