/* The commonest types with AVX2 and F16C. Each kernel gives the bits of its portable twin. */
#include "dtype/kernels.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>
#include <pthread.h>

AVX2 static inline __m128i load_16(const uint8_t *bytes)
{
    return _mm_loadu_si128((const void *)bytes);
}

AVX2 static inline __m256i load_32(const uint8_t *bytes)
{
    return _mm256_loadu_si256((const void *)bytes);
}

AVX2 static inline __m256i widen_unsigned(const uint8_t *bytes)
{
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)bytes));
}

AVX2 static inline __m256 signed_floats(const void *bytes)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes)));
}

/* This makes a signalling NaN quiet, as the multiplication that follows would. */
AVX2 static inline __m256 spread_f16(const uint8_t *bytes)
{
    return _mm256_cvtph_ps(_mm_set1_epi16((short)load_le16(bytes)));
}

AVX2 static void from_f16(const uint8_t *restrict in, size_t count, float *restrict out)
{
    size_t i = 0;

    for (; i + 16 <= count; i += 16) {
        __m256 low = _mm256_cvtph_ps(load_16(in + 2 * i));
        __m256 high = _mm256_cvtph_ps(load_16(in + 2 * i + 16));

        _mm256_storeu_ps(out + i, low);
        _mm256_storeu_ps(out + i + 8, high);
        /* The instruction makes signalling NaNs quiet, and NumPy does not. */
        if (_mm256_movemask_ps(_mm256_cmp_ps(low, high, _CMP_UNORD_Q)))
            for (size_t j = i; j < i + 16; j++)
                out[j] = load_f16(in + 2 * j);
    }
    for (; i < count; i++)
        out[i] = load_f16(in + 2 * i);
}

AVX2 static void from_bf16(const uint8_t *restrict in, size_t count, float *restrict out)
{
    size_t i = 0;

    for (; i + 8 <= count; i += 8) {
        __m256i bits = _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_16(in + 2 * i)), 16);

        _mm256_storeu_ps(out + i, _mm256_castsi256_ps(bits));
    }
    for (; i < count; i++)
        out[i] = load_bf16(in + 2 * i);
}

AVX2 static void from_q4_0(const uint8_t *restrict in, size_t count, float *restrict out)
{
    const __m256i nibble = _mm256_set1_epi32(15);
    const __m256i zero = _mm256_set1_epi32(8);

    for (; count--; in += 18, out += 32) {
        __m256 scale = spread_f16(in);

        for (int i = 0; i < 16; i += 8) {
            __m256i bytes = widen_unsigned(in + 2 + i);
            __m256i low = _mm256_sub_epi32(_mm256_and_si256(bytes, nibble), zero);
            __m256i high = _mm256_sub_epi32(_mm256_srli_epi32(bytes, 4), zero);

            _mm256_storeu_ps(out + i, _mm256_mul_ps(scale, _mm256_cvtepi32_ps(low)));
            _mm256_storeu_ps(out + 16 + i, _mm256_mul_ps(scale, _mm256_cvtepi32_ps(high)));
        }
    }
}

AVX2 static void from_q8_0(const uint8_t *restrict in, size_t count, float *restrict out)
{
    for (; count--; in += 34, out += 32) {
        __m256 scale = spread_f16(in);

#pragma GCC unroll 4
        for (int i = 0; i < 32; i += 8)
            _mm256_storeu_ps(out + i, _mm256_mul_ps(scale, signed_floats(in + 2 + i)));
    }
}

AVX2 static inline void put_lowered(float scale, __m256i codes, float minimum, float *out)
{
    __m256 scaled = _mm256_mul_ps(_mm256_set1_ps(scale), _mm256_cvtepi32_ps(codes));

    _mm256_storeu_ps(out, _mm256_sub_ps(scaled, _mm256_set1_ps(minimum)));
}

AVX2 static void from_q4_k(const uint8_t *restrict in, size_t count, float *restrict out)
{
    const __m256i nibble = _mm256_set1_epi32(15);

    for (; count--; in += 144) {
        uint8_t factors[2][8];
        float scales[8];
        float minimums[8];

        unpack_k_scales(in + 4, factors[0], factors[1]);
        _mm256_storeu_ps(scales, _mm256_mul_ps(spread_f16(in), signed_floats(factors[0])));
        _mm256_storeu_ps(minimums, _mm256_mul_ps(spread_f16(in + 2), signed_floats(factors[1])));
        for (int group = 0; group < 8; group += 2, out += 64) {
#pragma GCC unroll 4
            for (int i = 0; i < 32; i += 8) {
                __m256i bytes = widen_unsigned(in + 16 + 16 * group + i);

                put_lowered(scales[group], _mm256_and_si256(bytes, nibble), minimums[group],
                            out + i);
                put_lowered(scales[group + 1], _mm256_srli_epi32(bytes, 4), minimums[group + 1],
                            out + 32 + i);
            }
        }
    }
}

/* Joins the low nibble of each of "nibbles" to bits 4 and 5 of "tops", and takes 32 away. */
AVX2 static inline void store_q6_codes(__m256i nibbles, __m256i tops, int8_t *codes)
{
    __m256i joined = _mm256_or_si256(_mm256_and_si256(nibbles, _mm256_set1_epi8(0x0f)),
                                     _mm256_and_si256(tops, _mm256_set1_epi8(0x30)));

    _mm256_storeu_si256((void *)codes, _mm256_sub_epi8(joined, _mm256_set1_epi8(32)));
}

AVX2 static void from_q6_k(const uint8_t *restrict in, size_t count, float *restrict out)
{
    for (; count--; in += 210, out += 256) {
        __m256 scale = spread_f16(in + 208);
        int8_t codes[256];
        float scales[16];

        for (int half = 0; half < 2; half++) {
            __m256i first = load_32(in + 64 * half);
            __m256i second = load_32(in + 64 * half + 32);
            __m256i tops = load_32(in + 128 + 32 * half);
            int8_t *to = codes + 128 * half;

            store_q6_codes(first, _mm256_slli_epi16(tops, 4), to);
            store_q6_codes(second, _mm256_slli_epi16(tops, 2), to + 32);
            store_q6_codes(_mm256_srli_epi16(first, 4), tops, to + 64);
            store_q6_codes(_mm256_srli_epi16(second, 4), _mm256_srli_epi16(tops, 2), to + 96);
            _mm256_storeu_ps(scales + 8 * half,
                             _mm256_mul_ps(scale, signed_floats(in + 192 + 8 * half)));
        }
#pragma GCC unroll 8
        for (int i = 0; i < 256; i += 8)
            _mm256_storeu_ps(
                out + i, _mm256_mul_ps(_mm256_set1_ps(scales[i / 16]), signed_floats(codes + i)));
    }
}

AVX2 static void from_i8(const uint8_t *restrict in, size_t count, float *restrict out)
{
    size_t i = 0;

    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, signed_floats(in + i));
    for (; i < count; i++)
        out[i] = (int8_t)in[i];
}

/* Moved into an f16's place, the bits of a number mean a 256th of it, subnormal or not. */
AVX2 static void from_e4m3fn(const uint8_t *restrict in, size_t count, float *restrict out)
{
    const float *values = small_values(DTYPE_F8_E4M3FN);
    const __m256 rebias = _mm256_set1_ps(256);
    size_t i = 0;

    for (; i + 16 <= count; i += 16) {
        __m128i codes = load_16(in + i);
        __m256i halves = _mm256_andnot_si256(_mm256_set1_epi16(0x4000),
                                             _mm256_slli_epi16(_mm256_cvtepi8_epi16(codes), 7));
        __m128i nans =
            _mm_cmpeq_epi8(_mm_or_si128(codes, _mm_set1_epi8(INT8_MIN)), _mm_set1_epi8(-1));

        _mm256_storeu_ps(out + i,
                         _mm256_mul_ps(_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), rebias));
        _mm256_storeu_ps(
            out + i + 8,
            _mm256_mul_ps(_mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)), rebias));
        if (_mm_movemask_epi8(nans))
            for (size_t j = i; j < i + 16; j++)
                out[j] = values[in[j]];
    }
    for (; i < count; i++)
        out[i] = values[in[i]];
}

static bool usable;

static void ask_processor(void)
{
    unsigned eax, ebx, ecx, edx;

    /* The builtin also asks whether the kernel saves these registers, but not all know "f16c". */
    usable = __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
             (ecx & bit_F16C);
}

bool avx2_usable(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, ask_processor);
    return usable;
}

run_kernel avx2_kernel(enum dtype type)
{
    static const run_kernel kernels[DTYPE_COUNT] = {
        [DTYPE_F16] = from_f16,          [DTYPE_BF16] = from_bf16, [DTYPE_Q4_0] = from_q4_0,
        [DTYPE_Q8_0] = from_q8_0,        [DTYPE_Q4_K] = from_q4_k, [DTYPE_Q6_K] = from_q6_k,
        [DTYPE_F8_E4M3FN] = from_e4m3fn, [DTYPE_I8] = from_i8,
    };

    return avx2_usable() ? kernels[type] : NULL;
}

#else

run_kernel avx2_kernel(enum dtype type)
{
    (void)type;
    return NULL;
}

#endif
