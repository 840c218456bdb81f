/* A checkpoint as the views and the commands see it. */
#ifndef DERIVE_CHECKPOINT_H
#define DERIVE_CHECKPOINT_H

#include "derive/tensor_set.h"
#include "format/model.h"

/* A configuration or tokenizer file, which a loader wants beside the weights. */
struct companion {
    const char *path; /* from the checkpoint's folder; it may have a slash */
    struct source *source;
    const char *text; /* made from source, and shown in its place; NULL if it is shown as it is */
};

struct derive_options;

struct checkpoint {
    const char *name;     /* its path under checkpoints/; "average" for the average */
    const char *path;     /* of its first file, for messages */
    const char *format;   /* NULL if it is listed but could not be read */
    const char *metadata; /* one JSON value, or NULL */
    struct tensor_set params;
    const struct checkpoint *unpacked; /* of MLC's: its dequantized/, which f32/ shows unrounded */
    bool incomplete;                   /* it holds tensors that could not be listed */
    bool selected;                     /* select= was applied */
    bool adapter;
    bool training_state; /* an optimizer's or the like, which like= and lora= leave alone */
    bool follows_dtype;  /* dtype=, if it was given, has set the type of its floats */
    const struct derive_options *options;
    const struct checkpoint *like; /* the MODEL whose names and shards it has, or NULL */
    const char *misfit;            /* why like= does not fit, with its path; its tensors fail */
    const char *packed;            /* why its tensors are codes with no dequantized/, or NULL */
    /* Empty readers, each of which must open for safetensors/ to. */
    VEC(const struct reader *) conditions;
    source_list indexes; /* every tensor rests on these */
    source_list headers;
    source_list files;
    struct source *scheme_source; /* the unpacked tensors rest on this too; may be NULL */
    const struct companion *companions;
    size_t companion_count;
    bool all_companions; /* no other file of its folder is shown in safetensors/ */
    const struct neighbours *neighbours;
    const struct attachment *attachments;
    const void
        *variant; /* how its format's own scheme was applied, in that scheme's terms; or NULL */
    /* These two are in the arena, and usually empty. */
    tensor_list stored;      /* its tensors before select=, exclude= and rename=, if any applied */
    tensor_list passed_over; /* the same, if select= matched none of them */
};

/* The tensors whose values a user means: MLC's weights in place of their words and scales. */
const struct tensor_set *checkpoint_values(const struct checkpoint *checkpoint);
/* Copies one of those, with its exact values. False for a weight whose parts do not fit. */
bool checkpoint_value(const struct checkpoint *checkpoint, const struct tensor *listed,
                      struct tensor *exact);

/* Appends its text as it is shown. The error does not name the file. */
int companion_read(const struct companion *companion, struct buf *text, struct error *error);
/* NULL if it has none with this path. */
const struct companion *checkpoint_companion(const struct checkpoint *checkpoint, const char *path);

/* For the steps that derive one from others. Out takes on what an input rests on and lacks. */
int checkpoint_draw_on(struct checkpoint *out, const struct checkpoint *input, struct error *error);
/* The same, and it is like base in all but its tensors, name and format. */
int checkpoint_inherit(struct checkpoint *out, const struct checkpoint *base, struct error *error);
int sources_append(source_list *to, const source_list *from, struct error *error);
/* Adds to its indexes. Takes NULL. */
int checkpoint_rest_on(struct checkpoint *out, struct source *source, struct error *error);

/* A vocabulary, its settings or a chat template, by its path as a companion. */
bool is_tokenizer_file(const char *path);
/*
 * An adapter's tokenizer replaces out's as a set, and so do its chat templates. Both have all of
 * their companions.
 */
int checkpoint_take_tokenizer(struct arena *arena, struct checkpoint *out,
                              const struct checkpoint *adapter, struct error *error);

/* Frees what is not in the arena. Takes NULL. */
void checkpoint_free(struct checkpoint *checkpoint);

#endif
