#include "reader/transpose.h"

#include "util/checked.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))

enum {
    STRIP = 128, /* rows of the source whose cache lines are in use at once */
    VECTOR_BYTES = 16,
    LINE_BYTES = 64,
};

/* Inlined with a constant unit, so that each memcpy is one move. */
static ALWAYS_INLINE void copy_units(struct axis inner, struct axis outer, size_t unit,
                                     const uint8_t *from, uint8_t *to)
{
    for (uint64_t j = 0; j < outer.count; j++)
        for (uint64_t i = 0; i < inner.count; i++)
            memcpy(to + j * outer.to + i * inner.to, from + j * outer.from + i * inner.from, unit);
}

#ifdef __SSE2__

static ALWAYS_INLINE void interleave(__m128i a, __m128i b, size_t unit, __m128i *out)
{
    out[0] = unit == 1   ? _mm_unpacklo_epi8(a, b)
             : unit == 2 ? _mm_unpacklo_epi16(a, b)
             : unit == 4 ? _mm_unpacklo_epi32(a, b)
                         : _mm_unpacklo_epi64(a, b);
    out[1] = unit == 1   ? _mm_unpackhi_epi8(a, b)
             : unit == 2 ? _mm_unpackhi_epi16(a, b)
             : unit == 4 ? _mm_unpackhi_epi32(a, b)
                         : _mm_unpackhi_epi64(a, b);
}

/* Interleaving the two halves of n rows, log2(n) times over, transposes them. */
static ALWAYS_INLINE void transpose_square(const uint8_t *from, uint64_t from_pitch, size_t unit,
                                           uint8_t *to, uint64_t to_pitch)
{
    const size_t side = VECTOR_BYTES / unit;
    __m128i rows[VECTOR_BYTES];
    __m128i mixed[VECTOR_BYTES];

#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        rows[i] = _mm_loadu_si128((const void *)(from + i * from_pitch));
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctzl(side); round++) {
#pragma GCC unroll 8
        for (size_t i = 0; i < side / 2; i++)
            interleave(rows[i], rows[i + side / 2], unit, &mixed[2 * i]);
#pragma GCC unroll 16
        for (size_t i = 0; i < side; i++)
            rows[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < side; i++)
        _mm_storeu_si128((void *)(to + i * to_pitch), rows[i]);
}

/* An ordinary store would first fetch its line from memory, which costs more than all the rest. */
static inline void write_distant(uint8_t *to, const uint8_t *from, size_t length)
{
    size_t at = (size_t)min_u64(length, -(uintptr_t)to % LINE_BYTES);

    if (at)
        memcpy(to, from, at);
    for (; at + LINE_BYTES <= length; at += LINE_BYTES)
        for (size_t i = at; i < at + LINE_BYTES; i += VECTOR_BYTES)
            _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
    if (at < length)
        memcpy(to + at, from + at, length - at);
}

static inline void finish_distant_writes(void)
{
    _mm_sfence();
}

#else

static inline void write_distant(uint8_t *to, const uint8_t *from, size_t length)
{
    memcpy(to, from, length);
}

static inline void finish_distant_writes(void)
{
}

static ALWAYS_INLINE void transpose_square(const uint8_t *from, uint64_t from_pitch, size_t unit,
                                           uint8_t *to, uint64_t to_pitch)
{
    const size_t side = VECTOR_BYTES / unit;

    copy_units((struct axis){side, from_pitch, unit}, (struct axis){side, unit, to_pitch}, unit,
               from, to);
}

#endif

/* Fills as many rows of the result as a vector has units. count is a multiple of that number. */
static ALWAYS_INLINE void transpose_band(const struct plane *plane, size_t unit, size_t count,
                                         const uint8_t *from, uint8_t *to)
{
    const size_t side = VECTOR_BYTES / unit;
    const uint64_t from_pitch = plane->inner.from, to_pitch = plane->outer.to;
    const bool staged = plane->distant && count * unit >= LINE_BYTES;
    uint8_t band[STRIP * VECTOR_BYTES];

    for (size_t i = 0; i < count; i += side)
        transpose_square(from + i * from_pitch, from_pitch, unit, (staged ? band : to) + i * unit,
                         staged ? STRIP * unit : to_pitch);
    for (size_t row = 0; staged && row < side; row++)
        write_distant(to + row * to_pitch, band + row * STRIP * unit, count * unit);
}

static ALWAYS_INLINE void copy_strip(const struct plane *plane, size_t unit, const uint8_t *from,
                                     uint8_t *to)
{
    const struct axis inner = plane->inner, outer = plane->outer;
    const size_t side = VECTOR_BYTES / unit;
    bool transposed = inner.to == unit && outer.from == unit;
    uint64_t columns = transposed ? outer.count / side * side : 0;
    size_t rows = (size_t)inner.count / side * side;

    for (uint64_t j = 0; j < columns; j += side)
        transpose_band(plane, unit, rows, from + j * unit, to + j * outer.to);
    if (rows < inner.count)
        copy_units((struct axis){inner.count - rows, inner.from, inner.to},
                   (struct axis){columns, outer.from, outer.to}, unit, from + rows * inner.from,
                   to + rows * inner.to);
    if (columns < outer.count)
        copy_units(inner, (struct axis){outer.count - columns, outer.from, outer.to}, unit,
                   from + columns * outer.from, to + columns * outer.to);
}

void copy_plane(const struct plane *plane, const uint8_t *from, uint8_t *to)
{
    struct plane strip = *plane;

    for (uint64_t i = 0; i < plane->inner.count; i += STRIP) {
        const uint8_t *source = from + i * strip.inner.from;
        uint8_t *target = to + i * strip.inner.to;

        strip.inner.count = min_u64(STRIP, plane->inner.count - i);
        if (strip.unit == 1)
            copy_strip(&strip, 1, source, target);
        else if (strip.unit == 2)
            copy_strip(&strip, 2, source, target);
        else if (strip.unit == 4)
            copy_strip(&strip, 4, source, target);
        else if (strip.unit == 8)
            copy_strip(&strip, 8, source, target);
        else
            copy_units(strip.inner, strip.outer, strip.unit, source, target);
    }
    if (plane->distant)
        finish_distant_writes();
}
