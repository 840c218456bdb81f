/* NumPy arrays: the .npy header, and the types and orders that pickled arrays share with it. */
#ifndef FORMAT_NUMPY_NPY_H
#define FORMAT_NUMPY_NPY_H

#include "format/cursor.h"
#include "format/entry.h"

enum npy_content {
    NPY_UNSUPPORTED,
    NPY_NUMBERS,
    NPY_NOT_NUMBERS, /* strings, objects or dates */
};

struct npy {
    enum npy_content content;
    char descr[24]; /* for messages */
    bool has_magic; /* it starts as a .npy does */
    bool big_endian;
    bool fortran_order;
};

/* Reads a type such as "<f4" or "f4" into the array and, if it is one of numbers, the entry. */
void npy_read_type(const char *descr, size_t length, struct npy *array, struct entry *entry);

/* Reads a header, with the shape going to the entry, and leaves the cursor at the data. */
int npy_read_header(struct cursor *cursor, struct npy *array, struct entry *entry);

/* The stored bytes of a measured entry, made row-major and little-endian. */
const struct reader *npy_reader(struct arena *arena, const struct npy *array,
                                const struct entry *entry, const struct reader *stored);

#endif
