/* Tensors' names, and the options that choose, rename and retype tensors. */
#ifndef DERIVE_NAMING_H
#define DERIVE_NAMING_H

#include "derive/derive.h"
#include "util/map.h"

#define NO_SUFFIX SIZE_MAX

/*
 * The length of a name without the first of these space-separated suffixes that ends it, or
 * NO_SUFFIX. ".weight" also ends the name "weight".
 */
size_t length_before(const char *name, size_t length, const char *suffixes);
/* "[320,2560]", returned by value for a message. */
struct shape_text {
    char text[128];
};

struct shape_text shape_text(const struct tensor *tensor);
/* Maps each name to the first tensor that has it. */
int map_tensors(struct map *by_name, const tensor_list *list, struct error *error);

/* Gives a GGUF transformers' names. Fails with EINVAL for a family that is not known. */
int naming_translate(const struct derivation *job, struct checkpoint *checkpoint,
                     struct error *error);
/* Whether select= would keep any of them. */
bool naming_selects_any(const struct derivation *job, const tensor_list *list);
/* Applies exclude=, and select= too if selected. */
void naming_select(const struct derivation *job, bool selected, tensor_list *list);
int naming_rename(const struct derivation *job, tensor_list *list, struct error *error);

/* Gives any tensor that can be decoded a plain float type. False when memory runs out. */
bool tensor_convert(struct arena *arena, struct tensor *tensor, enum dtype type);
/* Gives a plain float tensor the type of dtype=, if there is one. False when memory runs out. */
bool apply_dtype(const struct derivation *job, struct tensor *tensor);

#endif
