/* From an operand to a tree, and to the checkpoints that it stands for. */
#ifndef CLI_OPEN_H
#define CLI_OPEN_H

#include "cli/selection.h"

/*
 * Opens the first "count" operands. One to which lora= applies stands for its merged model. Returns
 * an exit status, having said what failed. Whatever that is, the caller closes them.
 */
int open_selections(struct invocation *invocation, struct selection *selections, size_t count);
/* The same for the first operand, which stands for just what it names. */
int open_as_written(struct invocation *invocation, struct selection *selection);

#endif
