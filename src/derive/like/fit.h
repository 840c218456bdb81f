/* Matching one checkpoint's tensors with MODEL's. */
#ifndef DERIVE_LIKE_FIT_H
#define DERIVE_LIKE_FIT_H

#include "derive/like/layout.h"
#include "derive/like/like.h"
#include "util/map.h"

enum {
    TIEABLE_MAX = 64
};

struct stored {
    const struct tensor *tensor;
    const char *name; /* without what wrappers such as torch.compile put into it */
    uint64_t used;    /* how many of its elements have a place in MODEL */
    bool taken;
};

struct fit {
    struct arena *arena; /* of the result */
    struct arena scratch;
    struct error *error;
    struct settings_check check;

    const struct trainer_layout *layout;
    struct stored *stored;
    size_t stored_count;
    struct map by_name;
    const char *prefix; /* of the model among them */
    struct buf key;
    struct tensor tieable[TIEABLE_MAX];
    size_t tieable_count;

    struct faults missing;
    struct faults misshapen;
    struct faults left_over;
    const char *cause; /* the likely one, or NULL */
};

/* ---- search.c ---- */

/* Takes in the stored tensors, and finds their layout and prefix. */
int fit_survey(struct fit *fit, const tensor_list *stored, const tensor_list *model);
/*
 * Finds the rows that make one of MODEL's tensors. *from stays NULL if no name fits. The result has
 * the stored type and perhaps another shape, but its data is NULL only if the rows cannot be cut.
 */
int fit_find(struct fit *fit, const struct tensor *wanted, struct stored **from,
             struct tensor *found);

/* ---- extras.c ---- */

/* A buffer that transformers computes as it loads, and that only old versions saved. */
bool is_computed_buffer(const struct tensor *tensor);
bool is_output_layer(const struct tensor *tensor);
/* Remembers one of MODEL's tensors, as it was found, if others could be tied to it. */
void note_tieable(struct fit *fit, const struct tensor *found);
/* The one of those that a tensor of this name and shape is tied to, or NULL. */
const struct tensor *tied_to(const struct fit *fit, const struct tensor *tensor);
/* Adds the condition that two tensors are equal. other is NULL for zeros. */
int require_equal(struct fit *fit, struct checkpoint *checkpoint, const struct tensor *tensor,
                  const struct tensor *other);
/* Drops each stored tensor that MODEL has no use for, under a condition, or notes it. */
int settle_left_over(struct fit *fit, struct checkpoint *checkpoint);

/* ---- misfit.c ---- */

/* Sets the checkpoint's misfit, if anything was noted. */
int fit_explain(struct fit *fit, struct checkpoint *checkpoint, const char *model);
void fit_free(struct fit *fit);

#endif
