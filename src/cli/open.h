/* From an operand to a tree, and to the checkpoints that it stands for. */
#ifndef CLI_OPEN_H
#define CLI_OPEN_H

#include "analysis/subject.h"
#include "cli/cli.h"

struct ranked {
    const char *name;
    size_t index;
};

/* SOURCE, which stands for all its checkpoints, or SOURCE::PART, which stands for one. */
struct selection {
    const char *label; /* for messages */
    const char *source;
    const char *part; /* may be NULL */
    const struct tree_options *options;
    struct tree *tree;
    const struct checkpoint *named; /* the part */
    VEC(struct ranked) order;       /* empty for the tree's own */
};

/* Opens the first "count" operands. Returns an exit status, having said what failed. */
int open_selections(struct invocation *invocation, struct selection *selections, size_t count);
/* Call it whether or not they could be opened. */
void close_selection(struct selection *selection);

/* NULL past the last. */
const struct checkpoint *selection_at(const struct selection *selection, size_t index);
bool selection_is_several(const struct selection *selection);
/* Puts them in natural order of name. False if memory ran out. */
bool selection_sort(struct selection *selection);
/* The one checkpoint that it stands for most plainly, or NULL. */
const struct checkpoint *selection_sole(const struct selection *selection);

/* False, having said so, if the checkpoint holds tensors that could not be listed. */
bool all_listed(const struct checkpoint *checkpoint);
/* Says that no tensor matches, as "what" and then "wanted" in quotes, and gives the nearest names.
 */
void say_no_match(const struct selection *selections, size_t count, const char *what,
                  const char *wanted);

#endif
