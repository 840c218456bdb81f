/* What the Python module may read: the tensors and the other files that export would write. */
#ifndef CLI_SERVE_CONTENTS_H
#define CLI_SERVE_CONTENTS_H

#include "cli/finished.h"

/* A tensor, or else a file. */
struct content {
    const struct tensor *tensor;
    enum dtype type;
    node_id file;
};

struct contents {
    struct tree *tree;
    const struct checkpoint *checkpoint;
    const struct reader *gate; /* see safetensors_gate */
    VEC(struct content) list;
    struct arena arena;
};

/*
 * Fills a zeroed one, and appends its description, in the order of its list:
 * {"tensors": [[NAME, TYPE, SHAPE], ...], "files": [[PATH, SIZE], ...]}. It checks no digest.
 */
int contents_list(struct contents *contents, const struct finished *model, struct buf *out,
                  struct error *error);
void contents_free(struct contents *contents);

/* Bytes [start, start + size) of one item of the list. A file is only opened whole. */
struct window {
    uint64_t index;
    uint64_t start;
    uint64_t size;
};

/* Zeroed, it is closed. It may not be moved while it is open. */
struct open_window {
    struct window window;
    struct handle *handle;
    struct tensor tensor;
    struct arena arena;
};

/* Checks what the window rests on, and no more. */
int window_open(struct open_window *opened, const struct contents *contents, struct window window,
                struct read_ctx *ctx, struct error *error);
void window_close(struct open_window *opened);

#endif
