/* The names that transformers gives to a saved model's tensors as it loads them. */
#ifndef DERIVE_HF_LOADED_H
#define DERIVE_HF_LOADED_H

#include <stdint.h>

#include "util/arena.h"

enum {
    LOADED_NAMES_MAX = 12
};

struct loaded_name {
    const char *name;
    /*
     * 0, unless the name is that of fused experts, [experts, parts * rows, columns]. The saved
     * tensor is then the rows of this part of this expert: of gate_up_proj, 0 is gate and 1 is up.
     */
    unsigned parts;
    unsigned part;
    uint64_t expert;
};

/*
 * Fills in every name that a version of transformers gives it, starting with the saved one. Returns
 * how many, or 0 when memory runs out. model_type is that at the top of config.json, or "".
 */
size_t loaded_names(struct arena *arena, const char *model_type, const char *saved,
                    struct loaded_name names[LOADED_NAMES_MAX]);

#endif
