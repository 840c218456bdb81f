/* A trainer's layout: where it keeps each tensor of a model, and which settings it records. */
#ifndef DERIVE_LIKE_LAYOUT_H
#define DERIVE_LIKE_LAYOUT_H

#include "derive/like/settings.h"

/* Which of a stored tensor's rows make MODEL's. */
enum cut {
    CUT_NOTHING,
    CUT_PADDING, /* all but those past MODEL's vocabulary */
    CUT_QUERIES, /* of a group of rows for each key head: its queries, its key, its value */
    CUT_KEYS,
    CUT_VALUES,
    CUT_GATE, /* of gate and then up, as rows or along an axis of two */
    CUT_UP,
};

/*
 * A # is the number of a layer, and a second # that of an expert. Where a checkpoint has the name
 * without ".#", the tensor has an axis for that number. A * is "weight" or "bias".
 */
struct rule {
    const char *model; /* one or more of MODEL's names, less .weight or .bias; NULL ends a list */
    const char *stored;
    enum cut cut;
};

#define EMBEDDING "model.embed_tokens"
#define FINAL_NORM "model.norm"
#define HEAD "lm_head"
#define IN_LAYER(name) "model.layers.#." name
#define ATTENTION(name) IN_LAYER("self_attn." name)
#define IN_MOE(qwen, mixtral) IN_LAYER("mlp." qwen) " " IN_LAYER("block_sparse_moe." mixtral)
#define ROUTER IN_MOE("gate", "gate")
#define EXPERT_GATE IN_MOE("experts.#.gate_proj", "experts.#.w1")
#define EXPERT_UP IN_MOE("experts.#.up_proj", "experts.#.w3")
#define EXPERT_DOWN IN_MOE("experts.#.down_proj", "experts.#.w2")

/* Lists are of words with spaces between them, and may be NULL. */
struct trainer_layout {
    const char *name;
    const char *layers;      /* how the names of its layers start, after any prefix */
    const char *mark;        /* such a name with this ending gives it away */
    const char *model_types; /* those that it covers; NULL for all */
    const struct rule
        *rules;             /* the first that finds a tensor counts; NULL for transformers' names */
    const char *paired;     /* the model types whose q and k have rotary pairs side by side */
    const char *zeros;      /* endings of tensors that change nothing as long as they are zero */
    const char *records[2]; /* the files beside it that may hold its settings */
    /* Compares the settings that it records. Fails with EINVAL if they cannot be read. */
    int (*compare)(struct settings_check *check, struct checkpoint *checkpoint,
                   struct error *error);
};

extern const struct trainer_layout transformers_layout, megatron_layout, torchtitan_layout;

/* A GGUF gets transformers' names first, so all that it needs of a layout is this. */
int compare_gguf(struct settings_check *check, struct checkpoint *checkpoint, struct error *error);

#endif
