/*
 * What a quantisation scheme is written against. A scheme is one file, and one row of table.c. It
 * says which tensors are the parts of a module, and puts the weight together from values/values.h.
 *
 * Its functions fail with EINVAL for a module that does not fit, which is then listed and fails to
 * open, and with ENOTSUP to refuse the whole checkpoint.
 */
#ifndef DERIVE_SCHEMES_SCHEME_H
#define DERIVE_SCHEMES_SCHEME_H

#include "derive/model_config.h"
#include "derive/naming.h"
#include "derive/settings.h"
#include "derive/values/values.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/map.h"
#include "util/text.h"

/* What has become of one stored tensor. */
struct fate {
    bool folded;           /* it is a part, and is not listed */
    struct weight *weight; /* listed in its place; may be NULL */
    struct weight *owner;  /* of which it is a part; may be NULL */
};

struct weight {
    struct tensor tensor;   /* its data is float32, and its type DTYPE_COUNT for the model's own */
    const char *why_broken; /* if it has no data */
};

/* The dequantising of one checkpoint. */
struct unpacking {
    const struct derivation *job;
    const struct checkpoint *base;
    const tensor_list *tensors; /* as they are stored */
    const char *title;          /* of the scheme */
    const cJSON *settings;      /* NULL if the scheme is a format's own */
    const struct model_config *model;
    bool conv1d; /* the model has GPT-2's layers */
    struct error *error;

    struct map by_name;
    struct fate *fates;
    size_t weights;
    struct buf name; /* scratch */
};

struct scheme {
    const char *title;
    const char *methods; /* the values of quant_method that name it; or NULL, and then ... */
    const char *format;  /* ... it is this format's own, for a checkpoint that has a variant */
    const char *keys;    /* of its settings: those that it reads, and those that are harmless */
    int (*unpack)(struct unpacking *all);
    bool in_f32; /* the stored checkpoint's f32/ shows its weights too, unrounded */
    /* Sets the variant, if that is not the list of quantizers that the format has found. */
    int (*recognise)(const struct derivation *job, struct checkpoint *checkpoint,
                     struct error *error);
};

extern const struct scheme scheme_awq, scheme_bitsandbytes, scheme_compressed_tensors, scheme_fp8,
    scheme_gptq, scheme_mlc, scheme_mlx, scheme_modelopt, scheme_mxfp4, scheme_onnx, scheme_tflite;

/* The scheme of a safetensors file that has this key in its own metadata. */
#define HEADER_SETTINGS "_quantization_metadata"
extern const struct scheme scheme_header;

/* These give NULL if there is none. */
const struct scheme *scheme_of_method(const char *method);
const struct scheme *scheme_of_format(const char *format);

/* Fails with ENOTSUP, and quotes the setting. */
int refuse_setting(const struct unpacking *all, const cJSON *settings, const char *key);
/* settings_check, for an object within the settings. */
int check_keys(const struct unpacking *all, const cJSON *settings, const char *keys);

/* Narrow integers, and floats of 8 bits or fewer. */
bool holds_codes(const struct tensor *tensor);
/* Whether some codes have a scale that is named after them. It is asked before a scheme has run. */
bool has_scaled_codes(struct unpacking *all);
/* After it has, such codes are listed and fail to open. */
int break_leftover_codes(struct unpacking *all);

/* ---- Modules ---- */

enum {
    MODULE_PARTS_MAX = 8
};

struct module {
    struct unpacking *all;
    struct arena *arena;
    const void *context;          /* the scheme's */
    const struct tensor *claimed; /* the part that it was found by */
    const char *name;             /* what the names of its parts start with; no NUL ends it */
    size_t name_length;
    const struct tensor *parts[MODULE_PARTS_MAX];
    size_t part_count;
    const char *missing; /* the first part that is needed and not there */

    /* The scheme sets these. The shape comes first, since a module that does not fit is listed. */
    const char *suffix; /* of the weight's name; "" by default */
    size_t rank;
    uint64_t shape[TENSOR_RANK_MAX];
    enum dtype type;             /* DTYPE_COUNT, by default, for the model's own */
    const struct reader *values; /* float32; NULL if memory ran out */
};

#define NO_MODULE NO_SUFFIX

/* The length of the name of the module that the tensor is a part of, or NO_MODULE. */
typedef size_t (*module_claim)(struct unpacking *all, const struct tensor *tensor);
/* It looks up all the parts before it judges any, so that none is left over to be listed. */
typedef int (*module_unpack)(struct module *module);

int unpack_modules(struct unpacking *all, module_claim claim, module_unpack unpack,
                   const void *context);
/* The module that is named by the start of this tensor's name. */
int unpack_module(struct unpacking *all, const struct tensor *tensor, size_t name_length,
                  module_unpack unpack, const void *context);

/* Makes a weight fail to open, for the reason in all->error, which becomes a problem too. */
int weight_break(const struct unpacking *all, struct weight *weight);

/* The tensor whose name is length bytes of this one and then the suffix, or NULL. */
const struct tensor *stored_tensor(struct unpacking *all, const char *name, size_t length,
                                   const char *suffix);
struct fate *fate_of(const struct unpacking *all, const struct tensor *tensor);
/* length_before, of its name. */
size_t name_before(const struct tensor *tensor, const char *suffixes);

/* These make a tensor a part. They give NULL if it is not there. */
const struct tensor *module_adopt(struct module *module, const struct tensor *part);
const struct tensor *module_part(struct module *module, const char *suffix);
const struct tensor *module_need(struct module *module, const char *suffix);
/* Whether every part that it needs is there, and none is empty. */
bool module_is_whole(const struct module *module);
/* Fails with EINVAL, and describes the parts. */
int module_misfit(const struct module *module);

void module_is_matrix(struct module *module, uint64_t rows, uint64_t columns);
/* A part's shape, with the last axis scaled. Does nothing for NULL. */
void module_is_like(struct module *module, const struct tensor *part, uint64_t times,
                    uint64_t over);
uint64_t module_columns(const struct module *module);
/* Of all the matrices of a stack together. */
uint64_t module_rows(const struct module *module);
/* The bytes of a small part, in the arena and followed by a NUL, before the file is checked. */
const void *module_read_unverified(struct module *module, const struct tensor *part);
/* A grouping by a part of one i32 for each column. */
const struct grouping *module_grouping(struct module *module, const struct tensor *indices,
                                       uint64_t groups, uint64_t size, bool may_be_unset);
/* GPT-2's own layers are [in, out], and some quantisers store their transposes. */
bool module_is_conv1d(const struct module *module);
void module_transpose(struct module *module);

bool is_matrix(const struct tensor *tensor, enum dtype type);
bool has_shape(const struct tensor *tensor, uint64_t rows, uint64_t columns);
/* Whether a tensor has this shape, but that along one axis it has one element for "size" of it. */
bool has_groups_of(const struct tensor *tensor, const uint64_t *shape, size_t rank, size_t axis,
                   uint64_t size);
bool holds_floats(const struct tensor *tensor);
bool holds_float8(const struct tensor *tensor);

/* ---- Schemes with a scale beside each weight: X and X_scale ---- */

struct block_size {
    uint64_t rows;
    uint64_t columns;
};

/* What a configuration says that scales may cover. */
struct block_sizes {
    size_t count;
    struct block_size items[16];
};

/* Adds a setting such as [128, 128]. False if it is neither that nor null. */
bool block_sizes_read(struct block_sizes *sizes, const cJSON *pair);
bool block_sizes_add(struct block_sizes *sizes, struct block_size size);
/* How these scales lie over the module's shape. False if they cannot, or could in two ways. */
bool module_grid(const struct module *module, const struct tensor *scales,
                 const struct block_sizes *sizes, struct grid *grid);
/* A module_claim for weights of 8 bits, and for their parts with these suffixes. */
size_t claim_scaled(struct unpacking *all, const struct tensor *tensor, const char *suffixes);
/* Leaves out the scales and zero points that describe activations. */
void fold_activation_scales(struct unpacking *all);
/* These three set the module's shape and values, from parts that it may lack. */
int unpack_float8(struct module *module, const struct tensor *weight, const struct tensor *scales,
                  enum operation operation, const struct block_sizes *sizes);
/* E2M1 codes with a scale for each 32. */
int unpack_mxfp4(struct module *module, const struct tensor *packed, const struct tensor *scales);
/* The same with one for each 16, to which the operation applies a global one. */
int unpack_nvfp4(struct module *module, const struct tensor *packed, const struct tensor *scales,
                 enum operation operation, const struct tensor *global);
/* The values of E2M1 codes that fill the module's shape. */
const struct reader *module_e2m1(const struct module *module, const struct tensor *packed);
/* The values of scales, of which bytes are read as this type. */
const struct reader *scale_floats(struct arena *arena, const struct tensor *scales,
                                  enum dtype byte_type);

#endif
