/*
 * The files of one TensorFlow.js weight group, which hold its weights end to end.
 *
 * The manifest gives no sizes or offsets, so a file of the wrong size would shift every weight
 * after it. Sizes are therefore used only where the manifest's total bears them out.
 */
#ifndef FORMAT_TFJS_FILES_H
#define FORMAT_TFJS_FILES_H

#include "format/cursor.h"
#include "format/entry.h"

struct tfjs_files {
    struct parse *parse;
    size_t count;
    struct source **sources; /* in the parse's arena */
    uint64_t *starts;   /* of each file in the group, and then of its end; the caller frees it */
    size_t usable;      /* how many files come before the first missing one or LFS pointer */
    bool measured;      /* offsets came from the files' content */
    bool even;          /* each file's own size fixes its start */
    uint64_t trusted;   /* weights that end by here can be placed */
    struct error doubt; /* why later ones cannot */
};

/* Finds the files that a JSON array names, with their sizes on disk. */
int tfjs_files_open(struct tfjs_files *files, struct parse *parse, struct json_span paths);
/* Over the usable files, joined. */
struct cursor tfjs_files_cursor(struct tfjs_files *files, struct error *error);
/* Decides where the cuts are. total is what the weights take, or NULL if that is not known. */
int tfjs_files_settle(struct tfjs_files *files, const uint64_t *total);
/* A trusted range of the group, and the file in which it starts. */
const struct reader *tfjs_files_reader(const struct tfjs_files *files, uint64_t offset,
                                       uint64_t size, struct source **source);

#endif
