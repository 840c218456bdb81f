/* A checkpoint as the views and the commands see it. */
#ifndef DERIVE_CHECKPOINT_H
#define DERIVE_CHECKPOINT_H

#include "derive/tensor_set.h"
#include "format/model.h"

/* A configuration or tokenizer file, which a loader wants beside the weights. */
struct companion {
    const char *path; /* from the checkpoint's folder */
    struct source *source;
    const char *text; /* made from source, and shown in its place; NULL if it is shown as it is */
};

struct checkpoint {
    const char *name;     /* its path under checkpoints/; "average" for the average */
    const char *path;     /* of its first file, for messages */
    const char *format;   /* NULL if it is listed but could not be read */
    const char *metadata; /* one JSON value, or NULL */
    struct tensor_set params;
    const struct tensor_set *decoded; /* what f32/ is made from: params, or MLC's merged weights */
    bool incomplete;                  /* it holds tensors that could not be listed */
    bool selected;                    /* select= was applied */
    bool adapter;
    source_list indexes; /* every tensor rests on these */
    source_list headers;
    source_list files;
    struct source *scheme_source; /* the decoded tensors rest on this too; may be NULL */
    const struct companion *companions;
    size_t companion_count;
    const struct neighbours *neighbours;
    struct tensor_set merged;
    const void
        *variant; /* how its format's own scheme was applied, in that scheme's terms; or NULL */
    /* These two are in the arena, and usually empty. */
    tensor_list stored;      /* its tensors before select=, exclude= and rename=, if any applied */
    tensor_list passed_over; /* the same, if select= matched none of them */
};

/* For the steps that derive one from others. Out takes on what an input rests on and lacks. */
int checkpoint_draw_on(struct checkpoint *out, const struct checkpoint *input, struct error *error);
/* The same, and it is like base in all but its tensors, name and format. */
int checkpoint_inherit(struct checkpoint *out, const struct checkpoint *base, struct error *error);
/* Adds to its indexes. Takes NULL. */
int checkpoint_rest_on(struct checkpoint *out, struct source *source, struct error *error);

/* Frees what is not in the arena. Takes NULL. */
void checkpoint_free(struct checkpoint *checkpoint);

#endif
