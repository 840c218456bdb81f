/* Which files of the tree extract is to write. */
#ifndef CLI_EXTRACT_PLAN_H
#define CLI_EXTRACT_PLAN_H

#include "cli/cli.h"
#include "util/map.h"

struct item {
    const char *path;
    node_id node;
    bool executable;
};

/* The caller sets the first two and zeroes the rest. */
struct plan {
    struct invocation *invocation;
    struct tree *tree;
    VEC(struct item) items;
    struct map planned;
    uint64_t bytes;
};

/* Follows the PATH operands. Returns an exit status, having said what failed. */
int plan_extraction(struct plan *plan);
void plan_free(struct plan *plan);

#endif
