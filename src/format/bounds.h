/*
 * What a weight file may ask of us, set well above any real model. The header's size is in
 * format.h, and the limits on one tensor and on their number are in tensor.h.
 */
#ifndef FORMAT_BOUNDS_H
#define FORMAT_BOUNDS_H

#include <stdbool.h>
#include <stdint.h>

enum {
    NAME_BYTES_MAX = 256 << 20, /* all the tensor names of one file */
    BAD_RECORDS_MAX = 100000,   /* past this the file is refused whole */
    BAD_RECORDS_NAMED = 50,     /* the rest are only counted, to leave room for other files' */
    METADATA_BYTES_MAX = 16 << 20,
    SIBLINGS_MAX = 1000000, /* the paths in one JSON index */
    TFJS_STRINGS_MAX = 4000000,

    GGUF_ARRAY_SHOWN_MAX = 1024, /* a longer array or string is shown as its type and length */
    GGUF_STRING_SHOWN_MAX = 1 << 20,
    GGUF_ARRAY_DEPTH_MAX = 8,

    PICKLE_OPCODES_MAX = 40000000,
    PICKLE_MEMORY_MAX = 512 << 20,
    PICKLE_STACK_MAX = 4000000,
    PICKLE_MEMO_MAX = 16000000,
    PICKLE_DEPTH_MAX = 1000,
    PICKLE_VISITS_BASE = 2000000, /* shared objects are visited once for each path to them */
    PICKLE_VISITS_PER_OPCODE = 2,

    ZIP_ENTRIES_MAX = 4000000,
    NPY_HEADER_MAX = 65535,

    ONNX_DEPTH_MAX = 64, /* graphs within graphs */
    ONNX_FIELDS_MAX = 50000000,

    EXPANSION_FREE_BYTES = 1 << 30,
    EXPANSION_RATIO_MAX = 100,
};

/* Whether stride 0 or deflate may make this many bytes from so few. */
static inline bool expansion_allowed(uint64_t stored, uint64_t expanded)
{
    return expanded < EXPANSION_FREE_BYTES || expanded / EXPANSION_RATIO_MAX <= stored;
}

#define EXPANSION_LIMIT_TEXT "the limit on expansion (100 times, from 1 GiB up)"

#endif
