/* From an operand to a tree, and to the checkpoints that it stands for. */
#ifndef CLI_OPEN_H
#define CLI_OPEN_H

#include "analysis/subject.h"
#include "cli/cli.h"

/* SOURCE, which stands for all its checkpoints, or SOURCE::PART, which stands for one. */
struct selection {
    const char *label; /* for messages */
    const char *source;
    const char *part; /* may be NULL */
    const struct tree_options *options;
    struct tree *tree;
    const struct checkpoint *named; /* the part */
};

/*
 * Opens the first "count" operands. Returns an exit status, having said what failed. Whatever that
 * is, the caller closes their trees.
 */
int open_selections(struct invocation *invocation, struct selection *selections, size_t count);

/* In natural order, the average last. NULL past that. */
const struct checkpoint *selection_at(const struct selection *selection, size_t index);
/* Lets a checkpoint of a run be dropped, so that a command stays small. Takes NULL. */
void selection_release(const struct selection *selection, const struct checkpoint *checkpoint);
/* Releases the previous one, and gives the one at the index. */
const struct checkpoint *selection_step(const struct selection *selection, size_t index,
                                        const struct checkpoint *previous);
bool selection_is_several(const struct selection *selection);
/* The one checkpoint that it stands for most plainly, or NULL. */
const struct checkpoint *selection_sole(const struct selection *selection);

/* False, having said so, if the checkpoint holds tensors that could not be listed. */
bool all_listed(const struct checkpoint *checkpoint);
/* Says that no tensor matches, as "what" and then "wanted" in quotes, and gives the nearest names.
 */
void say_no_match(const struct selection *selections, size_t count, const char *what,
                  const char *wanted);

#endif
