/* The rows of the format table. A parser that finds its file to be something else clears format. */
#ifndef FORMAT_KINDS_H
#define FORMAT_KINDS_H

#include "format/format.h"

enum format_rank {
    RANK_TENSOR_CACHE,
    RANK_SAFETENSORS,
    RANK_GGUF,
    RANK_PYTORCH,
    RANK_ONNX,
    RANK_TFJS,
    RANK_NPZ,
};

extern const struct format format_tensor_cache;
extern const struct format format_safetensors;
extern const struct format format_gguf;
extern const struct format format_pytorch;
extern const struct format format_onnx;
extern const struct format format_tfjs;
extern const struct format format_npz;

/* What a file's name says that it is, as in "is not a GGUF file"; NULL if it promises nothing. */
const char *format_promised(const char *name);

#define DOWNLOAD_AGAIN "download or copy it again"

#endif
