/* Which files of the tree a command is to write. */
#ifndef CLI_EXTRACT_PLAN_H
#define CLI_EXTRACT_PLAN_H

#include "cli/selection.h"

struct item {
    const char *path;
    node_id node;
    uint64_t size;
    bool executable;
};

/* The caller sets the first two and zeroes the rest. */
struct plan {
    struct invocation *invocation;
    struct selection *selection;
    VEC(struct item) items;
    struct map planned;
};

/* These two return an exit status, having said what failed. The first follows the PATH operands. */
int plan_extraction(struct plan *plan);
/* All the files under a folder, by their paths from it. */
int plan_folder(struct plan *plan, node_id folder);
uint64_t plan_bytes(const struct plan *plan);
void plan_free(struct plan *plan);

#endif
