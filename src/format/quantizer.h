/* A node of an ONNX graph that quantises or dequantises: it says which tensors belong together. */
#ifndef FORMAT_QUANTIZER_H
#define FORMAT_QUANTIZER_H

#include <stdint.h>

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
    const char *inputs[QUANTIZER_INPUTS]; /* NULL where one is left out */
    /* The attributes of these names, or their defaults. */
    int64_t axis;
    int64_t block_size;
    int64_t bits;
    int64_t k;
    int64_t n;
};

#endif
