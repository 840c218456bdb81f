/* What safetensors/ holds, and the bytes of one of its weight files. */
#ifndef VIEW_SAFETENSORS_H
#define VIEW_SAFETENSORS_H

#include "view/view.h"

struct safetensors_entry {
    const struct tensor *tensor;
    enum dtype type;  /* as it is stored */
    const char *name; /* its key in the header, unquoted */
    size_t name_length;
};

/* Visits them in the order of params/. False if visit stopped it, by returning false. */
bool safetensors_each(const struct checkpoint *checkpoint,
                      bool (*visit)(void *context, const struct safetensors_entry *entry),
                      void *context);
/* An empty reader that opens only if the model is whole. NULL when memory runs out. */
const struct reader *safetensors_gate(struct arena *arena, const struct checkpoint *checkpoint);

/* One weight file. */
struct safetensors_shard {
    const char *name;
    struct safetensors_entry *entries;
    size_t count;
    const struct reader *gate;
};

/* The lay_out of a document whose context is a safetensors_shard. */
const struct reader *safetensors_lay_out(struct document *document);

#endif
