/* What a kind of adapter is written against. Functions fail with EINVAL for what does not fit. */
#ifndef DERIVE_LORA_MERGE_H
#define DERIVE_LORA_MERGE_H

#include <string.h>

#include "derive/model_config.h"
#include "derive/naming.h"
#include "derive/values/values.h"
#include "util/map.h"

/* One tensor of the result, and what the adapters so far have made of it. */
struct target {
    struct tensor tensor;        /* the base's, in the shape that it has now */
    uint64_t base_rows;          /* the length that its first axis had */
    bool hidden;                 /* it is not listed */
    bool is_new;                 /* the base has none */
    const struct member *by;     /* the first that touched it, or NULL */
    bool alone;                  /* in a way that no other can be added to */
    const struct reader *values; /* float32 */
    const struct tensor *whole;  /* a replacement to which nothing has been added */
};

/* The two matrices that have a row for each token. */
struct vocabulary {
    struct target *embedding; /* NULL if none is known */
    struct target *head;      /* NULL if there is none; hidden if it is the embedding itself */
    struct target *bias, *bias_copy; /* a masked language model's head ties its bias too */
    enum {
        TIE_NONE,
        TIE_UNKNOWN, /* both are stored, and config.json does not say */
        TIE_SHARED,
    } tie;
    bool untied; /* an adapter has changed one side of the tie */
};

struct merge {
    const struct derivation *job;
    struct arena *arena;
    const struct checkpoint *base;
    struct model_config config;    /* the base's */
    struct json_word model_type;   /* "" if it names none */
    struct json_word architecture; /* the same */
    bool has_own_code;             /* its classes are not transformers' */
    struct checkpoint *out;
    struct error *error;
    const struct member *adapter; /* the one at hand */

    VEC(struct target *) targets;
    struct map by_name;
    struct map by_alias;      /* the other names that an adapter may have for a target */
    struct map top_modules;   /* the first components of the base's names */
    struct map fused_experts; /* to struct expert_part */
    struct vocabulary vocabulary;
};

/* Each adds the adapter at hand. */
int merge_peft(struct merge *merge);
int merge_gguf(struct merge *merge);

/* ---- change.c: what is done to one tensor ---- */

/* A factor of a product, as it is stored. Its axes after the first count as one. */
struct factor {
    const struct tensor *tensor;
    bool transposed;
};

bool holds_weights(const struct tensor *tensor);
/* Fails, and describes the adapter's tensor, or the two factors of a product. */
int merge_misshapen(const struct merge *merge, const struct target *target,
                    const struct tensor *own, const struct tensor *other);
/* Fails so unless left x right has the target's shape. */
int merge_check_product(const struct merge *merge, const struct target *target, struct factor left,
                        struct factor right);
/* target += the adapter's weight * scale * (left x right) */
int merge_add_product(struct merge *merge, struct target *target, struct factor left,
                      struct factor right, double scale);
/* The same for each of a stack of matrices, with float32 factors that are known to fit. */
int merge_add_products(struct merge *merge, struct target *target, const struct reader *left,
                       const struct reader *right, uint64_t count, uint64_t rank, double scale);
/* target += the adapter's weight * scale * addend */
int merge_add(struct merge *merge, struct target *target, const struct tensor *addend,
              double scale);
/* With may_resize, the replacement's first axis may have another length. */
int merge_replace(struct merge *merge, struct target *target, const struct tensor *replacement,
                  bool may_resize);
/* Puts each of the rows at its index, a JSON array. Rows that follow the last lengthen it. */
int merge_replace_rows(struct merge *merge, struct target *target, const struct tensor *rows,
                       const cJSON *indices);
/* DoRA: gives each row, or each column, its length. */
int merge_normalise(struct merge *merge, struct target *target, const struct tensor *lengths,
                    bool by_column);

/* ---- targets.c: names ---- */

/* The rows that one saved matrix is of a parameter [experts, parts * rows, columns]. */
struct expert_part {
    const struct expert_part *next;
    struct target *target;
    uint64_t expert;
    unsigned part;
    unsigned parts;
};

/* Adds a tensor to the result, under this name. NULL when memory runs out. */
struct target *target_new(struct merge *merge, const struct tensor *tensor, const char *name);
/* Whether it is the weight or the bias of a module that ends with one of these suffixes. */
bool target_is_in(const struct target *target, const char *modules);
int targets_add_aliases(struct merge *merge);
/* What has this name once transformers has loaded the base. NULL if nothing has, or two have. */
struct target *target_find(const struct merge *merge, const char *name);
const struct expert_part *target_find_experts(const struct merge *merge, const char *name);
/* Fails for the adapter's tensor, with the cause that the names show. */
int merge_unmatched(const struct merge *merge, const struct tensor *own, const char *wanted);

/* ---- vocabulary.c: the embedding and the head ---- */

int vocabulary_find(struct merge *merge);
/* Whether it has a row for each token. */
bool vocabulary_spans(const struct merge *merge, const struct target *target);
/* The other side of a tied pair, or NULL. */
struct target *vocabulary_twin(const struct merge *merge, const struct target *target);
/* To be called for a change to the target that its twin, if it has one, does not get. */
int vocabulary_untie(struct merge *merge, const struct target *target);
/* Checks that all sizes agree, and makes config.json say what they are. */
int vocabulary_finish(struct merge *merge);

#endif
