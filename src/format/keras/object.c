#include "format/keras/object.h"

#include <stdlib.h>

#include "util/checked.h"

#define NEWER "is in a newer HDF5 layout (track_order or libver), " HDF5_REPACK
#define BFLOAT16 "bfloat16"

enum message_type {
    MESSAGE_SHAPE = 0x01,
    MESSAGE_LINK_INFO = 0x02,
    MESSAGE_TYPE = 0x03,
    MESSAGE_LINK = 0x06,
    MESSAGE_EXTERNAL = 0x07,
    MESSAGE_LAYOUT = 0x08,
    MESSAGE_FILTERS = 0x0b,
    MESSAGE_ATTRIBUTE = 0x0c,
    MESSAGE_CONTINUATION = 0x10,
    MESSAGE_GROUP = 0x11,
};

enum {
    PREFIX_BYTES = 16, /* of an object header, a heap's collection, and a string in that */
    MESSAGE_HEAD_BYTES = 8,
    FLAG_SHARED = 2,
    LAYOUT_COMPACT = 0,
    LAYOUT_CONTIGUOUS = 1,
    SHAPE_NULL = 2,
};

struct block {
    uint64_t address;
    uint64_t size;
};

/* Where a string lies in the global heap, as a key. */
struct heap_id {
    uint64_t collection;
    uint64_t index; /* from 1 */
};

struct header {
    struct hdf5 *hdf5;
    struct hdf5_object *object;
    VEC(struct block) blocks; /* of messages */
    bool shaped;
    bool shapeless;
    struct heap_id dtype; /* the value of its attribute of that name */
};

bool hdf5_spend(struct hdf5 *hdf5, uint64_t bytes)
{
    if (bytes > hdf5->budget)
        cursor_refuse(&hdf5->cursor, "has an HDF5 structure that loops, or is past the limit");
    else
        hdf5->budget -= bytes;
    return !hdf5->cursor.failed;
}

const uint8_t *hdf5_at(struct hdf5 *hdf5, uint64_t address, size_t length)
{
    hdf5_spend(hdf5, length);
    cursor_seek(&hdf5->cursor, address);
    return cursor_take(&hdf5->cursor, length);
}

static uint64_t padded(uint64_t size)
{
    return (size + 7) & ~(uint64_t)7;
}

static void remember(struct hdf5 *hdf5, struct heap_id id)
{
    void *key = arena_copy(&hdf5->scratch, &id, sizeof id);

    if (!key || !map_put(&hdf5->strings, key, sizeof id, key))
        cursor_out_of_memory(&hdf5->cursor);
}

/* Remembers a collection as index 0, and each of its strings that is BFLOAT16. */
static void read_collection(struct hdf5 *hdf5, uint64_t address)
{
    const uint8_t *head = hdf5_at(hdf5, address, PREFIX_BYTES);

    if (!head || memcmp(head, "GCOL", 4) != 0) {
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
        return;
    }
    uint64_t size = min_u64(load_le64(head + 8), hdf5->cursor.end - address);

    remember(hdf5, (struct heap_id){address, 0});
    for (uint64_t at = PREFIX_BYTES; range_fits(at, PREFIX_BYTES, size);) {
        head = hdf5_at(hdf5, address + at, PREFIX_BYTES);
        if (!head || load_le16(head) == 0)
            return;
        struct heap_id id = {address, load_le16(head)};
        uint64_t length = min_u64(load_le64(head + 8), size);
        const uint8_t *text = length == strlen(BFLOAT16) ? cursor_take(&hdf5->cursor, 8) : NULL;

        if (text && memcmp(text, BFLOAT16, strlen(BFLOAT16)) == 0)
            remember(hdf5, id);
        at += PREFIX_BYTES + padded(length);
    }
}

static bool says_bfloat16(struct hdf5 *hdf5, struct heap_id id)
{
    if (id.index == 0)
        return false;
    if (!map_get(&hdf5->strings, &(struct heap_id){id.collection, 0}, sizeof id))
        read_collection(hdf5, id.collection);
    return map_get(&hdf5->strings, &id, sizeof id) != NULL;
}

/* Each of these returns false if the message is malformed. */

static bool read_shape(struct header *header, const uint8_t *body, size_t length)
{
    if (length < 4 || header->shaped)
        return false;
    size_t rank = body[1], start = body[0] == 1 ? 8 : 4;

    if (!range_fits(start, 8 * rank, length))
        return false;
    header->shaped = true;
    header->shapeless = body[0] != 1 && body[3] == SHAPE_NULL;
    for (size_t i = 0; i < rank; i++)
        entry_add_dimension(&header->object->entry, load_le64(body + start + 8 * i));
    return true;
}

static bool read_layout(struct header *header, const uint8_t *body, size_t length)
{
    struct hdf5_object *object = header->object;

    object->kind = OBJECT_DATASET;
    if (length < 4)
        return false;
    if (body[0] < 3) {
        object->fault = "is in the layout of HDF5 1.6, " HDF5_REPACK;
    } else if (body[1] == LAYOUT_COMPACT) {
        object->address = header->hdf5->cursor.position - length + 4;
        object->size = load_le16(body + 2);
        return object->size <= length - 4;
    } else if (body[1] != LAYOUT_CONTIGUOUS) {
        object->fault = "is chunked or compressed, " HDF5_REPACK;
    } else if (length >= 18) {
        object->address = load_le64(body + 2);
        object->size = load_le64(body + 10);
    }
    return object->fault || length >= 18;
}

/* Where creation order is kept, the last number in it comes before the addresses. */
static bool read_link_info(struct hdf5_object *object, const uint8_t *body, size_t length)
{
    size_t at = length > 1 && body[1] & 1 ? 10 : 2;

    if (!range_fits(at, 16, length))
        return false;
    object->kind = OBJECT_LINK_GROUP;
    object->heap = load_le64(body + at);
    object->tree = load_le64(body + at + 8);
    return true;
}

/* After the sizes of its name, type and shape come those three, and then its value. */
static void read_attribute(struct header *header, const uint8_t *body, size_t length)
{
    if (length < 16 || body[0] != 1 || memcmp(body + 8, "dtype", sizeof "dtype") != 0)
        return;
    size_t value = 8;

    for (size_t at = 2; at < 8; at += 2)
        value += (size_t)padded(load_le16(body + at));
    if (range_fits(value, 16, length) && load_le32(body + value) == strlen(BFLOAT16))
        header->dtype = (struct heap_id){load_le64(body + value + 4), load_le32(body + value + 12)};
}

static void add_block(struct header *header, uint64_t address, uint64_t size)
{
    if (!VEC_PUSH(&header->blocks, (struct block){address, size}))
        cursor_out_of_memory(&header->hdf5->cursor);
}

static bool read_message(struct header *header, enum message_type type, const uint8_t *body,
                         size_t length)
{
    struct hdf5_object *object = header->object;

    if ((type == MESSAGE_CONTINUATION || type == MESSAGE_GROUP) && length < 16)
        return false;
    switch (type) {
    case MESSAGE_SHAPE:
        return read_shape(header, body, length);
    case MESSAGE_LAYOUT:
        return read_layout(header, body, length);
    case MESSAGE_TYPE:
        object->type = hdf5_type_of(body, length);
        break;
    case MESSAGE_ATTRIBUTE:
        read_attribute(header, body, length);
        break;
    case MESSAGE_CONTINUATION:
        add_block(header, load_le64(body), load_le64(body + 8));
        break;
    case MESSAGE_GROUP:
        object->kind = OBJECT_GROUP;
        object->tree = load_le64(body);
        object->heap = load_le64(body + 8);
        break;
    case MESSAGE_LINK_INFO:
        return read_link_info(object, body, length);
    case MESSAGE_LINK:
        hdf5_add_link(header->hdf5, body, length, object);
        break;
    case MESSAGE_EXTERNAL:
        object->fault = "is stored in another file, " HDF5_REPACK;
        break;
    case MESSAGE_FILTERS:
        object->fault = "is chunked or compressed, " HDF5_REPACK;
        break;
    }
    return true;
}

static void read_block(struct header *header, struct block block)
{
    struct hdf5 *hdf5 = header->hdf5;

    for (uint64_t at = 0; range_fits(at, MESSAGE_HEAD_BYTES, block.size);) {
        const uint8_t *head = hdf5_at(hdf5, block.address + at, MESSAGE_HEAD_BYTES);

        if (!head)
            return;
        enum message_type type = (enum message_type)load_le16(head);
        size_t length = load_le16(head + 2);
        /* The body of a shared message only says where the real one is. */
        bool shared = head[4] & FLAG_SHARED;
        const uint8_t *body = hdf5_at(hdf5, hdf5->cursor.position, length);

        at += MESSAGE_HEAD_BYTES + length;
        if (!body || at > block.size || !(shared || read_message(header, type, body, length)))
            cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
    }
}

void hdf5_read_object(struct hdf5 *hdf5, uint64_t address, struct hdf5_object *object)
{
    struct header header = {.hdf5 = hdf5, .object = object};
    const uint8_t *prefix = hdf5_at(hdf5, address, PREFIX_BYTES);

    *object = (struct hdf5_object){.kind = OBJECT_OTHER};
    if (prefix && memcmp(prefix, "OHDR", 4) == 0)
        object->fault = NEWER;
    else if (prefix && prefix[0] == 1)
        add_block(&header, address + PREFIX_BYTES, load_le32(prefix + 8));
    else
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
    for (size_t i = 0; i < header.blocks.count && !hdf5->cursor.failed; i++)
        read_block(&header, header.blocks.items[i]);
    free(header.blocks.items);
    if (object->kind == OBJECT_LINK_GROUP && object->heap != HDF5_NO_ADDRESS)
        hdf5_add_dense_links(hdf5, object);
    /* Only a dataset has a shape, and each has one. */
    if (header.shaped != (object->kind == OBJECT_DATASET))
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
    if (header.shapeless)
        object->kind = OBJECT_OTHER;
    if (object->type.content == HDF5_OPAQUE_16_BITS && says_bfloat16(hdf5, header.dtype))
        object->type = (struct hdf5_type){.content = HDF5_NUMBERS, .type = DTYPE_BF16};
}
