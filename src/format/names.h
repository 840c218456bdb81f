/* What a file's name says of it. Nothing here reads a file. */
#ifndef FORMAT_NAMES_H
#define FORMAT_NAMES_H

#include "format/model.h"

enum file_role {
    ROLE_NONE,
    ROLE_INDEX,     /* JSON that names weight files, which are then no checkpoints of their own */
    ROLE_WEIGHTS,   /* a format's own extension */
    ROLE_AMBIGUOUS, /* a name that people give to weights, and to much else */
    ROLE_SPARE,     /* an index that is read only if it is given as SOURCE */
};

enum file_role format_role(const char *name);
/* Whether it has a word such as "model" in it. */
bool format_name_suggests_weights(const char *name);
/* The format that a name points to, which for a shard index is that of its shards; or NULL. */
const struct format *format_named_by(const char *name);
/* The format of a folder that holds a file of this name and is one checkpoint, or NULL. */
const struct format *format_folder_marked_by(const char *name);

/* TensorFlow calls a checkpoint by a path that is no file. This is the file; NULL for memory. */
const char *format_index_of_prefix(struct arena *arena, const char *prefix);

/* Files that share a folder and a stem are parts of one checkpoint, or rivals for one name. */
struct name_parts {
    const char *stem;      /* without a shard number */
    const char *extension; /* what tells it from a rival; may be "" */
};

/* The parts are in the arena or in name. False when memory runs out. */
bool format_split_name(struct arena *arena, const char *name, struct name_parts *parts);
/* Whether a weight file with this stem could stand for its folder. */
bool format_stem_is_conventional(const char *stem);
/* Of the checkpoints in one folder, the lowest stands for it. INT_MAX for one that cannot. The
 * format may be NULL, and then ranks last. */
int format_precedence(const struct format *format, const char *stem);
/* Whether loaders take a checkpoint with this stem for an adapter. */
bool format_stem_is_adapter(const char *stem);

/* Whether the name is the pattern, in which each # stands for a number. Those go to numbers. */
bool name_fits(const char *name, const char *pattern, uint64_t *numbers);

struct shard_number {
    size_t start; /* of "-00001-of-00003" in the name */
    size_t length;
    int digits;
    unsigned number;
    unsigned total;
};

bool find_shard_number(const char *name, struct shard_number *shard);

#endif
