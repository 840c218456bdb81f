/* The table of formats. */
#include "format/format.h"

/* Files are offered to them in this order, so those with a magic number come first. */
/* clang-format off */
#define FORMATS(ROW) \
    ROW(format_tensor_cache) \
    ROW(format_tfjs) \
    ROW(format_gguf) \
    ROW(format_tflite) \
    ROW(format_tensorflow) \
    ROW(format_keras) \
    ROW(format_npz) \
    ROW(format_pytorch) \
    ROW(format_tar) \
    ROW(format_safetensors) \
    ROW(format_dcp) \
    ROW(format_dcp_safetensors) \
    ROW(format_ranks) \
    ROW(format_zero) \
    ROW(format_onnx) \
    ROW(format_pickle) \
    ROW(format_early_orbax) \
    ROW(format_flax) \
    ROW(format_orbax)
/* clang-format on */

#define DECLARE(row) extern const struct format row;
#define ADDRESS(row) &(row),

FORMATS(DECLARE)

const struct format *const formats[] = {FORMATS(ADDRESS) NULL};
