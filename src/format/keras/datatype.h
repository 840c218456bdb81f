/* HDF5's descriptions of element types. */
#ifndef FORMAT_KERAS_DATATYPE_H
#define FORMAT_KERAS_DATATYPE_H

#include "dtype/dtype.h"

enum hdf5_content {
    HDF5_UNSUPPORTED,
    HDF5_NUMBERS,
    HDF5_NOT_NUMBERS,    /* strings, references and the like */
    HDF5_OPAQUE_16_BITS, /* which is how h5py stores bfloat16 */
};

struct hdf5_type {
    enum hdf5_content content;
    enum dtype type;
    bool big_endian;
};

/* From the body of a datatype message. */
struct hdf5_type hdf5_type_of(const uint8_t *body, size_t length);

#endif
