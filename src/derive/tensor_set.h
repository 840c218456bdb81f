/* Tensors, with the names of their files. */
#ifndef DERIVE_TENSOR_SET_H
#define DERIVE_TENSOR_SET_H

#include "reader/tensor.h"

struct tensor_set {
    tensor_list list;
    const char **stems; /* a file's name without its suffix */
    uint32_t *slots;    /* a hash table of the stems */
    size_t slot_count;
};

/* Names the files, once the list is complete. */
int tensor_set_index(struct tensor_set *set, struct arena *arena, struct error *error);
/* The tensor whose file has this stem, or NULL. */
const struct tensor *tensor_set_find(const struct tensor_set *set, const char *stem, size_t length);
void tensor_set_free(struct tensor_set *set);

#endif
