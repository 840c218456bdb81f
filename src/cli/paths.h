/* The PATH operands of cat and extract. After SOURCE::NAME they start in that one's folder. */
#ifndef CLI_PATHS_H
#define CLI_PATHS_H

#include "cli/selection.h"

/* Opens SOURCE for the operands from "first" on. Returns as open_selections does. */
int open_for_paths(struct invocation *invocation, struct selection *selection, size_t first);

/* 0 if there is none. */
node_id resolve_path(struct selection *selection, const char *path);
/* The same, having said so. */
node_id find_path(struct selection *selection, const char *path);

/* Whether the options change any of the paths that a command is to write. Starts zeroed. */
struct option_use {
    const char *first; /* of the paths; not copied */
    const char *step;  /* that they ask for */
    bool derived;
    bool sharded;
};

void option_use_add(struct option_use *use, struct selection *selection, const char *path);
/* Returns an exit status, having named the path that was meant. */
int option_use_check(const struct option_use *use, struct selection *selection);

#endif
