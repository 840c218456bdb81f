/* Which tensors lie in the damaged parts of a file. */
#include <stdlib.h>

#include "tree/tree.h"

struct search {
    const struct source *source;
    const range_list *damage;
    need_list needs;
    bool found;
};

static bool overlaps(const range_list *ranges, uint64_t start, uint64_t length)
{
    size_t low = 0, high = ranges->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (ranges->items[middle].end <= start)
            low = middle + 1;
        else
            high = middle;
    }
    return length > 0 && low < ranges->count && ranges->items[low].start < start + length;
}

/* The file has failed, so its readers cannot be prepared: their plain slices are read unchecked. */
static int visit(void *context, const struct reader *reader, uint64_t offset, uint64_t length,
                 struct error *error)
{
    struct search *search = context;
    struct place place;

    if (reader->ops->parts)
        return reader->ops->parts(reader, offset, length, visit, context, error);
    search->needs.count = 0;
    if (reader_locate(reader, LOCATE_UNVERIFIED, &place) == LOCATE_FOUND)
        need_add(&search->needs, place.source, NEED_DATA, place.offset + offset, length, error);
    if (reader->ops->needs)
        reader->ops->needs(reader, offset, length, &search->needs, error);
    for (size_t i = 0; i < search->needs.count; i++) {
        const struct need *need = &search->needs.items[i];

        search->found |= source_same_file(need->source, search->source) &&
                         overlaps(search->damage, need->offset, need->length);
    }
    return 0;
}

bool tensor_touches(const struct tensor *tensor, const struct source *source,
                    const range_list *damage)
{
    struct search search = {.source = source, .damage = damage};
    struct error unused;

    visit(&search, tensor->data, 0, tensor->data->size, &unused);
    free(search.needs.items);
    return search.found;
}
