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

static int break_extent(struct parse *parse, struct extent *extent, const char *cause,
                        struct error *error)
{
    size_t index = extent->tensor;

    extent->tensor = EXTENT_NO_TENSOR;
    if (index == EXTENT_NO_TENSOR)
        return 0;
    return tensor_break(parse, &parse->tensors->items[index], error, "%s", cause);
}

/* Nothing says which of two such records is the wrong one. */
static int break_overlaps(struct parse *parse, extent_list *extents, struct error *error)
{
    static const char cause[] = "overlaps another tensor";
    struct extent *furthest = NULL;

    for (size_t i = 0; i < extents->count; i++) {
        struct extent *extent = &extents->items[i];

        if (extent->tensor == EXTENT_NO_TENSOR || extent->begin == extent->end)
            continue;
        if (furthest && extent->begin < furthest->end &&
            (break_extent(parse, furthest, cause, error) < 0 ||
             break_extent(parse, extent, cause, error) < 0))
            return -1;
        if (!furthest || extent->end > furthest->end)
            furthest = extent;
    }
    return 0;
}

int extents_check(struct parse *parse, extent_list *extents, struct data_layout layout,
                  struct error *error)
{
    uint64_t present = parse->end - min_u64(layout.start, parse->end);
    uint64_t reached = 0, needed = 0, unused = 0;

    sort_extents(extents);
    for (size_t i = 0; i < extents->count; i++) {
        struct extent *extent = &extents->items[i];

        if (extent->end > present && extent->begin > reached + layout.padding) {
            if (break_extent(parse, extent, "lies past the end of the file", error) < 0)
                return -1;
            continue;
        }
        unused += extent->begin - min_u64(reached, extent->begin);
        reached = max_u64(reached, extent->end);
        if (extent->tensor != EXTENT_NO_TENSOR)
            needed = max_u64(needed, extent->end);
    }
    if (break_overlaps(parse, extents, error) < 0)
        return -1;
    unused += present - min_u64(reached, present);
    if (needed > present)
        parse_cut_short(parse, layout.start + needed);
    if (needed > present || !layout.exact || unused == 0 || parse->bad_records > 0)
        return 0;
    /* A transfer in text mode adds bytes, and moves every tensor after the first of them. */
    struct error reason;
    error_set(
        &reason, EINVAL,
        "has %s bytes that belong to no tensor, so its own loader refuses it; download it again",
        grouped(unused).text);
    return parse_distrust(parse, reason.text, error);
}
