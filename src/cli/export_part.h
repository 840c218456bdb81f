/* export --part K/N: machines that share one DEST, and know of each other only through it. */
#ifndef CLI_EXPORT_PART_H
#define CLI_EXPORT_PART_H

#include "cli/finished.h"
#include "cli/write_files.h"

/*
 * Writes this part's files as "how" says, and leaves only those in the model's list. Refuses a
 * folder that holds one of them already, or anything of another export. Returns an exit status.
 */
int export_part(struct finished *model, struct file_writing *how);

#endif
