#include "format/numpy/types.h"

#include "format/readers.h"
#include "util/checked.h"

static const char *const names[] = {
    [DTYPE_F64] = "float64",
    [DTYPE_F32] = "float32",
    [DTYPE_F16] = "float16",
    [DTYPE_BF16] = "bfloat16",
    [DTYPE_I64] = "int64",
    [DTYPE_I32] = "int32",
    [DTYPE_I16] = "int16",
    [DTYPE_I8] = "int8",
    [DTYPE_U64] = "uint64",
    [DTYPE_U32] = "uint32",
    [DTYPE_U16] = "uint16",
    [DTYPE_U8] = "uint8",
    [DTYPE_BOOL] = "bool",
    [DTYPE_C64] = "complex64",
    [DTYPE_C128] = "complex128",
    [DTYPE_F8_E4M3FN] = "float8_e4m3fn",
    [DTYPE_F8_E4M3FNUZ] = "float8_e4m3fnuz",
    [DTYPE_F8_E5M2] = "float8_e5m2",
    [DTYPE_F8_E5M2FNUZ] = "float8_e5m2fnuz",
    [DTYPE_F8_E8M0] = "float8_e8m0fnu",
    [DTYPE_F8_E3M4] = "float8_e3m4",
    [DTYPE_F8_E4M3] = "float8_e4m3",
    [DTYPE_F8_E4M3B11FNUZ] = "float8_e4m3b11fnuz",
    [DTYPE_F4] = "float4_e2m1fn",
    [DTYPE_I4] = "int4",
    [DTYPE_U4] = "uint4",
};

bool numpy_type_named(const char *name, enum dtype *type)
{
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i] && strcmp(name, names[i]) == 0) {
            *type = (enum dtype)i;
            return true;
        }
    }
    return false;
}

uint64_t numpy_held_bytes(const struct entry *entry)
{
    return entry->count * dtype_info(entry->type)->block_bytes;
}

const struct reader *numpy_packed(struct arena *arena, const struct reader *held, enum dtype type)
{
    return dtype_info(type)->block_elements > 1 ? reader_low_bits(arena, held, type) : held;
}
