#include "format/orbax/cells.h"

#include <stdlib.h>

#include "format/readers.h"
#include "reader/checksum.h"
#include "reader/chunks/boxes.h"
#include "reader/chunks/frame.h"
#include "reader/layout.h"
#include "util/checked.h"

enum {
    INDEX_ENTRY_BYTES = 16, /* an offset and a length, which are all ones for an absent chunk */
    CRC_BYTES = 4,
};

/* A box of a regular grid. */
struct place_in_grid {
    uint64_t indices[TENSOR_RANK_MAX];
    uint64_t sizes[TENSOR_RANK_MAX]; /* of the part that lies within the edges */
};

/* That part, in row-major order. NULL with an error. */
typedef const struct reader *(*box_make)(void *context, const struct place_in_grid *place,
                                         struct error *error);

static const struct reader *or_out_of_memory(const struct reader *reader, struct error *error)
{
    if (!reader)
        error_set(error, ENOMEM, "out of memory");
    return reader;
}

static uint64_t box_bytes(const struct zarr *zarr, const uint64_t *sizes)
{
    uint64_t bytes = zarr->element_bytes;

    for (size_t i = 0; i < zarr->rank; i++)
        bytes *= sizes[i];
    return bytes;
}

/* False after the last box. */
static bool advance(struct place_in_grid *place, size_t rank, const uint64_t *shape,
                    const uint64_t *step)
{
    for (size_t axis = rank; axis-- > 0; place->indices[axis] = 0) {
        if (++place->indices[axis] * step[axis] < shape[axis])
            return true;
    }
    return false;
}

/* Cells make an array in the same way as chunks make a shard. The shape is not empty. */
static const struct reader *join_grid(struct arena *arena, const struct zarr *zarr,
                                      const uint64_t *shape, const uint64_t *step, box_make make,
                                      void *context, struct error *error)
{
    struct boxes boxes = {.element_bytes = zarr->element_bytes, .rank = zarr->rank, .shape = shape};
    struct place_in_grid place = {0};
    uint64_t offsets[TENSOR_RANK_MAX] = {0};
    const char *fault = NULL;

    do {
        for (size_t i = 0; i < zarr->rank; i++) {
            offsets[i] = place.indices[i] * step[i];
            place.sizes[i] = min_u64(step[i], shape[i] - offsets[i]);
        }
        const struct reader *box = make(context, &place, error);

        if (!box) {
            boxes_free(&boxes);
            return NULL;
        }
        boxes_add(&boxes, offsets, place.sizes, box);
    } while (advance(&place, zarr->rank, shape, step));
    const struct reader *whole = reader_boxes(arena, &boxes, &fault);
    if (!fault)
        return or_out_of_memory(whole, error);
    return fail_null(error, "%s", fault);
}

/* A chunk that passes the edge is stored at its full size. */
static const struct reader *decode_chunk(struct arena *arena, const struct zarr *zarr,
                                         struct cell_value stored, const uint64_t *sizes,
                                         struct error *error)
{
    uint64_t bytes = box_bytes(zarr, zarr->chunk_shape), strides[TENSOR_RANK_MAX], stride = 1;
    const struct reader *chunk = stored.bytes;

    if (chunk && (zarr->compressed ? chunk->size == 0 : chunk->size != bytes))
        return fail_null(error, "has a chunk of the wrong size in %.400s", stored.file);
    if (zarr->compressed)
        chunk = reader_zstd(arena, chunk, bytes, stored.file);
    for (size_t i = 0; i < zarr->rank; i++) {
        size_t axis = zarr->fortran_order ? i : zarr->rank - 1 - i;

        strides[axis] = stride;
        stride *= zarr->chunk_shape[axis];
    }
    return or_out_of_memory(
        reader_strided(arena, chunk, zarr->element_bytes, 0, zarr->rank, sizes, strides), error);
}

static const struct reader *absent_chunk(struct arena *arena, const struct zarr *zarr,
                                         const uint64_t *sizes, const char *where,
                                         struct error *error)
{
    if (!zarr->fills_with_zero)
        return fail_null(error, "lacks a chunk (%.400s)", where);
    uint64_t bytes = box_bytes(zarr, sizes), stride = 0;

    return or_out_of_memory(
        reader_strided(arena, reader_memory(arena, "", 1), 1, 0, 1, &bytes, &stride), error);
}

/* ---- Shards, whose indexes are read when they are first opened ---- */

struct shard {
    struct lazy lazy;
    const struct zarr *zarr;
    const char *file;
    uint64_t sizes[]; /* of the part that lies within the array */
};

struct open_shard {
    const struct shard *shard;
    struct arena *arena;
    const uint8_t *index;
    uint64_t data_bytes;
};

static const struct reader *chunk_of_shard(void *context, const struct place_in_grid *place,
                                           struct error *error)
{
    const struct open_shard *open = context;
    const struct shard *shard = open->shard;
    const struct zarr *zarr = shard->zarr;
    uint64_t number = 0;

    for (size_t i = 0; i < zarr->rank; i++)
        number = number * (zarr->cell_shape[i] / zarr->chunk_shape[i]) + place->indices[i];
    const uint8_t *entry = open->index + number * INDEX_ENTRY_BYTES;
    uint64_t offset = load_le64(entry), length = load_le64(entry + 8);

    if (offset == UINT64_MAX && length == UINT64_MAX)
        return absent_chunk(open->arena, zarr, place->sizes, "by its own index", error);
    if (!range_fits(offset, length, open->data_bytes))
        return fail_null(error, "has a chunk that lies past its end");
    struct cell_value stored = {reader_window(open->arena, shard->lazy.stored, offset, length),
                                shard->file};
    return decode_chunk(open->arena, zarr, stored, place->sizes, error);
}

static const struct reader *join_shard(struct open_shard *open, size_t index_bytes,
                                       struct error *error)
{
    const struct shard *shard = open->shard;

    if (crc32c(0, open->index, index_bytes) != load_le32(open->index + index_bytes))
        return fail_null(error, "has an index that differs from its CRC-32C");
    open->arena = lazy_lock(&shard->lazy);
    const struct reader *joined = join_grid(open->arena, shard->zarr, shard->sizes,
                                            shard->zarr->chunk_shape, chunk_of_shard, open, error);
    lazy_unlock(&shard->lazy);
    return joined;
}

static const struct reader *make_shard(const struct lazy *self, struct read_ctx *ctx,
                                       struct error *error)
{
    const struct shard *shard = (const struct shard *)self;
    size_t index_bytes = (size_t)shard->zarr->chunks_per_cell * INDEX_ENTRY_BYTES;
    uint8_t *index = malloc(index_bytes + CRC_BYTES);
    struct open_shard open = {shard, NULL, index, self->stored->size - index_bytes - CRC_BYTES};
    const struct reader *joined = NULL;

    if (!index)
        return or_out_of_memory(NULL, error);
    if (reader_read(self->stored, ctx, open.data_bytes, index_bytes + CRC_BYTES, index, error) ==
        0) {
        joined = join_shard(&open, index_bytes, error);
        if (!joined)
            error_prefix(error, "%s: a zarr shard", shard->file);
    }
    free(index);
    return joined;
}

struct lazy_group *cells_shard_group(struct arena *arena)
{
    return lazy_group_new(arena, make_shard);
}

static const struct reader *lazy_shard(const struct cells *cells, const struct zarr *zarr,
                                       struct cell_value value, const uint64_t *sizes,
                                       struct error *error)
{
    struct shard *shard = arena_alloc(cells->arena, sizeof *shard + zarr->rank * sizeof *sizes);

    if (!shard)
        return or_out_of_memory(NULL, error);
    if (value.bytes->size < zarr->chunks_per_cell * INDEX_ENTRY_BYTES + CRC_BYTES)
        return fail_null(error, "has a shard that is cut short in %.400s", value.file);
    shard->zarr = zarr;
    shard->file = value.file;
    memcpy(shard->sizes, sizes, zarr->rank * sizeof *sizes);
    return reader_lazy(&shard->lazy, cells->shards, value.bytes, box_bytes(zarr, sizes));
}

/* ---- The cells of an array ---- */

struct array {
    const struct cells *cells;
    const struct zarr *zarr;
    struct buf key;
    size_t name_length;
};

/* NAME/1.2 in version 2 and NAME/c/1/2 in version 3. A scalar's is NAME/0 or NAME/c. */
static void set_key(struct array *array, const uint64_t *indices)
{
    const struct zarr *zarr = array->zarr;

    buf_truncate(&array->key, array->name_length);
    buf_putc(&array->key, '/');
    if (zarr->key_start)
        buf_puts(&array->key, zarr->key_start);
    else if (zarr->rank == 0)
        buf_putc(&array->key, '0');
    for (size_t i = 0; i < zarr->rank; i++) {
        if (i > 0 || zarr->key_start)
            buf_putc(&array->key, zarr->separator);
        buf_put_u64(&array->key, indices[i]);
    }
}

static const struct reader *cell_of_array(void *context, const struct place_in_grid *place,
                                          struct error *error)
{
    struct array *array = context;
    const struct cells *cells = array->cells;
    struct cell_value value;

    set_key(array, place->indices);
    int found = array->key.failed ? fail_memory(error)
                                  : cells->find(cells->context, array->key.data, &value);
    if (found < 0)
        return NULL;
    if (found == 0)
        return absent_chunk(cells->arena, array->zarr, place->sizes, array->key.data, error);
    return array->zarr->sharded
               ? lazy_shard(cells, array->zarr, value, place->sizes, error)
               : decode_chunk(cells->arena, array->zarr, value, place->sizes, error);
}

const struct reader *cells_join(const struct cells *cells, const struct zarr *zarr,
                                const struct entry *entry, struct error *error)
{
    struct array array = {cells, zarr, .name_length = entry->name_length};

    if (entry->count == 0)
        return or_out_of_memory(reader_memory(cells->arena, "", 0), error);
    buf_add(&array.key, entry->name, entry->name_length);
    const struct reader *whole =
        join_grid(cells->arena, zarr, entry->shape, zarr->cell_shape, cell_of_array, &array, error);
    buf_free(&array.key);
    if (!whole)
        return NULL;
    return or_out_of_memory(
        reader_little_endian(cells->arena, whole, entry->type, zarr->big_endian), error);
}
