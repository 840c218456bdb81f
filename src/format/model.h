/* What the files of one checkpoint hold, and how a format reaches those files. */
#ifndef FORMAT_MODEL_H
#define FORMAT_MODEL_H

#include "format/quantizer.h"
#include "reader/tensor.h"

typedef int (*neighbour_visit)(void *context, const char *name, bool folder, struct error *error);

/*
 * The files round a checkpoint, by paths from its folder. Whoever found the checkpoint supplies
 * this, and reads it again when one of the answers would be another.
 */
struct neighbours {
    void *context;
    /*
     * A file that is part of the checkpoint. One that is missing, or that the path may not reach,
     * is still a source, whose opens fail with the cause. NULL when memory runs out.
     */
    struct source *(*require)(void *context, const char *path);
    /* A file that need not be there. NULL if it is not, or if a trusted manifest leaves it out. */
    struct source *(*find)(void *context, const char *path);
    /* A file that a manifest has a digest for and that is not there, or else NULL. */
    struct source *(*find_lost)(void *context, const char *path);
    /* Visits a folder, "" for its own, in order of name. One that is absent is empty. */
    int (*list)(void *context, const char *folder, neighbour_visit visit, void *visit_context,
                struct error *error);
    /* May be NULL. The name that a store's manifest gives to this file's one tensor, or NULL. */
    const char *(*tensor_name)(void *context, const char *path);
};

/* A named torch.save of settings, in a range of a file that may be missing or short. */
struct attachment {
    const struct attachment *next;
    const char *name;
    struct source *source;
    uint64_t offset;
    uint64_t length;
};

struct format;

struct model {
    const struct format *format;
    const char *metadata; /* one JSON value, or NULL */
    /* Why a sound file gave no tensor. Worth saying only if SOURCE has nothing else to show. */
    const char *remark;
    tensor_list tensors;
    const struct quantizer *quantizers;
    const struct attachment *attachments;
    bool incomplete;     /* it holds tensors that could not be listed */
    source_list indexes; /* every tensor rests on these */
    source_list headers; /* the files that were parsed */
    source_list files;   /* all of them, the one that it was found by first */
};

void model_free(struct model *model);

#endif
