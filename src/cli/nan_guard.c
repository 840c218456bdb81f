#include "cli/nan_guard.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "dtype/decode.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    BATCH = 2048
};

/* A complex number is taken as two floats. The sub-byte types have no NaN. */
static bool float_type_named(struct json_span name, enum dtype *type)
{
    for (*type = 0; *type < DTYPE_COUNT; ++*type) {
        const struct dtype_info *info = dtype_info(*type);

        if (info->safetensors && json_string_equals(name, info->safetensors)) {
            *type = *type == DTYPE_C64 ? DTYPE_F32 : *type;
            return dtype_info(*type)->class == CLASS_FLOAT && info->block_elements == 1;
        }
    }
    return false;
}

static bool next_offset(struct json_iter *offsets, uint64_t base, uint64_t *offset)
{
    struct json_span value;
    bool found = json_next(offsets, NULL, &value) && parse_u64(value.text, value.length, offset);

    *offset += base;
    return found;
}

int nan_guard_start(struct nan_guard *guard, const struct handle *handle, struct read_ctx *ctx,
                    struct error *error)
{
    struct json_span name, entry, value;
    uint64_t length;

    if (handle_read(handle, ctx, 0, sizeof length, &length, error) < 0)
        return -1;
    char *text = buf_extend(&guard->header, (size_t)length);
    if (!text)
        return fail_memory(error);
    struct json_span header = {text, (size_t)length};
    if (handle_read(handle, ctx, sizeof length, header.length, text, error) < 0 ||
        json_validate(&header, error) < 0)
        return -1;
    for (struct json_iter tensors = json_iterate(header); json_next(&tensors, &name, &entry);) {
        struct float_run run = {.name = name};

        if (!json_member(entry, "dtype", &value) || !float_type_named(value, &run.type) ||
            !json_member(entry, "data_offsets", &value))
            continue;
        struct json_iter offsets = json_iterate(value);
        if (next_offset(&offsets, sizeof length + length, &run.start) &&
            next_offset(&offsets, sizeof length + length, &run.end) && !VEC_PUSH(&guard->runs, run))
            return fail_memory(error);
    }
    return 0;
}

enum {
    FOUND_NAN = 1,
    FOUND_PLUS_INFINITY = 2,
    FOUND_MINUS_INFINITY = 4
};

static int find_nonfinite(enum dtype type, const uint8_t *bytes, size_t count)
{
    size_t size = dtype_info(type)->block_bytes;
    float values[BATCH];
    int found = 0;

    for (size_t at = 0; at < count; at += BATCH) {
        size_t taken = (size_t)min_u64(BATCH, count - at);
        int any = 0;

        decode_floats(type, bytes + at * size, taken, values);
        /* A fixed count lets the compiler use vectors. */
        memset(values + taken, 0, (BATCH - taken) * sizeof *values);
        for (size_t i = 0; i < BATCH; i++)
            any |= !(fabsf(values[i]) <= FLT_MAX);
        for (size_t i = 0; any && i < taken; i++)
            found |= (isnan(values[i]) != 0) * FOUND_NAN |
                     (values[i] == INFINITY) * FOUND_PLUS_INFINITY |
                     (values[i] == -INFINITY) * FOUND_MINUS_INFINITY;
    }
    /* A finite double may be too large for a float. */
    return type == DTYPE_F64 ? found & FOUND_NAN : found;
}

/* Minus infinity is what a mask holds, so it is only named. */
static int judge(struct nan_guard *guard, const struct float_run *run, int found,
                 struct error *error)
{
    int length = (int)min_u64(run->name.length - 2, 300);
    const char *name = run->name.text + 1;

    if (found & FOUND_NAN)
        return fail(error,
                    "%.*s: holds a NaN; \"weightfs stats --check\" lists all such tensors, and "
                    "--force exports them",
                    length, name);
    if (found & FOUND_PLUS_INFINITY && run->type == DTYPE_F16 && guard->retyped)
        return fail(error,
                    "%.*s: has a value too large for f16; give dtype=bf16, or --force to export it "
                    "as an infinity",
                    length, name);
    if (found && !atomic_exchange(&guard->said, true))
        say("%.*s: holds an infinity; \"weightfs stats --check\" lists all such tensors", length,
            name);
    return 0;
}

static size_t first_ending_after(const struct nan_guard *guard, uint64_t offset)
{
    size_t low = 0, high = guard->runs.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (guard->runs.items[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int nan_guard_check(struct nan_guard *guard, uint64_t offset, const uint8_t *bytes, size_t length,
                    struct error *error)
{
    for (size_t i = first_ending_after(guard, offset);
         i < guard->runs.count && guard->runs.items[i].start < offset + length; i++) {
        const struct float_run *run = &guard->runs.items[i];
        uint64_t start = max_u64(run->start, offset), end = min_u64(run->end, offset + length);
        int found = find_nonfinite(run->type, bytes + (start - offset),
                                   (size_t)(end - start) / dtype_info(run->type)->block_bytes);

        if (judge(guard, run, found, error) < 0)
            return -1;
    }
    return 0;
}

void nan_guard_free(struct nan_guard *guard)
{
    buf_free(&guard->header);
    free(guard->runs.items);
}
