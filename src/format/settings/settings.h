/* The settings that trainers record beside a checkpoint, as JSON. Errors do not name the file. */
#ifndef FORMAT_SETTINGS_SETTINGS_H
#define FORMAT_SETTINGS_SETTINGS_H

#include "verify/source.h"

/*
 * The "args" of what torch.save wrote in this range: a dictionary, or a list that starts with one.
 * A list or dictionary among them becomes whether it holds anything, and other objects null.
 */
int settings_from_arguments(struct source *source, uint64_t offset, uint64_t length,
                            struct buf *json, struct error *error);
/* The first document of a YAML file. Tags are ignored, and an alias becomes the text "an alias". */
int settings_from_yaml(struct source *source, struct buf *json, struct error *error);

#endif
