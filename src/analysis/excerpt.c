#include "analysis/excerpt.h"

#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/text.h"

/* ---- Indices ---- */

struct index {
    enum {
        INDEX_INTEGER,
        INDEX_SLICE,
        INDEX_ELLIPSIS
    } kind;
    bool given[3];
    int64_t numbers[3]; /* start, stop and step */
};

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

/* No axis is longer than TENSOR_SIZE_MAX, so a number beyond that means the same as one at it. */
static const char *parse_number(const char *text, struct index *index, size_t which)
{
    const int64_t limit = (int64_t)TENSOR_SIZE_MAX + 1;
    char *end;
    int64_t number = strtoll(text, &end, 10);

    index->given[which] = end != text;
    index->numbers[which] = number > limit ? limit : number < -limit ? -limit : number;
    return skip_spaces(end);
}

/* Returns where the index ends, or NULL. */
static const char *parse_index(const char *text, struct index *index)
{
    *index = (struct index){0};
    if (starts_with(text, "...")) {
        index->kind = INDEX_ELLIPSIS;
        return skip_spaces(text + strlen("..."));
    }
    text = parse_number(text, index, 0);
    for (size_t which = 1; which < COUNT_OF(index->numbers) && *text == ':'; which++) {
        index->kind = INDEX_SLICE;
        text = parse_number(text + 1, index, which);
    }
    return index->kind == INDEX_SLICE || index->given[0] ? text : NULL;
}

/* Gives each axis its index. Those that are not named are taken whole. */
static int parse_indices(const char *text, size_t rank, struct index *indices, struct error *error)
{
    size_t count = 0, ellipsis = SIZE_MAX;

    for (text = skip_spaces(text); *text; text = skip_spaces(text + (*text == ','))) {
        struct index index;
        const char *end = parse_index(text, &index);

        if (!end || (*end && *end != ','))
            return fail(error, "\"%.*s\" is not an integer, a slice such as 2:8, or \"...\"",
                        (int)min_u64(strcspn(text, ","), 100), text);
        if (index.kind == INDEX_ELLIPSIS && ellipsis != SIZE_MAX)
            return fail(error, "\"...\" may stand only once");
        if (index.kind == INDEX_ELLIPSIS)
            ellipsis = count;
        else if (count == rank)
            return fail(error, "there are more indices than its %zu ax%cs", rank,
                        rank == 1 ? 'i' : 'e');
        else
            indices[count++] = index;
        text = end;
    }
    size_t gap = (size_t)min_u64(ellipsis, count);
    memmove(indices + gap + rank - count, indices + gap, (count - gap) * sizeof *indices);
    for (size_t i = 0; i < rank - count; i++)
        indices[gap + i] = (struct index){.kind = INDEX_SLICE};
    return 0;
}

/* As Python has it: a negative bound counts from the end, and one past an end stops there. */
static int64_t bound_of(const struct index *index, size_t which, int64_t length, bool backwards)
{
    int64_t low = backwards ? -1 : 0, high = low + length, bound = index->numbers[which];

    if (!index->given[which])
        return backwards == (which == 0) ? high : low;
    bound += bound < 0 ? length : 0;
    return bound < low ? low : bound > high ? high : bound;
}

static int apply_index(struct excerpt *excerpt, const struct index *index, int64_t length,
                       int64_t stride, struct error *error)
{
    int64_t at = index->numbers[0], step = index->given[2] ? index->numbers[2] : 1;

    if (index->kind == INDEX_INTEGER) {
        if (at < -length || at >= length)
            return fail(error, "the index %lld is outside an axis of %lld", (long long)at,
                        (long long)length);
        excerpt->start += (at < 0 ? at + length : at) * stride;
        return 0;
    }
    if (step == 0)
        return fail(error, "a slice's step may not be 0");
    at = bound_of(index, 0, length, step < 0);
    int64_t span = (bound_of(index, 1, length, step < 0) - at) * (step < 0 ? -1 : 1);
    uint64_t count = span > 0 ? divide_up((uint64_t)span, (uint64_t)llabs(step)) : 0;
    excerpt->start += count > 0 ? at * stride : 0;
    excerpt->shape[excerpt->rank] = count;
    excerpt->strides[excerpt->rank++] = count > 1 ? step * stride : 0;
    return 0;
}

int excerpt_parse(struct excerpt *excerpt, const struct tensor *tensor, const char *indices,
                  struct error *error)
{
    struct index parsed[TENSOR_RANK_MAX] = {0};
    uint64_t stride = tensor_elements(tensor);

    *excerpt = (struct excerpt){0};
    if (parse_indices(indices, tensor->rank, parsed, error) < 0)
        return -1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        stride /= max_u64(tensor->shape[axis], 1);
        if (apply_index(excerpt, &parsed[axis], (int64_t)tensor->shape[axis], (int64_t)stride,
                        error) < 0)
            return -1;
    }
    return 0;
}

uint64_t excerpt_elements(const struct excerpt *excerpt)
{
    uint64_t count = 0;

    shape_elements(excerpt->shape, excerpt->rank, &count);
    return count;
}

/* ---- Values ---- */

struct excerpt_reader {
    struct arena arena;
    struct tensor span; /* the tensor, with only the blocks that the excerpt spans as its data */
    uint64_t origin;    /* the first element of those */
    uint64_t end;
    int64_t row_stride;
    struct read_ctx *ctx;
    struct handle *handle;

    /* The elements that were read last. */
    uint64_t first;
    size_t count;
    uint8_t stored[SLICE_ELEMENTS * sizeof(double[2])];
    double real[SLICE_ELEMENTS];
    double imaginary[SLICE_ELEMENTS];
};

static uint64_t block_start(enum dtype type, uint64_t place)
{
    return place - place % dtype_info(type)->block_elements;
}

static const struct reader *window_on(struct excerpt_reader *reader, const struct tensor *tensor,
                                      const struct excerpt *excerpt)
{
    int64_t ends[2] = {excerpt->start, excerpt->start};

    if (excerpt_elements(excerpt) == 0)
        return reader_window(&reader->arena, tensor->data, 0, 0);
    for (size_t i = 0; i < excerpt->rank; i++)
        ends[excerpt->strides[i] > 0] += excerpt->strides[i] * (int64_t)(excerpt->shape[i] - 1);
    reader->origin = block_start(tensor->type, (uint64_t)ends[0]);
    reader->end = min_u64(tensor_elements(tensor), block_start(tensor->type, (uint64_t)ends[1]) +
                                                       dtype_info(tensor->type)->block_elements);
    return reader_window(&reader->arena, tensor->data, bytes_of(tensor->type, reader->origin),
                         bytes_of(tensor->type, reader->end - reader->origin));
}

struct excerpt_reader *excerpt_open(const struct subject *subject, const struct excerpt *excerpt,
                                    struct error *error)
{
    struct excerpt_reader *reader = calloc(1, sizeof *reader);

    error_set(error, ENOMEM, "out of memory");
    if (!reader)
        return NULL;
    reader->span = *subject->tensor;
    reader->span.data = window_on(reader, subject->tensor, excerpt);
    reader->row_stride = excerpt->rank > 0 ? excerpt->strides[excerpt->rank - 1] : 0;
    reader->ctx = tree_read_ctx(subject->tree);
    if (reader->span.data && reader->ctx)
        reader->handle = tree_open_tensor(subject->tree, subject->checkpoint, &reader->span,
                                          &(struct opening){.ctx = reader->ctx}, error);
    if (reader->handle)
        return reader;
    excerpt_close(reader);
    return NULL;
}

/* Reads the element's block, and as many of those that follow it in its row as fit. */
static int load(struct excerpt_reader *reader, uint64_t place, uint64_t following,
                struct error *error)
{
    enum dtype type = reader->span.type;
    uint64_t block = dtype_info(type)->block_elements, step = (uint64_t)llabs(reader->row_stride);
    uint64_t reach = step > 0 ? step * min_u64(following, (SLICE_ELEMENTS - block) / step) : 0;
    uint64_t low = reader->row_stride < 0 ? place - reach : place;
    uint64_t first = block_start(type, low);
    size_t count = (size_t)(min_u64(block_start(type, low + reach) + block, reader->end) - first);

    reader->count = 0;
    if (handle_read(reader->handle, reader->ctx, bytes_of(type, first - reader->origin),
                    (size_t)bytes_of(type, count), reader->stored, error) < 0)
        return -1;
    piece_decode((struct piece){type, reader->stored}, count, reader->real, reader->imaginary);
    reader->first = first;
    reader->count = count;
    return 0;
}

int excerpt_read(struct excerpt_reader *reader, int64_t place, uint64_t following,
                 struct element *element, struct error *error)
{
    if ((uint64_t)place - reader->first >= reader->count &&
        load(reader, (uint64_t)place, following, error) < 0)
        return -1;
    size_t at = (size_t)((uint64_t)place - reader->first);
    *element = (struct element){reader->real[at], reader->imaginary[at]};
    if (reader->span.type == DTYPE_I64)
        element->real = (long double)(int64_t)load_le64(reader->stored + at * sizeof(int64_t));
    else if (reader->span.type == DTYPE_U64)
        element->real = (long double)load_le64(reader->stored + at * sizeof(uint64_t));
    return 0;
}

void excerpt_close(struct excerpt_reader *reader)
{
    if (!reader)
        return;
    handle_close(reader->handle);
    read_ctx_free(reader->ctx);
    arena_free(&reader->arena);
    free(reader);
}
