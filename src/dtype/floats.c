#include "dtype/floats.h"

#include <math.h>
#include <pthread.h>

/* What a format does with its special codes. */
enum specials {
    SPECIALS_IEEE,  /* the top exponent holds the infinities and NaNs */
    SPECIALS_FN,    /* all ones is NaN, with either sign */
    SPECIALS_FNUZ,  /* negative zero is the one NaN */
    SPECIALS_NONE,  /* every code is a number */
    SPECIALS_SCALE, /* no sign, no zero and no subnormals; all ones is NaN */
};

struct minifloat {
    enum dtype type;
    int exponent_bits;
    int mantissa_bits;
    int bias;
    enum specials specials;
};

static const struct minifloat half = {DTYPE_F16, 5, 10, 15, SPECIALS_IEEE};
static const struct minifloat brain = {DTYPE_BF16, 8, 7, 127, SPECIALS_IEEE};

static const struct minifloat smalls[] = {
    {DTYPE_F8_E4M3FN, 4, 3, 7, SPECIALS_FN},    {DTYPE_F8_E4M3FNUZ, 4, 3, 8, SPECIALS_FNUZ},
    {DTYPE_F8_E5M2, 5, 2, 15, SPECIALS_IEEE},   {DTYPE_F8_E5M2FNUZ, 5, 2, 16, SPECIALS_FNUZ},
    {DTYPE_F8_E8M0, 8, 0, 127, SPECIALS_SCALE}, {DTYPE_F8_E3M4, 3, 4, 3, SPECIALS_IEEE},
    {DTYPE_F8_E4M3, 4, 3, 7, SPECIALS_IEEE},    {DTYPE_F8_E4M3B11FNUZ, 4, 3, 11, SPECIALS_FNUZ},
    {DTYPE_F6_E2M3, 2, 3, 1, SPECIALS_NONE},    {DTYPE_F6_E3M2, 3, 2, 3, SPECIALS_NONE},
    {DTYPE_F4, 2, 1, 1, SPECIALS_NONE},
};

static float tables[COUNT_OF(smalls)][256];

static const struct minifloat *find_small(enum dtype type)
{
    for (size_t i = 0; i < COUNT_OF(smalls); i++)
        if (smalls[i].type == type)
            return &smalls[i];
    return NULL;
}

static inline uint32_t sign_bit(const struct minifloat *format)
{
    return 1U << (format->exponent_bits + format->mantissa_bits);
}

static inline uint32_t top_exponent(const struct minifloat *format)
{
    return sign_bit(format) - (1U << format->mantissa_bits);
}

/* As in ml_dtypes, a NaN keeps its sign and loses its payload. */
static float value_of(const struct minifloat *format, uint32_t code)
{
    uint32_t magnitude = code & (sign_bit(format) - 1);
    bool all_ones = magnitude == sign_bit(format) - 1;
    int exponent = (int)(magnitude >> format->mantissa_bits);
    uint32_t mantissa = magnitude & ((1U << format->mantissa_bits) - 1);
    float value;

    if (format->specials == SPECIALS_SCALE)
        return all_ones ? NAN : ldexpf(1, exponent - format->bias);
    if (format->specials == SPECIALS_IEEE && magnitude >= top_exponent(format))
        value = mantissa ? NAN : INFINITY;
    else if ((format->specials == SPECIALS_FN && all_ones) ||
             (format->specials == SPECIALS_FNUZ && code == sign_bit(format)))
        value = NAN;
    else if (exponent == 0)
        value = ldexpf((float)mantissa, 1 - format->bias - format->mantissa_bits);
    else
        value = ldexpf((float)(mantissa + (1U << format->mantissa_bits)),
                       exponent - format->bias - format->mantissa_bits);
    return copysignf(value, code & sign_bit(format) ? -1 : 1);
}

static void fill_tables(void)
{
    for (size_t i = 0; i < COUNT_OF(smalls); i++)
        for (uint32_t code = 0; code < COUNT_OF(tables[i]); code++)
            tables[i][code] = value_of(&smalls[i], code);
}

const float *small_values(enum dtype type)
{
    static const float i4[] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
    static const float u4[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct minifloat *format = find_small(type);

    if (!format)
        return type == DTYPE_I4 ? i4 : type == DTYPE_U4 ? u4 : NULL;
    pthread_once(&once, fill_tables);
    return tables[format - smalls];
}

/* The code nearest to a magnitude, as if the format's exponents went on for ever. */
static inline uint64_t nearest_code(const struct minifloat *format, double magnitude)
{
    const int dropped = 52 - format->mantissa_bits;
    const uint64_t rebias = (uint64_t)(1023 - format->bias) << 52;
    uint64_t bits = load_le64(&magnitude);

    if (format->specials != SPECIALS_SCALE && bits < rebias + (1ULL << 52)) {
        /* The last bit of this sum is worth the least subnormal, so adding does the rounding. */
        uint64_t anchor = rebias + ((uint64_t)(dropped + 1) << 52);
        double sum = magnitude + load_f64(&anchor);

        return load_le64(&sum) - anchor;
    }
    bits = bits > rebias ? bits - rebias : 0;
    return (bits + (1ULL << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline uint32_t code_of(const struct minifloat *format, double value)
{
    uint32_t sign = signbit(value) && format->specials != SPECIALS_SCALE ? sign_bit(format) : 0;
    uint64_t code = nearest_code(format, fabs(value));

    if (format->specials == SPECIALS_IEEE) {
        uint32_t quiet = isnan(value) ? (1U << format->mantissa_bits) / 2 : 0;

        return sign | (uint32_t)min_u64(code, top_exponent(format)) | quiet;
    }
    if (format->specials == SPECIALS_FNUZ && (code == 0 || code >= sign_bit(format)))
        return code ? sign_bit(format) : 0;
    return sign | (uint32_t)min_u64(code, sign_bit(format) - 1);
}

static inline void round_to_16(const struct minifloat *format, const double *values, size_t count,
                               uint8_t *out)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t code = (uint16_t)code_of(format, values[i]);

        memcpy(out + i * sizeof code, &code, sizeof code);
    }
}

static void round_to_small(const struct minifloat *format, const double *values, size_t count,
                           uint8_t *out)
{
    const struct dtype_info *info = dtype_info(format->type);
    const unsigned bits = 8U * info->block_bytes / info->block_elements;

    for (size_t i = 0; i < count; i += info->block_elements, out += info->block_bytes) {
        uint32_t block = 0;

        for (unsigned j = 0; j < info->block_elements; j++)
            block |= code_of(format, values[i + j]) << j * bits;
        memcpy(out, &block, info->block_bytes);
    }
}

void round_doubles(enum dtype type, const double *values, size_t count, uint8_t *out)
{
    const struct minifloat *small = find_small(type);

    if (small) {
        round_to_small(small, values, count, out);
    } else if (type == DTYPE_F16) {
        round_to_16(&half, values, count, out);
    } else if (type == DTYPE_BF16) {
        round_to_16(&brain, values, count, out);
    } else if (type == DTYPE_F32) {
        for (size_t i = 0; i < count; i++) {
            float value = (float)values[i];

            memcpy(out + i * sizeof value, &value, sizeof value);
        }
    } else {
        memcpy(out, values, count * sizeof *values);
    }
}

/* A bfloat16 is the upper half of a float32, so a carry from the lower half does the rounding. */
static inline uint32_t brain_code_of(float value)
{
    uint32_t bits = load_le32(&value);

    return isnan(value) ? code_of(&brain, value) : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void narrow_floats(enum dtype type, const float *values, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t code =
            (uint16_t)(type == DTYPE_F16 ? code_of(&half, values[i]) : brain_code_of(values[i]));

        memcpy(out + i * sizeof code, &code, sizeof code);
    }
}
