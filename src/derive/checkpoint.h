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

    /* The rest is discovery's own. */
    struct model model;
    const char *folder;
    const char *stem;
    const char *extension;
    int rank;
    size_t tensors_found;
    bool listed;
    bool conventional;
    bool takes_folder;
    struct reading *reading;
};

/* Frees what is not in the arena. Takes NULL. */
void checkpoint_free(struct checkpoint *checkpoint);

#endif
