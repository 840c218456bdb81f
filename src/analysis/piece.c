#include "analysis/piece.h"

#include "dtype/decode.h"
#include "dtype/floats.h"

uint64_t bytes_of(enum dtype type, uint64_t count)
{
    uint64_t bytes = 0;

    dtype_bytes(type, count, &bytes);
    return bytes;
}

void piece_decode(struct piece piece, size_t count, double *real, double *imaginary)
{
    if (piece.type == DTYPE_C64) {
        for (size_t i = 0; i < count; i++) {
            real[i] = load_f32(piece.bytes + 8 * i);
            imaginary[i] = load_f32(piece.bytes + 8 * i + 4);
        }
    } else if (piece.type == DTYPE_C128) {
        for (size_t i = 0; i < count; i++) {
            real[i] = load_f64(piece.bytes + 16 * i);
            imaginary[i] = load_f64(piece.bytes + 16 * i + 8);
        }
    } else {
        decode_doubles(piece.type, piece.bytes,
                       (size_t)divide_up(count, dtype_info(piece.type)->block_elements), real);
    }
}
