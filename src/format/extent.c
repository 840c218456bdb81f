#include "format/extent.h"

#include "util/checked.h"
#include "util/text.h"

static int compare_extents(const void *left, const void *right)
{
    const struct extent *a = left, *b = right;

    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static void sort_extents(extent_list *extents)
{
    for (size_t i = 1; i < extents->count; i++) {
        if (compare_extents(&extents->items[i - 1], &extents->items[i]) > 0) {
            VEC_SORT(extents, compare_extents);
            return;
        }
    }
}

static int break_extent(struct parse *parse, struct extent *extent, const char *cause)
{
    size_t index = extent->tensor;

    extent->tensor = EXTENT_NO_TENSOR;
    if (index == EXTENT_NO_TENSOR)
        return 0;
    return tensor_break(parse, &parse->tensors->items[index], "%s", cause);
}

/* Nothing says which of two such records is the wrong one. */
static int break_overlaps(struct parse *parse, extent_list *extents)
{
    static const char cause[] = "overlaps another tensor";
    struct extent *furthest = NULL;

    for (size_t i = 0; i < extents->count; i++) {
        struct extent *extent = &extents->items[i];

        if (extent->tensor == EXTENT_NO_TENSOR || extent->begin == extent->end)
            continue;
        if (furthest && extent->begin < furthest->end &&
            (break_extent(parse, furthest, cause) < 0 || break_extent(parse, extent, cause) < 0))
            return -1;
        if (!furthest || extent->end > furthest->end)
            furthest = extent;
    }
    return 0;
}

/* Padding is all that may follow a tensor, where a format allows that much. */
static int check_room(struct parse *parse, struct extent *extent, uint64_t room, uint64_t padding)
{
    const struct tensor *tensor = &parse->tensors->items[extent->tensor];
    const struct dtype_info *type = dtype_info(tensor->type);
    uint64_t size = extent->end - extent->begin, blocks = size / type->block_bytes;

    if (room - size <= padding)
        return 0;
    /* gguf-py, for one, has given q8_1 blocks 40 bytes where ggml has 36. */
    if (type->class == CLASS_BLOCK && blocks > 0 && room % blocks <= padding && room / 2 < size)
        return break_extent(
            parse, extent,
            "has room for larger blocks than its type has, so its writer meant another layout");
    parse_problem(parse, "tensor \"%.200s\" is followed by %s bytes that belong to no tensor",
                  tensor->name, grouped(room - size).text);
    return 0;
}

static int name_holes(struct parse *parse, extent_list *extents, uint64_t present, uint64_t padding)
{
    for (size_t i = 0; i < extents->count; i++) {
        struct extent *extent = &extents->items[i];
        uint64_t next = i + 1 < extents->count ? extent[1].begin : present;

        if (extent->tensor != EXTENT_NO_TENSOR && next > extent->end &&
            check_room(parse, extent, next - extent->begin, padding) < 0)
            return -1;
    }
    return 0;
}

int extents_check(struct parse *parse, extent_list *extents, struct data_layout layout)
{
    uint64_t present = parse->end - min_u64(layout.start, parse->end);
    uint64_t reached = 0, needed = 0, unused = 0;

    sort_extents(extents);
    for (size_t i = 0; i < extents->count; i++) {
        struct extent *extent = &extents->items[i];

        if (extent->end > present && extent->begin > reached + layout.padding) {
            if (break_extent(parse, extent, "lies past the end of the file") < 0)
                return -1;
            continue;
        }
        unused += extent->begin - min_u64(reached, extent->begin);
        reached = max_u64(reached, extent->end);
        if (extent->tensor != EXTENT_NO_TENSOR)
            needed = max_u64(needed, extent->end);
    }
    if (break_overlaps(parse, extents) < 0)
        return -1;
    unused += present - min_u64(reached, present);
    if (needed > present)
        parse_cut_short(parse, layout.start + needed);
    if (needed > present || unused == 0 || parse->bad_records > 0)
        return 0;
    if (!layout.exact)
        return name_holes(parse, extents, present, layout.padding);
    /* A transfer in text mode adds bytes, and moves every tensor after the first of them. */
    struct error reason;
    error_set(
        &reason, EINVAL,
        "has %s bytes that belong to no tensor, so its own loader refuses it; download it again",
        grouped(unused).text);
    return parse_distrust(parse, reason.text);
}
