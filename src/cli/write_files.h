/* Writing files of the tree as real files, for extract and export. */
#ifndef CLI_WRITE_FILES_H
#define CLI_WRITE_FILES_H

#include "cli/file_list.h"

struct file_writing {
    const struct file_list *list;
    int folder;
    const char *label; /* of the folder, for messages */
    const char *verb;  /* for the progress bar */
    bool replace;
    bool all_or_none; /* else a bad source file costs only what is built from it */
    bool refuse_nan;  /* in the safetensors files */
    /* With all_or_none, may be set: called once all are written. Returns an exit status. */
    int (*before_naming)(void *context);
    void *context;
};

/* Each file gets its name once it is whole. Returns an exit status, having said what failed. */
int write_files(const struct file_writing *how);

#endif
