#include "dtype/dtype.h"

#include "util/checked.h"

static const struct dtype_info types[DTYPE_COUNT] = {
    [DTYPE_F64] = {"f64", "<f8", "F64", CLASS_FLOAT, 1, 8},
    [DTYPE_F32] = {"f32", "<f4", "F32", CLASS_FLOAT, 1, 4},
    [DTYPE_F16] = {"f16", "<f2", "F16", CLASS_FLOAT, 1, 2},
    [DTYPE_BF16] = {"bf16", NULL, "BF16", CLASS_FLOAT, 1, 2},
    [DTYPE_I64] = {"i64", "<i8", "I64", CLASS_SIGNED, 1, 8},
    [DTYPE_I32] = {"i32", "<i4", "I32", CLASS_SIGNED, 1, 4},
    [DTYPE_I16] = {"i16", "<i2", "I16", CLASS_SIGNED, 1, 2},
    [DTYPE_I8] = {"i8", "|i1", "I8", CLASS_SIGNED, 1, 1},
    [DTYPE_U64] = {"u64", "<u8", "U64", CLASS_UNSIGNED, 1, 8},
    [DTYPE_U32] = {"u32", "<u4", "U32", CLASS_UNSIGNED, 1, 4},
    [DTYPE_U16] = {"u16", "<u2", "U16", CLASS_UNSIGNED, 1, 2},
    [DTYPE_U8] = {"u8", "|u1", "U8", CLASS_UNSIGNED, 1, 1},
    [DTYPE_BOOL] = {"bool", "|b1", "BOOL", CLASS_BOOL, 1, 1},
    [DTYPE_C64] = {"c64", "<c8", "C64", CLASS_COMPLEX, 1, 8},
    [DTYPE_C128] = {"c128", "<c16", NULL, CLASS_COMPLEX, 1, 16},
    [DTYPE_F8_E4M3FN] = {"f8_e4m3fn", NULL, "F8_E4M3", CLASS_FLOAT, 1, 1},
    [DTYPE_F8_E4M3FNUZ] = {"f8_e4m3fnuz", NULL, "F8_E4M3FNUZ", CLASS_FLOAT, 1, 1},
    [DTYPE_F8_E5M2] = {"f8_e5m2", NULL, "F8_E5M2", CLASS_FLOAT, 1, 1},
    [DTYPE_F8_E5M2FNUZ] = {"f8_e5m2fnuz", NULL, "F8_E5M2FNUZ", CLASS_FLOAT, 1, 1},
    [DTYPE_F8_E8M0] = {"f8_e8m0", NULL, "F8_E8M0", CLASS_FLOAT, 1, 1},
    [DTYPE_F8_E3M4] = {"f8_e3m4", NULL, NULL, CLASS_FLOAT, 1, 1},
    [DTYPE_F8_E4M3] = {"f8_e4m3", NULL, NULL, CLASS_FLOAT, 1, 1},
    [DTYPE_F8_E4M3B11FNUZ] = {"f8_e4m3b11fnuz", NULL, NULL, CLASS_FLOAT, 1, 1},
    [DTYPE_F6_E2M3] = {"f6_e2m3", NULL, NULL, CLASS_FLOAT, 4, 3},
    [DTYPE_F6_E3M2] = {"f6_e3m2", NULL, NULL, CLASS_FLOAT, 4, 3},
    [DTYPE_F4] = {"f4", NULL, "F4", CLASS_FLOAT, 2, 1},
    [DTYPE_I4] = {"i4", NULL, NULL, CLASS_SIGNED, 2, 1},
    [DTYPE_U4] = {"u4", NULL, NULL, CLASS_UNSIGNED, 2, 1},
    [DTYPE_F6_E2M3_OPAQUE] = {"f6_e2m3", NULL, "F6_E2M3", CLASS_FLOAT, 4, 3},
    [DTYPE_F6_E3M2_OPAQUE] = {"f6_e3m2", NULL, "F6_E3M2", CLASS_FLOAT, 4, 3},
    [DTYPE_Q4_0] = {"q4_0", NULL, NULL, CLASS_BLOCK, 32, 18},
    [DTYPE_Q4_1] = {"q4_1", NULL, NULL, CLASS_BLOCK, 32, 20},
    [DTYPE_Q5_0] = {"q5_0", NULL, NULL, CLASS_BLOCK, 32, 22},
    [DTYPE_Q5_1] = {"q5_1", NULL, NULL, CLASS_BLOCK, 32, 24},
    [DTYPE_Q8_0] = {"q8_0", NULL, NULL, CLASS_BLOCK, 32, 34},
    [DTYPE_Q8_1] = {"q8_1", NULL, NULL, CLASS_BLOCK, 32, 36},
    [DTYPE_Q2_K] = {"q2_k", NULL, NULL, CLASS_BLOCK, 256, 84},
    [DTYPE_Q3_K] = {"q3_k", NULL, NULL, CLASS_BLOCK, 256, 110},
    [DTYPE_Q4_K] = {"q4_k", NULL, NULL, CLASS_BLOCK, 256, 144},
    [DTYPE_Q5_K] = {"q5_k", NULL, NULL, CLASS_BLOCK, 256, 176},
    [DTYPE_Q6_K] = {"q6_k", NULL, NULL, CLASS_BLOCK, 256, 210},
    [DTYPE_Q8_K] = {"q8_k", NULL, NULL, CLASS_BLOCK, 256, 292},
    [DTYPE_IQ2_XXS] = {"iq2_xxs", NULL, NULL, CLASS_BLOCK, 256, 66},
    [DTYPE_IQ2_XS] = {"iq2_xs", NULL, NULL, CLASS_BLOCK, 256, 74},
    [DTYPE_IQ3_XXS] = {"iq3_xxs", NULL, NULL, CLASS_BLOCK, 256, 98},
    [DTYPE_IQ1_S] = {"iq1_s", NULL, NULL, CLASS_BLOCK, 256, 50},
    [DTYPE_IQ4_NL] = {"iq4_nl", NULL, NULL, CLASS_BLOCK, 32, 18},
    [DTYPE_IQ3_S] = {"iq3_s", NULL, NULL, CLASS_BLOCK, 256, 110},
    [DTYPE_IQ2_S] = {"iq2_s", NULL, NULL, CLASS_BLOCK, 256, 82},
    [DTYPE_IQ4_XS] = {"iq4_xs", NULL, NULL, CLASS_BLOCK, 256, 136},
    [DTYPE_IQ1_M] = {"iq1_m", NULL, NULL, CLASS_BLOCK, 256, 56},
    [DTYPE_TQ1_0] = {"tq1_0", NULL, NULL, CLASS_BLOCK, 256, 54},
    [DTYPE_TQ2_0] = {"tq2_0", NULL, NULL, CLASS_BLOCK, 256, 66},
    [DTYPE_MXFP4] = {"mxfp4", NULL, NULL, CLASS_BLOCK, 32, 17},
    [DTYPE_NVFP4] = {"nvfp4", NULL, NULL, CLASS_BLOCK, 64, 36},
    [DTYPE_Q1_0] = {"q1_0", NULL, NULL, CLASS_BLOCK, 128, 18},
    [DTYPE_Q2_0] = {"q2_0", NULL, NULL, CLASS_BLOCK, 64, 18},
};

const struct dtype_info *dtype_info(enum dtype type)
{
    return &types[type];
}

bool dtype_bytes(enum dtype type, uint64_t count, uint64_t *bytes)
{
    const struct dtype_info *info = &types[type];
    uint64_t rest = count % info->block_elements;

    if (rest && info->class == CLASS_BLOCK)
        return false;
    return mul_u64(count / info->block_elements, info->block_bytes, bytes) &&
           add_u64(*bytes, divide_up(rest * info->block_bytes, info->block_elements), bytes);
}

bool dtype_decodable(enum dtype type)
{
    return types[type].class != CLASS_COMPLEX && type != DTYPE_F6_E2M3_OPAQUE &&
           type != DTYPE_F6_E3M2_OPAQUE;
}
