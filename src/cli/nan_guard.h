/* Looks for NaNs in a safetensors file of the tree as it is copied, so that it is read once. */
#ifndef CLI_NAN_GUARD_H
#define CLI_NAN_GUARD_H

#include <stdatomic.h>

#include "tree/tree.h"
#include "util/json.h"

struct float_run {
    uint64_t start; /* in the file */
    uint64_t end;
    enum dtype type;
    struct json_span name;
};

struct nan_guard {
    bool retyped; /* by an option, so that an f16 may have overflowed; the caller sets it */
    atomic_bool said;
    struct buf header;
    VEC(struct float_run) runs; /* in order */
};

/* The caller zeroes the rest, and frees it in any case. */
int nan_guard_start(struct nan_guard *guard, const struct handle *handle, struct read_ctx *ctx,
                    struct error *error);
/* Fails, naming the tensor, if these bytes hold a NaN or an overflow. They split no element. From
 * any thread. */
int nan_guard_check(struct nan_guard *guard, uint64_t offset, const uint8_t *bytes, size_t length,
                    struct error *error);
void nan_guard_free(struct nan_guard *guard);

#endif
