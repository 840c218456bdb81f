/* Which box of a DTensor one rank holds. */
#include "format/ranks/saved.h"
#include "util/checked.h"

#define UNKNOWN_MESH "has a device mesh or placements in a form that is not supported"

enum {
    MESH_RANK_MAX = 16,
    NESTING_MAX = 2
};

struct mesh {
    size_t rank;
    uint64_t shape[MESH_RANK_MAX];
    uint64_t place[MESH_RANK_MAX];
};

/* A mesh axis that cuts a tensor axis. */
struct cut {
    size_t mesh_axis;
    uint64_t tensor_axis;
};

/* In the order in which they are made. */
struct cuts {
    size_t count;
    struct cut items[MESH_RANK_MAX];
};

/* A mesh axis that was flattened from several has a tuple for its size. */
static bool multiply_out(const struct value *size, int depth, uint64_t *product)
{
    uint64_t factor;

    if (value_u64(size, &factor))
        return mul_u64(*product, factor, product);
    if (!value_is(size, VALUE_TUPLE) || size->count > MESH_RANK_MAX || depth == NESTING_MAX)
        return false;
    for (size_t i = 0; i < size->count; i++)
        if (!multiply_out(size->items[i], depth + 1, product))
            return false;
    return true;
}

/* A mesh was once a tensor of ranks; then a layout with a shape; and now one with axes. */
static bool read_mesh_shape(const struct value *value, struct mesh *mesh)
{
    const struct value *layout = attribute(value, "_layout"), *axes = attribute(layout, "axes");
    const struct value *sizes = axes ? axes : attribute(layout, "shape");
    struct object ranks;

    if (saved_unwrap(attribute(value, "mesh"), &ranks))
        return read_numbers(value_item(ranks.arguments, 2), mesh->rank, mesh->shape);
    for (size_t i = 0; i < mesh->rank; i++) {
        const struct value *size = value_item(sizes, i);

        mesh->shape[i] = 1;
        if (!multiply_out(axes ? attribute(size, "shape") : size, 0, &mesh->shape[i]))
            return false;
    }
    return value_length(sizes) == mesh->rank;
}

static bool read_mesh(const struct value *value, struct mesh *mesh)
{
    if (mesh->rank > MESH_RANK_MAX || !read_mesh_shape(value, mesh) ||
        !read_numbers(attribute(value, "_coordinate_on_dim"), mesh->rank, mesh->place))
        return false;
    for (size_t i = 0; i < mesh->rank; i++)
        if (mesh->place[i] >= mesh->shape[i] || mesh->shape[i] > RANKS_MAX)
            return false;
    return true;
}

/*
 * A cut comes before those of the mesh axes to its right. A _StridedShard instead lets so many of
 * them go first that they make split_factor parts. So these are added from right to left.
 */
static bool insert_cut(struct cuts *cuts, const struct mesh *mesh, struct cut cut,
                       uint64_t split_factor)
{
    size_t at = 0;

    for (uint64_t parts = 1; parts != split_factor; at++) {
        if (at == cuts->count || parts > split_factor)
            return false;
        if (cuts->items[at].tensor_axis == cut.tensor_axis &&
            !mul_u64(parts, mesh->shape[cuts->items[at].mesh_axis], &parts))
            return false;
    }
    memmove(cuts->items + at + 1, cuts->items + at, (cuts->count++ - at) * sizeof cut);
    cuts->items[at] = cut;
    return true;
}

static const char *read_cuts(const struct value *placements, const struct mesh *mesh, size_t rank,
                             struct cuts *cuts)
{
    for (size_t axis = mesh->rank; axis--;) {
        const struct value *placement = placements->items[axis];
        bool strided = value_is_call(placement, "torch", "_StridedShard");
        struct cut cut = {.mesh_axis = axis};
        uint64_t split_factor = 1;

        if (value_is_call(placement, "torch", "Replicate"))
            continue;
        if (!strided && !value_is_call(placement, "torch", "Shard"))
            return "has a placement, such as Partial, that is not a piece of it; redistribute it "
                   "before saving";
        if (!value_u64(attribute(placement, "dim"), &cut.tensor_axis) || cut.tensor_axis >= rank ||
            (strided && !value_u64(attribute(placement, "split_factor"), &split_factor)))
            return UNKNOWN_MESH;
        if (!insert_cut(cuts, mesh, cut, split_factor))
            return "has a _StridedShard that leaves a rank with more than one box, which is not "
                   "supported";
    }
    return NULL;
}

/* Each entry of shard_order is a tensor axis, and the mesh axes that cut it. */
static bool order_is_usual(const struct value *order)
{
    for (size_t i = 0; i < value_length(order); i++) {
        const struct value *entry = order->items[i];
        const struct value *axes =
            value_item(value_is(entry, VALUE_OBJECT) ? entry->object->arguments : entry, 1);
        uint64_t numbers[MESH_RANK_MAX];
        size_t count = value_length(axes);

        if (i == MESH_RANK_MAX || count > MESH_RANK_MAX || !read_numbers(axes, count, numbers))
            return false;
        for (size_t j = 1; j < count; j++)
            if (numbers[j] < numbers[j - 1])
                return false;
    }
    return true;
}

const char *place_local_tensor(const struct value *spec, size_t rank, uint64_t *offsets,
                               uint64_t *sizes)
{
    const struct value *placements = attribute(spec, "placements");
    struct mesh mesh = {.rank = value_length(placements)};
    struct cuts cuts = {0};

    if (!placements || !read_mesh(attribute(spec, "mesh"), &mesh))
        return UNKNOWN_MESH;
    if (!order_is_usual(attribute(spec, "shard_order")))
        return "has a shard_order of its own, which is not supported";
    const char *fault = read_cuts(placements, &mesh, rank, &cuts);
    for (size_t i = 0; i < cuts.count && !fault; i++) {
        size_t axis = (size_t)cuts.items[i].tensor_axis, along = cuts.items[i].mesh_axis;
        uint64_t step = divide_up(sizes[axis], mesh.shape[along]);
        uint64_t start = min_u64(mesh.place[along] * step, sizes[axis]);

        offsets[axis] += start;
        sizes[axis] = min_u64(step, sizes[axis] - start);
    }
    return fault;
}

bool spec_has_place(const struct value *spec)
{
    return !value_is(attribute(attribute(spec, "mesh"), "_coordinate_on_dim"), VALUE_NONE);
}
