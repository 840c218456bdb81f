/* Makes a model of one weight file, numbered parts, an index and its shards, or a folder. */
#ifndef FORMAT_LOAD_H
#define FORMAT_LOAD_H

#include "format/model.h"
#include "util/json.h"
#include "verify/store.h"

struct load {
    struct arena *arena; /* for all that the tensors point to */
    struct store *store; /* takes the problems */
    const struct neighbours *neighbours;
    struct source *source;
    const char *name; /* the file name that it goes by, which for a blob is not its path */
    bool alone;       /* the file was given as SOURCE */
};

enum load_result {
    LOAD_FAILED = -1, /* memory ran out; the error is set */
    LOAD_OTHER,       /* the file is something else, and nothing is wrong with it */
    LOAD_REFUSED,     /* it is damaged or not supported, which has been reported */
    LOAD_DONE,        /* though it may hold no tensor */
};

/* The caller zeroes the model first, and frees it in any case. */
enum load_result load_weights(const struct load *load, struct model *model, struct error *error);
/* document is the whole file, validated. */
enum load_result load_index(const struct load *load, struct json_span document, struct model *model,
                            struct error *error);
/* The file is the first in its folder for which format_folder_marked_by gives this format. */
enum load_result load_folder(const struct load *load, const struct format *format,
                             struct model *model, struct error *error);

#endif
