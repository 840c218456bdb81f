/* Pieces that several ranks saved for one place in a tensor, which must then be equal. */
#include <string.h>

#include "format/ranks/assembly.h"
#include "reader/checksum.h"
#include "reader/support.h"
#include "util/checked.h"

#define REPLICAS_DIFFER                                                                            \
    "differs between ranks that hold the same part of it, with no record of how it was cut; "      \
    "expert, tensor and pipeline parallelism must be saved as DTensors"

enum {
    STEP_BYTES = 4 * BLOCK_BYTES
};

/* The latest replica, and through "earlier" all those that are still to be compared. */
struct replicated {
    struct reader reader;
    const struct reader *kept;
    const struct reader *replica;
    const struct replicated *earlier;
    const char *name;
    struct survey *survey;
};

/* 1 if their checksums are equal, 0 if they differ, -1 if they cannot tell. */
static int same_checksum(const struct reader *a, const struct reader *b)
{
    const struct checksum *x = reader_checksum(a), *y = reader_checksum(b);

    return x && y && x->kind == y->kind ? x->value == y->value : -1;
}

/* 1 if they are equal, 0 if not. */
static int same_bytes(const struct reader *a, const struct reader *b, struct read_ctx *ctx,
                      struct error *error)
{
    uint8_t *bytes = read_ctx_push(ctx, 2 * STEP_BYTES);
    int same = 1;

    if (!bytes)
        return fail_memory(error);
    for (uint64_t at = 0; at < a->size && same > 0; at += STEP_BYTES) {
        size_t step = (size_t)min_u64(a->size - at, STEP_BYTES);

        same = reader_read(a, ctx, at, step, bytes, error) < 0 ||
                       reader_read(b, ctx, at, step, bytes + step, error) < 0
                   ? -1
                   : memcmp(bytes, bytes + step, step) == 0;
    }
    read_ctx_pop(ctx);
    return same;
}

static int compare_all(const struct reader *reader, struct read_ctx *ctx, struct error *error)
{
    for (const struct replicated *at = (const struct replicated *)reader; at; at = at->earlier) {
        int same = same_checksum(at->kept, at->replica);

        if (same < 0 && (same = same_bytes(at->kept, at->replica, ctx, error)) < 0)
            return -1;
        if (!same)
            return fail(error, "tensor \"%.200s\" " REPLICAS_DIFFER, at->name);
    }
    return 0;
}

static int replicated_prepare(const struct reader *reader, struct read_ctx *ctx,
                              struct error *error)
{
    return survey_once(((const struct replicated *)reader)->survey, compare_all, reader, ctx,
                       error);
}

static int replicated_read(const struct reader *reader, struct read_ctx *ctx, uint64_t offset,
                           size_t length, uint8_t *out, struct error *error)
{
    return reader_read(((const struct replicated *)reader)->kept, ctx, offset, length, out, error);
}

static int replicated_parts(const struct reader *reader, uint64_t offset, uint64_t length,
                            reader_visit visit, void *context, struct error *error)
{
    const struct replicated *self = (const struct replicated *)reader;

    if (self->survey->passed)
        return visit(context, self->kept, offset, length, error);
    for (const struct replicated *at = self; at; at = at->earlier) {
        if (visit(context, at->replica, 0, reader->size, error) < 0)
            return -1;
    }
    return visit(context, self->kept, 0, reader->size, error);
}

const struct reader *reader_replicated(struct arena *arena, const struct reader *kept,
                                       const struct reader *replica, const char *name,
                                       const char **fault)
{
    static const struct reader_ops ops = {
        .read = replicated_read, .parts = replicated_parts, .prepare = replicated_prepare};
    const struct replicated *earlier = kept->ops == &ops ? (const struct replicated *)kept : NULL;
    const struct reader *first = earlier ? earlier->kept : kept;
    int same = first == replica ? 1 : same_checksum(first, replica);

    *fault = same == 0 ? REPLICAS_DIFFER : NULL;
    if (same >= 0)
        return same ? kept : NULL;
    struct replicated self = {
        .reader = {&ops, kept->size},
        .kept = first,
        .replica = replica,
        .earlier = earlier,
        .name = earlier ? earlier->name : arena_string(arena, name),
        .survey = earlier ? earlier->survey : survey_new(arena),
    };
    return self.name && self.survey ? arena_copy(arena, &self, sizeof self) : NULL;
}
