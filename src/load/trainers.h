/* What trainers call the things that they save. Nothing here reads a file. */
#ifndef LOAD_TRAINERS_H
#define LOAD_TRAINERS_H

#include "util/buf.h"

/* Whether a file or a folder with this name holds an optimizer's state or the like. */
bool is_training_state(const char *name);
/* The same for a file, which the name of its folder may give away too. */
bool holds_training_state(const char *folder, const char *name);
/* Whether some component of the path is to be renamed once it has been written. */
bool is_temporary(const char *path);

/* Whether a file with this name, at the top of SOURCE, says which folder has the newest step. */
bool is_step_pointer(const char *name);
/* Appends the folder that the text of such a file stands for. False if it leads out of SOURCE. */
bool step_pointer_target(const char *name, const char *text, struct buf *folder);

#endif
