/* The finished model of a SOURCE: the last step that the options ask for, as a loader wants it. */
#ifndef CLI_FINISHED_H
#define CLI_FINISHED_H

#include "cli/file_list.h"

struct finished {
    struct selection selection; /* its "named" is the model's checkpoint */
    struct file_list files;     /* those of its safetensors/, by their paths from there */
};

/*
 * Opens the first operand. Fills a zeroed one, which the caller closes in any case. Returns an exit
 * status, having said what failed.
 */
int finished_open(struct finished *model, struct invocation *invocation);
/* As selection_close. */
int finished_close(struct finished *model, int status);

bool item_has_tensors(const struct item *item);

#endif
