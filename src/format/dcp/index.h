/* A .metadata: the pickle that names a checkpoint's tensors, and says where each chunk lies. */
#ifndef FORMAT_DCP_INDEX_H
#define FORMAT_DCP_INDEX_H

#include "format/pickle/pickle.h"
#include "format/ranks/folder.h"
#include "util/map.h"

/* A tensor's name or a file's path, kept once however many records have it. */
struct dcp_name {
    struct rank_file file; /* these three are for the caller */
    uint64_t extent;
    bool saved_over;
    size_t length;
    char text[];
};

struct dcp_box {
    size_t rank;
    uint64_t numbers[]; /* offsets, then sizes */
};

struct dcp_item {
    struct dcp_name *path;
    uint64_t offset;
    uint64_t length;
    const char *transform; /* NULL, DCP_ZSTD itself, or what is not supported */
};

extern const char DCP_ZSTD[];

/* A zeroed one is empty. */
struct dcp_index {
    struct value *root;
    struct value *tensors; /* a dict from names to TensorStorageMetadata, and others */
    struct value *items;   /* a dict whose values are items */

    struct pickle pickle;
    struct arena records;
    struct map names;
    struct map places;
};

/* Leaves root NULL if the file is some other pickle. Free the index whatever happens. */
int dcp_index_read(struct dcp_index *index, struct parse *parse);
void dcp_index_free(struct dcp_index *index);

/* These give NULL for a value that is not one, or is malformed. */
const struct dcp_box *dcp_box(const struct value *value);
const struct dcp_item *dcp_item(const struct value *value);

/* The item that holds a box of the tensor with some name. Either gives NULL if there is none. */
const struct dcp_name *dcp_index_name(const struct dcp_index *index, const struct value *text);
const struct dcp_item *dcp_index_find(const struct dcp_index *index, const struct dcp_name *name,
                                      const struct dcp_box *box);

#endif
