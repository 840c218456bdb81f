/* One item of a .distcp file: a whole torch.save of one tensor, perhaps within a zstd frame. */
#ifndef FORMAT_DCP_CHUNK_H
#define FORMAT_DCP_CHUNK_H

#include "reader/chunks/lazy.h"
#include "reader/tensor.h"

/* What the index says of it. */
struct chunk_form {
    struct source *source;
    uint64_t offset;
    const uint64_t *sizes; /* as PyTorch counts them; not copied */
    uint8_t rank;
    uint8_t type; /* enum dtype */
    bool zstd;
};

struct lazy_group *dcp_chunk_group(struct arena *arena);

/* The bytes of the tensor in an item of this length, read when it is opened. NULL for memory. */
const struct reader *dcp_chunk(struct arena *arena, struct lazy_group *group,
                               const struct chunk_form *form, uint64_t length, uint64_t bytes);

#endif
