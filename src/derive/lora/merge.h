/* What a kind of adapter is written against. Functions fail with EINVAL for what does not fit. */
#ifndef DERIVE_LORA_MERGE_H
#define DERIVE_LORA_MERGE_H

#include "derive/model_config.h"
#include "derive/naming.h"
#include "derive/values/values.h"
#include "util/map.h"

/* What the adapters so far have made of one tensor of the base. */
struct change {
    const struct member *by;     /* the first that touched it, or NULL */
    bool alone;                  /* in a way that no other can be added to */
    const struct reader *values; /* float32 */
    const struct tensor *whole;  /* a replacement to which nothing has been added */
};

struct merge {
    const struct derivation *job;
    struct arena *arena;
    const struct checkpoint *base;
    struct model_config config; /* the base's */
    struct checkpoint *out;
    struct error *error;
    const struct member *adapter; /* the one at hand */

    struct map by_name;
    struct change *changes;
};

/* Each adds the adapter at hand. */
int merge_peft(struct merge *merge);
int merge_gguf(struct merge *merge);

/* The base's tensor of this name, or NULL. */
const struct tensor *merge_find(const struct merge *merge, const char *name, size_t length);
/* These two fail, for the adapter's tensor and for the two factors of a product. */
int merge_unmatched(const struct merge *merge, const struct tensor *own, const char *wanted);
int merge_misshapen(const struct merge *merge, const struct tensor *target,
                    const struct tensor *own, const struct tensor *other);

/* A factor of a product, as it is stored. Its axes after the first count as one. */
struct factor {
    const struct tensor *tensor;
    bool transposed;
};

/* target += the adapter's weight * scale * (left x right) */
int merge_add_product(struct merge *merge, const struct tensor *target, struct factor left,
                      struct factor right, double scale);
/* target += the adapter's weight * scale * addend */
int merge_add(struct merge *merge, const struct tensor *target, const struct tensor *addend,
              double scale);
int merge_replace(struct merge *merge, const struct tensor *target,
                  const struct tensor *replacement);
/* DoRA: gives each row, or each column, its length. */
int merge_normalise(struct merge *merge, const struct tensor *target, const struct tensor *lengths,
                    bool by_column);

#endif
