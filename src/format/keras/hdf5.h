/*
 * HDF5 in its oldest layout, which is what h5py writes unless it is told otherwise. The library
 * itself cannot be used, since it would read the file without our checks.
 */
#ifndef FORMAT_KERAS_HDF5_H
#define FORMAT_KERAS_HDF5_H

#include "format/entry.h"

#define HDF5_MAGIC "\x89HDF\r\n\x1a\n"

struct hdf5_file {
    struct source *source;
    uint64_t start;
    const struct reader *bytes; /* all of it; tensors are windows on this */
};

/* Lists each dataset of numbers by its path, with dots for slashes. The error names no file. */
int hdf5_read(struct parse *parse, const struct hdf5_file *file);

#endif
