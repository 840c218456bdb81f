/* NumPy's .npz: a zip of .npy arrays. */
#include "format/numpy/npy.h"
#include "format/pytorch/pytorch.h"
#include "format/zip/zip.h"
#include "util/checked.h"
#include "util/text.h"

#define SUFFIX ".npy"

enum {
    SUFFIX_LENGTH = sizeof SUFFIX - 1,
    PICKLE_COST_MIN = 1 << 18, /* of HEADER_BYTES_MAX, since even a short one can be slow to walk */
};

extern const struct format format_npz;

static bool is_array_name(const char *name, size_t length)
{
    return length >= SUFFIX_LENGTH &&
           memcmp(name + length - SUFFIX_LENGTH, SUFFIX, SUFFIX_LENGTH) == 0;
}

static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    if (!zip_sniff(head, length))
        return false;
    size_t name_length;
    const char *first = zip_first_name(head, length, &name_length);

    /* A folder of arrays in a .zip is a data set more often than weights. */
    if (is_array_name(first, name_length))
        return !parse->ambiguous || !ends_with_any_case(parse->name, ".zip") ||
               !memchr(first, '/', name_length);
    return format_promised(parse->name) == &format_npz &&
           !zip_first_name_has(head, length, "/data.pkl");
}

/* Returns the header's length, or 0 with the cause. */
static uint64_t read_header(const struct zip *zip, struct zip_entry *member, struct npy *array,
                            struct entry *entry, uint64_t *fetched, struct error *cause)
{
    struct zip_stream stream;
    uint64_t length = 0;

    zip_stream_open(&stream, zip, member, cause);
    if (npy_read_header(&stream.cursor, array, entry) == 0)
        length = stream.cursor.position - member->start;
    *fetched += max_u64(stream.cursor.position - min_u64(member->start, stream.cursor.position),
                        stream.inflater.total_in);
    zip_stream_close(&stream);
    return length;
}

/* numpy.savez pickles a dict of arrays, or a list of unequal ones, as an array of objects. */
static int add_objects(struct parse *parse, const struct zip *zip, struct zip_entry *member,
                       const struct entry *entry, uint64_t *fetched)
{
    uint64_t cost = max_u64(member->size, PICKLE_COST_MIN);
    size_t before = parse->tensors->count;
    struct zip_stream stream;

    if (!range_fits(*fetched, cost, HEADER_BYTES_MAX - PICKLE_COST_MIN))
        return entry_drop(parse, entry, "holds pickled objects past the limit of %s",
                          human_size(HEADER_BYTES_MAX).text);
    *fetched += cost;
    zip_stream_open(&stream, zip, member, parse->error);
    npy_read_header(&stream.cursor, &(struct npy){0}, &(struct entry){0});
    int result = plain_add_objects(parse, &stream.cursor, entry);
    if (result == 0 && zip_stream_damaged(&stream))
        result = fail(parse->error, "differs from its CRC-32; " DOWNLOAD_AGAIN);
    zip_stream_close(&stream);
    if (result == 0)
        return parse->tensors->count > before ? 0 : entry_not_numbers(parse, entry);
    parse->tensors->count = before;
    return parse->error->code == EINVAL ? entry_drop(parse, entry, "%s", parse->error->text) : -1;
}

static int add_array(struct parse *parse, const struct zip *zip, struct zip_entry *member,
                     uint64_t *fetched)
{
    bool suffixed = is_array_name(member->name, member->name_length);
    struct entry entry = {.name = member->name,
                          .name_length = member->name_length - (suffixed ? SUFFIX_LENGTH : 0U)};
    struct npy array = {0};

    if (zip_fault(member))
        return suffixed ? entry_drop(parse, &entry, "%s", zip_fault(member)) : 0;
    uint64_t header = read_header(zip, member, &array, &entry, fetched, parse->error);
    if (header == 0 && parse->error->code != EINVAL)
        return -1;
    /* As in numpy.load, the magic number makes a member an array, whatever its name. */
    if (!suffixed && !array.has_magic)
        return 0;
    if (header == 0)
        return entry_drop(parse, &entry, "%s", parse->error->text);
    if (starts_with(array.descr, "|O"))
        return add_objects(parse, zip, member, &entry, fetched);
    if (array.content == NPY_NOT_NUMBERS)
        return entry_not_numbers(parse, &entry);
    if (array.content == NPY_UNSUPPORTED)
        return entry_drop(parse, &entry, "has an unsupported type (%s)", array.descr);
    int result = entry_measure(parse, &entry);
    if (result <= 0)
        return result;
    if (member->size - header != entry.bytes)
        return entry_missized(parse, &entry, member->size - header, entry.bytes);
    const struct reader *stored =
        reader_window(parse->arena, zip_reader(parse->arena, zip, member), header, entry.bytes);
    return entry_add(parse, &entry, npy_reader(parse->arena, &array, &entry, stored));
}

static int parse_npz(struct parse *parse)
{
    struct zip zip;
    uint64_t fetched = 0;
    int result = zip_open(&zip, parse->source, parse->start, parse->end, parse->error);

    for (size_t i = 0; i < zip.entries.count && result == 0; i++) {
        struct zip_entry *member = &zip.entries.items[i];

        if (!starts_with(member->name, "__MACOSX/"))
            result = add_array(parse, &zip, member, &fetched);
        if (fetched > HEADER_BYTES_MAX)
            result = fail(parse->error, "has more than the limit of %s of .npy headers",
                          human_size(HEADER_BYTES_MAX).text);
    }
    parse->unfinished = zip.cut;
    zip_close(&zip);
    return result;
}

const struct format format_npz = {
    .name = "npz",
    .rank = 6,
    .extensions = "npz",
    .promise = "a NumPy archive",
    .nests = true,
    .sniff = sniff,
    .parse = parse_npz,
};
