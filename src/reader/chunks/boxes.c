/* Collects the boxes of a tensor, and makes sure that they hold each of its elements once. */
#include "reader/chunks/boxes.h"

#include "reader/chunks/box.h"
#include "util/checked.h"
#include "util/map.h"

#define HOLE "has chunks that leave a part of it out"
#define OVERLAP "has chunks that overlap"
#define LOST_PRECEDENCE (UINT64_MAX / 2)

static bool is_empty(const uint64_t *sizes, size_t rank)
{
    for (size_t axis = 0; axis < rank; axis++)
        if (sizes[axis] == 0)
            return true;
    return false;
}

/* Of equal boxes, the one with the lowest precedence is kept. */
static void add(struct boxes *boxes, const uint64_t *offsets, const uint64_t *sizes,
                const struct reader *data, uint64_t precedence)
{
    uint64_t bytes = boxes->element_bytes, first = 0;

    if (boxes->fault || is_empty(sizes, boxes->rank))
        return;
    struct box *box = (struct box *)buf_extend(&boxes->records, box_record_bytes(boxes->rank));
    if (!box || !data) {
        boxes->records.failed = true;
        return;
    }
    for (size_t axis = 0; axis < boxes->rank; axis++) {
        if (!range_fits(offsets[axis], sizes[axis], boxes->shape[axis])) {
            boxes->fault = "has a chunk that passes its edge";
            return;
        }
        box->spans[axis] = (struct span){offsets[axis], sizes[axis]};
        first = first * boxes->shape[axis] + offsets[axis];
        bytes *= sizes[axis];
    }
    if (data->size != bytes)
        boxes->fault = "has a chunk whose size does not fit its shape";
    box->data = data;
    box->start = first * boxes->element_bytes;
    box->reach = precedence; /* until the boxes are sorted */
}

void boxes_add(struct boxes *boxes, const uint64_t *offsets, const uint64_t *sizes,
               const struct reader *data)
{
    add(boxes, offsets, sizes, data, boxes->records.length);
}

void boxes_add_lost(struct boxes *boxes, const uint64_t *offsets, const uint64_t *sizes,
                    const struct reader *data)
{
    add(boxes, offsets, sizes, data, LOST_PRECEDENCE + boxes->records.length);
}

void boxes_free(struct boxes *boxes)
{
    buf_free(&boxes->records);
    boxes->fault = NULL;
}

static int compare_boxes(const void *left, const void *right)
{
    const struct box *a = left, *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->reach > b->reach) - (a->reach < b->reach);
}

/*
 * Sorts the boxes, keeps one of those that are equal, and sets each one's reach. False if replicas
 * differ, or when memory runs out.
 */
static bool arrange(struct arena *arena, struct tiling *tiling, const struct boxes *boxes,
                    const char **fault)
{
    size_t given = tiling->count;
    struct box *last = NULL;

    vec_sort(tiling->boxes, given, box_record_bytes(tiling->rank), compare_boxes);
    tiling->count = 0;
    for (size_t i = 0; i < given; i++) {
        struct box *box = tiling_box(tiling, i);

        if (last && memcmp(last->spans, box->spans, tiling->rank * sizeof *box->spans) == 0) {
            if (boxes->join_equal && box->reach < LOST_PRECEDENCE &&
                !(last->data = boxes->join_equal(arena, last->data, box->data, boxes->name, fault)))
                return false;
            continue;
        }
        box->reach = box_position(tiling, box, box->data->size - 1) + 1;
        if (last)
            box->reach = max_u64(box->reach, last->reach);
        last = memmove(tiling_box(tiling, tiling->count++), box, box_record_bytes(tiling->rank));
    }
    return true;
}

/*
 * Comparing each box with each other one would take hours for a million. Instead, give each slice
 * of each axis a secret random weight, and each element the product of its slices' weights. A box
 * then weighs the product of its edges, and the boxes weigh as much as the tensor if they hold each
 * element once. If they do not, the chance of that is at most rank / WEIGHT_PRIME in each round.
 */
#define WEIGHT_PRIME UINT64_C(4294967291)

enum {
    WEIGHT_ROUNDS = 3
};

static uint64_t weight_before(uint64_t round, uint64_t axis, uint64_t index)
{
    const uint64_t key[] = {round * TENSOR_RANK_MAX + axis, index};

    return index ? hash_bytes(key, sizeof key) % WEIGHT_PRIME : 0;
}

static uint64_t edge_weight(uint64_t round, size_t axis, struct span span)
{
    return (weight_before(round, axis, span.offset + span.size) + WEIGHT_PRIME -
            weight_before(round, axis, span.offset)) %
           WEIGHT_PRIME;
}

static bool weighs_the_same(const struct tiling *tiling, uint64_t round)
{
    uint64_t whole = 1, sum = 0;

    for (size_t axis = 0; axis < tiling->rank; axis++)
        whole = whole * weight_before(round, axis, tiling->shape[axis]) % WEIGHT_PRIME;
    for (size_t i = 0; i < tiling->count; i++) {
        const struct box *box = tiling_box(tiling, i);
        uint64_t weight = 1;

        for (size_t axis = 0; axis < tiling->rank; axis++)
            weight = weight * edge_weight(round, axis, box->spans[axis]) % WEIGHT_PRIME;
        sum = (sum + weight) % WEIGHT_PRIME;
    }
    return sum == whole;
}

static const char *find_fault(const struct tiling *tiling)
{
    uint64_t held = 0;
    bool end_to_end = true;

    for (size_t i = 0; i < tiling->count; i++) {
        const struct box *box = tiling_box(tiling, i);

        end_to_end = end_to_end && box->start == held && box->reach == held + box->data->size;
        held += box->data->size;
        if (held > tiling->bytes)
            return OVERLAP;
    }
    if (held < tiling->bytes)
        return HOLE;
    for (uint64_t round = 0; round < WEIGHT_ROUNDS && !end_to_end; round++)
        if (!weighs_the_same(tiling, round))
            return OVERLAP;
    return NULL;
}

static const struct reader *assemble(struct arena *arena, const struct boxes *boxes,
                                     const char **fault)
{
    struct tiling tiling = {
        .element_bytes = boxes->element_bytes,
        .rank = boxes->rank,
        .shape = boxes->shape,
        .count = boxes->records.length / box_record_bytes(boxes->rank),
        .boxes = boxes->records.data,
    };

    shape_elements(tiling.shape, tiling.rank, &tiling.bytes);
    tiling.bytes *= tiling.element_bytes;
    if (!arrange(arena, &tiling, boxes, fault))
        return NULL;
    *fault = find_fault(&tiling);
    if (*fault)
        return NULL;
    if (tiling.count < 2)
        return tiling.count ? tiling_box(&tiling, 0)->data : reader_memory(arena, "", 0);
    tiling.shape = arena_copy(arena, tiling.shape, tiling.rank * sizeof *tiling.shape);
    tiling.boxes = arena_copy(arena, tiling.boxes, tiling.count * box_record_bytes(tiling.rank));
    return tiling.shape && tiling.boxes ? reader_tiling(arena, &tiling) : NULL;
}

const struct reader *reader_boxes(struct arena *arena, struct boxes *boxes, const char **fault)
{
    *fault = boxes->fault;
    const struct reader *whole =
        *fault || boxes->records.failed ? NULL : assemble(arena, boxes, fault);

    boxes_free(boxes);
    return whole;
}
