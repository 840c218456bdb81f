/* A file that an index places tensors in. If it is lost or short, only those that need it fail. */
#ifndef FORMAT_DATA_FILE_H
#define FORMAT_DATA_FILE_H

#include "format/format.h"

struct data_file {
    struct source *source; /* from parse->sibling */
    bool reported;
};

/*
 * A range of the file, as reader_slice gives. If the range is not all there, the checkpoint is
 * incomplete, and that is reported once for the file.
 */
const struct reader *data_file_slice(struct parse *parse, struct data_file *file, uint64_t offset,
                                     uint64_t size);

#endif
