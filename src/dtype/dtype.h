/* The one table of element types. */
#ifndef DTYPE_DTYPE_H
#define DTYPE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum dtype {
    DTYPE_F64,
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_I64,
    DTYPE_I32,
    DTYPE_I16,
    DTYPE_I8,
    DTYPE_U64,
    DTYPE_U32,
    DTYPE_U16,
    DTYPE_U8,
    DTYPE_BOOL,
    DTYPE_C64,
    DTYPE_C128,
    DTYPE_F8_E4M3FN,
    DTYPE_F8_E4M3FNUZ,
    DTYPE_F8_E5M2,
    DTYPE_F8_E5M2FNUZ,
    DTYPE_F8_E8M0,
    DTYPE_F8_E3M4,
    DTYPE_F8_E4M3,
    DTYPE_F8_E4M3B11FNUZ,
    DTYPE_F6_E2M3, /* sub-byte types have the first element in the low bits */
    DTYPE_F6_E3M2,
    DTYPE_F4,
    DTYPE_I4,
    DTYPE_U4,
    DTYPE_F6_E2M3_OPAQUE, /* safetensors does not say in which order these fill their bytes */
    DTYPE_F6_E3M2_OPAQUE,
    DTYPE_Q4_0,
    DTYPE_Q4_1,
    DTYPE_Q5_0,
    DTYPE_Q5_1,
    DTYPE_Q8_0,
    DTYPE_Q8_1,
    DTYPE_Q2_K,
    DTYPE_Q3_K,
    DTYPE_Q4_K,
    DTYPE_Q5_K,
    DTYPE_Q6_K,
    DTYPE_Q8_K,
    DTYPE_IQ2_XXS,
    DTYPE_IQ2_XS,
    DTYPE_IQ3_XXS,
    DTYPE_IQ1_S,
    DTYPE_IQ4_NL,
    DTYPE_IQ3_S,
    DTYPE_IQ2_S,
    DTYPE_IQ4_XS,
    DTYPE_IQ1_M,
    DTYPE_TQ1_0,
    DTYPE_TQ2_0,
    DTYPE_MXFP4,
    DTYPE_NVFP4,
    DTYPE_Q1_0,
    DTYPE_Q2_0,
    DTYPE_COUNT
};

enum dtype_class {
    CLASS_FLOAT,
    CLASS_SIGNED,
    CLASS_UNSIGNED,
    CLASS_BOOL,
    CLASS_COMPLEX,
    CLASS_BLOCK, /* ggml's quantised blocks */
};

struct dtype_info {
    const char *name;        /* the suffix under params/ */
    const char *numpy;       /* a .npy descr such as "<f4", or NULL */
    const char *safetensors; /* such as "F32", or NULL */
    enum dtype_class class;
    uint16_t block_elements; /* 1 for whole-byte types, 2 for 4-bit ones, 4 for 6-bit ones */
    uint16_t block_bytes;
};

const struct dtype_info *dtype_info(enum dtype type);

/* The bytes of count elements. A sub-byte type rounds up. False on overflow or a partial block. */
bool dtype_bytes(enum dtype type, uint64_t count, uint64_t *bytes);

/* Whether values of the type can be decoded to float32. */
bool dtype_decodable(enum dtype type);

#endif
