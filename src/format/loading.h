/* What load.c and shard_index.c share. */
#ifndef FORMAT_LOADING_H
#define FORMAT_LOADING_H

#include "format/load.h"
#include "util/map.h"

struct loading {
    const struct load *load;
    struct model *model;
    struct error *error;
    struct source *source;     /* the file that is being parsed, */
    const char *path;          /* and its path from the checkpoint's folder */
    uint64_t tensors_promised; /* by a part, for all of the parts */
    const char *parts_named;
    struct map downloading; /* sources that a downloader is still filling, by path */
};

/* Makes a file part of the model. False when memory runs out. */
bool loading_add_file(struct loading *loading, struct source *source, const char *path);
/* Gets ready to parse these files of one format in turn, and frees the list. */
void loading_expect_parts(source_list *parts, const char *name);
/* Parses one of several files. If it cannot be read, the model lacks its tensors. */
enum load_result loading_parse_part(struct loading *loading, const char *path,
                                    struct source **part);

/* Loads the shards of a Hugging Face index. LOAD_OTHER if the document is not one. */
enum load_result shard_index_load(struct loading *loading, struct json_span document);

#endif
