/*
 * The members of a group that has no symbol table. HDF5 changes to this layout at the first name
 * that is not ASCII. A failure shows in the cursor.
 */
#include "format/keras/object.h"
#include "util/checked.h"

#define UNUSUAL "has a group that is stored in an unusual way, " HDF5_REPACK

enum {
    LINK_HAS_ORDER = 0x04,
    LINK_HAS_TYPE = 0x08,
    LINK_HAS_CHARSET = 0x10,
    CHECKSUM_BYTES = 4,

    /* The library gives the heap and the tree of every group the same proportions. */
    HEAP_HEAD_BYTES = 142,
    HEAP_WIDTH = 4,
    HEAP_FIRST_BLOCK_BYTES = 512,
    HEAP_DIRECT_ROWS = 9, /* two of the first size, and then each twice the last; then indirect */
    HEAP_ROWS_MAX = 22,
    HEAP_OFFSET_BITS = 32,
    BLOCK_HEAD_BYTES = 17, /* it ends with the block's offset in the heap */
    TREE_HEAD_BYTES = 34,
    TREE_NODE_BYTES = 512,
    TREE_DEPTH_MAX = 3,
    NODE_HEAD_BYTES = 6,
    RECORD_BYTES = 11, /* a hash, a kind, and an offset and a length in the heap */
};

void hdf5_add_link(struct hdf5 *hdf5, const uint8_t *body, size_t length, struct hdf5_object *group)
{
    struct cursor cursor = cursor_over_memory(body, length, hdf5->cursor.error);
    struct hdf5_link link = {.address = HDF5_NO_ADDRESS};

    cursor.overrun = HDF5_DAMAGED;
    if (cursor_number(&cursor, 1) != 1)
        cursor_refuse(&cursor, HDF5_DAMAGED);
    uint64_t flags = cursor_number(&cursor, 1);
    bool hard = !(flags & LINK_HAS_TYPE) || cursor_number(&cursor, 1) == 0;

    cursor_skip(&cursor, (flags & LINK_HAS_ORDER ? 8U : 0U) + (flags & LINK_HAS_CHARSET ? 1U : 0U));
    uint64_t name_length = cursor_number(&cursor, (size_t)1 << (flags & 3)), name = cursor.position;
    cursor_skip(&cursor, name_length);
    if (hard)
        link.address = cursor_number(&cursor, 8);
    if (!cursor.failed && (!(link.name = arena_text(&hdf5->scratch, (const char *)body + name,
                                                    (size_t)name_length)) ||
                           !VEC_PUSH(&group->links, link)))
        cursor_out_of_memory(&cursor);
    cursor_close(&cursor);
    hdf5->cursor.failed |= cursor.failed;
}

static uint32_t rotated(uint32_t word, unsigned bits)
{
    return word << bits | word >> (32 - bits);
}

/* Jenkins's lookup3, of at least one byte. Each round goes through the three words in turn. */
static uint32_t checksum(const uint8_t *bytes, size_t length)
{
    static const unsigned mixing[] = {4, 6, 8, 16, 19, 4}, ending[] = {14, 11, 25, 16, 4, 14, 24};
    uint32_t seed = 0xdeadbeef + (uint32_t)length, state[3] = {seed, seed, seed};

    for (size_t at = 0; at < length; at += sizeof state) {
        uint32_t words[3] = {0};

        memcpy(words, bytes + at, (size_t)min_u64(length - at, sizeof words));
        for (size_t i = 0; i < 3; i++)
            state[i] += words[i];
        for (size_t i = 0; at + sizeof state < length && i < COUNT_OF(mixing); i++) {
            uint32_t *before = &state[(i + 2) % 3];

            state[i % 3] = (state[i % 3] - *before) ^ rotated(*before, mixing[i]);
            *before += state[(i + 1) % 3];
        }
    }
    for (size_t i = 0; i < COUNT_OF(ending); i++) {
        uint32_t before = state[(i + 1) % 3];

        state[(i + 2) % 3] = (state[(i + 2) % 3] ^ before) - rotated(before, ending[i]);
    }
    return state[2];
}

/* Copies a structure that starts with this word and is followed by its checksum. */
static bool read_checked(struct hdf5 *hdf5, uint64_t address, const char *word, uint8_t *out,
                         size_t length)
{
    const uint8_t *bytes = hdf5_at(hdf5, address, length + CHECKSUM_BYTES);

    if (!bytes || memcmp(bytes, word, strlen(word)) != 0 ||
        checksum(bytes, length) != load_le32(bytes + length)) {
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
        return false;
    }
    memcpy(out, bytes, length);
    return true;
}

/* Puts a block at its offset in the heap. Its checksum is in it, and counts as zeros. */
static void read_direct_block(struct hdf5 *hdf5, uint64_t address, size_t size, struct buf *heap)
{
    const uint8_t *block = hdf5_at(hdf5, address, size);
    uint64_t offset = block ? load_le32(block + BLOCK_HEAD_BYTES - 4) : 0;

    if (offset < heap->length)
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
    if (!block || !hdf5_spend(hdf5, offset - heap->length))
        return;
    buf_fill(heap, 0, (size_t)offset - heap->length);
    buf_add(heap, block, size);
    if (heap->failed) {
        cursor_out_of_memory(&hdf5->cursor);
        return;
    }
    memset(heap->data + offset + BLOCK_HEAD_BYTES, 0, CHECKSUM_BYTES);
    if (checksum((const uint8_t *)heap->data + offset, size) != load_le32(block + BLOCK_HEAD_BYTES))
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
}

static void read_indirect_block(struct hdf5 *hdf5, uint64_t address, size_t rows, struct buf *heap)
{
    uint8_t block[BLOCK_HEAD_BYTES + HEAP_ROWS_MAX * HEAP_WIDTH * 8];

    if (!read_checked(hdf5, address, "FHIB", block, BLOCK_HEAD_BYTES + rows * HEAP_WIDTH * 8))
        return;
    for (size_t i = 0; i < rows * HEAP_WIDTH && !hdf5->cursor.failed; i++) {
        uint64_t child = load_le64(block + BLOCK_HEAD_BYTES + 8 * i);
        size_t row = i / HEAP_WIDTH;

        if (child == HDF5_NO_ADDRESS)
            continue;
        if (row < HEAP_DIRECT_ROWS)
            read_direct_block(hdf5, child, (size_t)HEAP_FIRST_BLOCK_BYTES << (row ? row - 1 : 0),
                              heap);
        else /* it spans what one block of its row would, as two fewer rows do together */
            read_indirect_block(hdf5, child, row - 2, heap);
    }
}

static void read_heap(struct hdf5 *hdf5, uint64_t address, struct buf *heap)
{
    uint8_t head[HEAP_HEAD_BYTES];

    if (!read_checked(hdf5, address, "FRHP", head, sizeof head))
        return;
    uint64_t root = load_le64(head + 132);
    size_t rows = load_le16(head + 140);

    if (load_le16(head + 110) != HEAP_WIDTH || load_le64(head + 112) != HEAP_FIRST_BLOCK_BYTES ||
        load_le64(head + 120) != HEAP_FIRST_BLOCK_BYTES << (HEAP_DIRECT_ROWS - 2) ||
        load_le16(head + 128) != HEAP_OFFSET_BITS || rows > HEAP_ROWS_MAX)
        cursor_refuse(&hdf5->cursor, UNUSUAL);
    else if (rows > 0)
        read_indirect_block(hdf5, root, rows, heap);
    else if (root != HDF5_NO_ADDRESS)
        read_direct_block(hdf5, root, HEAP_FIRST_BLOCK_BYTES, heap);
}

struct dense {
    struct hdf5 *hdf5;
    struct hdf5_object *group;
    struct buf heap;
};

/* After its records, an inner node has each child's address and count, and higher up a total. */
static void read_node(struct dense *dense, uint64_t address, size_t count, unsigned depth)
{
    struct hdf5 *hdf5 = dense->hdf5;
    size_t child_bytes = depth == 0 ? 0 : depth == 1 ? 9 : 11;
    size_t children = NODE_HEAD_BYTES + count * RECORD_BYTES,
           length = children + (count + 1) * child_bytes;
    uint8_t node[TREE_NODE_BYTES];

    if (length > sizeof node)
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
    if (length > sizeof node || !read_checked(hdf5, address, depth ? "BTIN" : "BTLF", node, length))
        return;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *record = node + NODE_HEAD_BYTES + i * RECORD_BYTES;
        size_t offset = load_le32(record + 5), size = load_le16(record + 9);

        if (record[4] != 0)
            cursor_refuse(&hdf5->cursor, UNUSUAL);
        if (!range_fits(offset, size, dense->heap.length))
            cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
        if (hdf5_spend(hdf5, size))
            hdf5_add_link(hdf5, (const uint8_t *)buf_text(&dense->heap) + offset, size,
                          dense->group);
    }
    for (size_t at = children; at < length && !hdf5->cursor.failed; at += child_bytes)
        read_node(dense, load_le64(node + at), node[at + 8], depth - 1);
}

void hdf5_add_dense_links(struct hdf5 *hdf5, struct hdf5_object *group)
{
    struct dense dense = {hdf5, group, {0}};
    uint8_t head[TREE_HEAD_BYTES];

    if (!read_checked(hdf5, group->tree, "BTHD", head, sizeof head))
        return;
    if (load_le32(head + 6) != TREE_NODE_BYTES || load_le16(head + 10) != RECORD_BYTES ||
        load_le16(head + 12) > TREE_DEPTH_MAX)
        cursor_refuse(&hdf5->cursor, UNUSUAL);
    read_heap(hdf5, group->heap, &dense.heap);
    if (load_le64(head + 16) != HDF5_NO_ADDRESS)
        read_node(&dense, load_le64(head + 16), load_le16(head + 24), load_le16(head + 12));
    buf_free(&dense.heap);
}
