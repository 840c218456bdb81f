/* How the configurations and the tokenizers of two models differ. */
#ifndef CLI_DIFF_FILES_H
#define CLI_DIFF_FILES_H

#include "cli/selection.h"

struct file_difference {
    const char *name;      /* of a file, or of a key with those above it */
    const char *status;    /* of a file: "differs", "only_a", "only_b" or "unread" */
    const char *values[2]; /* of a key, as JSON; NULL on a side that lacks it */
};

typedef VEC(struct file_difference) difference_list;

/* Starts zeroed. */
struct file_differences {
    difference_list keys; /* of config.json */
    difference_list files;
    struct arena arena;
};

/* Compares what the safetensors/ of each side's checkpoint holds. False if memory ran out. */
bool compare_files(struct file_differences *found, struct invocation *invocation,
                   struct selection sides[2]);
void file_differences_free(struct file_differences *found);

#endif
