/* What diff prints of two models. */
#ifndef CLI_DIFF_REPORT_H
#define CLI_DIFF_REPORT_H

#include "analysis/compare.h"
#include "cli/diff/files.h"

struct differences {
    struct comparison *comparison;
    const struct file_differences *files;
    bool qualified; /* the tensors are from several checkpoints */
    bool partial;   /* some could not be listed */
};

/* Returns the exit status so far, or a worse one. */
int print_differences(const struct differences *found, const struct invocation *invocation,
                      int status);

#endif
