/* What a graph says of a quantised tensor: which tensors belong together, and how. */
#ifndef FORMAT_QUANTIZER_H
#define FORMAT_QUANTIZER_H

#include "reader/tensor.h"

enum quantizer_kind {
    QUANTIZE_LINEAR,
    DEQUANTIZE_LINEAR,
    MATMUL_NBITS,
};

enum {
    QUANTIZER_INPUTS = 5
};

/* All that it points to lives in the arena. Nothing in it has been checked. */
struct quantizer {
    const struct quantizer *next;
    enum quantizer_kind kind;
    const char *inputs[QUANTIZER_INPUTS]; /* ONNX's; NULL where one is left out */
    /*
     * TensorFlow Lite's names can repeat, and its scales need not be listed, so it gives the
     * tensors. One that is listed has the same data as its copy here.
     */
    const struct tensor *codes;
    const struct tensor *scales; /* NULL if the way that it is quantised is not supported */
    const struct tensor *zeros;  /* may be NULL */
    /* The attributes of these names, or their defaults. */
    int64_t axis;
    int64_t block_size;
    int64_t bits;
    int64_t k;
    int64_t n;
};

#endif
