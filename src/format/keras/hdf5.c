/* The superblock, and the walk through the groups. */
#include <stdlib.h>

#include "format/keras/object.h"
#include "format/readers.h"
#include "util/checked.h"
#include "util/text.h"

#define TOO_DEEP "nests deeper than the limit of %d"

enum {
    HDF5_DEPTH_MAX = 200, /* groups, and the levels of their trees */
    /* What may be visited of a file's structure, beside HEADER_BYTES_MAX. */
    HDF5_VISITS_PER_BYTE = 4,
    HDF5_VISITS_BASE = 1 << 20,

    SUPERBLOCK_HEAD_BYTES = 24,
    HEAP_BYTES = 32,
    NODE_HEAD_BYTES = 8,
    TREE_FIRST_CHILD = 32,
    TREE_CHILD_BYTES = 16,
    SYMBOL_BYTES = 40,
};

/* A group that is being walked. */
struct group {
    const struct group *parent;
    uint64_t address;
    struct buf names;
};

static int add_dataset(struct hdf5 *hdf5, struct hdf5_object *object)
{
    struct parse *parse = hdf5->parse;
    struct entry *entry = &object->entry;

    if (object->type.content != HDF5_NUMBERS)
        return entry_drop(parse, entry, "has an unsupported HDF5 type");
    entry->type = object->type.type;
    entry->source = hdf5->file->source;
    int result = entry_measure(parse, entry);
    if (result <= 0)
        return result;
    if (entry->bytes == 0)
        object->address = object->size = 0;
    if (object->address == HDF5_NO_ADDRESS)
        return entry_broken(parse, entry, "was never written");
    if (object->size != entry->bytes)
        return entry_missized(parse, entry, object->size, entry->bytes);
    if (!range_fits(object->address, object->size, hdf5->cursor.end))
        return entry_broken(parse, entry, "lies past the end of the file");
    const struct reader *stored =
        reader_window(parse->arena, hdf5->file->bytes, object->address, object->size);
    return entry_add(
        parse, entry,
        reader_little_endian(parse->arena, stored, entry->type, object->type.big_endian));
}

static void walk_object(struct hdf5 *hdf5, const struct group *parent, uint64_t address, int depth);

static void walk_link(struct hdf5 *hdf5, const struct group *group, struct hdf5_link link,
                      int depth)
{
    size_t outer = hdf5->name.length;

    if (group->parent)
        buf_putc(&hdf5->name, '.');
    buf_puts(&hdf5->name, link.name);
    if (hdf5->name.failed)
        cursor_out_of_memory(&hdf5->cursor);
    if (depth > HDF5_DEPTH_MAX)
        cursor_refuse(&hdf5->cursor, TOO_DEEP, HDF5_DEPTH_MAX);
    if (hdf5_spend(hdf5, hdf5->name.length - outer))
        walk_object(hdf5, group, link.address, depth + 1);
    buf_truncate(&hdf5->name, outer);
}

static void walk_symbol(struct hdf5 *hdf5, const struct group *group, uint64_t address, int depth)
{
    const uint8_t *symbol = hdf5_at(hdf5, address, SYMBOL_BYTES);

    if (!symbol || load_le64(symbol) >= group->names.length)
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
    else
        walk_link(hdf5, group,
                  (struct hdf5_link){group->names.data + load_le64(symbol), load_le64(symbol + 8)},
                  depth);
}

/* A TREE lists more nodes, and an SNOD lists the group's members. */
static void walk_node(struct hdf5 *hdf5, const struct group *group, uint64_t address, int depth)
{
    struct cursor *cursor = &hdf5->cursor;
    const uint8_t *head = hdf5_at(hdf5, address, NODE_HEAD_BYTES);
    bool inner = head && memcmp(head, "TREE", 4) == 0;

    if (!head || (!inner && memcmp(head, "SNOD", 4) != 0)) {
        cursor_refuse(cursor, HDF5_DAMAGED);
        return;
    }
    if (depth > HDF5_DEPTH_MAX)
        cursor_refuse(cursor, TOO_DEEP, HDF5_DEPTH_MAX);
    for (uint64_t i = 0, count = load_le16(head + 6); i < count && !cursor->failed; i++) {
        if (!inner) {
            walk_symbol(hdf5, group, address + NODE_HEAD_BYTES + i * SYMBOL_BYTES, depth);
            continue;
        }
        const uint8_t *child = hdf5_at(hdf5, address + TREE_FIRST_CHILD + i * TREE_CHILD_BYTES, 8);
        if (child)
            walk_node(hdf5, group, load_le64(child), depth + 1);
    }
}

static void read_names(struct hdf5 *hdf5, uint64_t address, struct buf *names)
{
    const uint8_t *heap = hdf5_at(hdf5, address, HEAP_BYTES);

    if (!heap || memcmp(heap, "HEAP", 4) != 0) {
        cursor_refuse(&hdf5->cursor, HDF5_DAMAGED);
        return;
    }
    uint64_t size = load_le64(heap + 8);

    cursor_seek(&hdf5->cursor, load_le64(heap + 24));
    if (hdf5_spend(hdf5, size))
        cursor_append(&hdf5->cursor, names, size);
}

static bool is_within(const struct group *group, uint64_t address)
{
    while (group && group->address != address)
        group = group->parent;
    return group != NULL;
}

static int compare_links(const void *a, const void *b)
{
    return strcmp(((const struct hdf5_link *)a)->name, ((const struct hdf5_link *)b)->name);
}

static void add_object(struct hdf5 *hdf5, struct group *group, struct hdf5_object *object,
                       int depth)
{
    struct cursor *cursor = &hdf5->cursor;

    object->entry.name = buf_text(&hdf5->name);
    object->entry.name_length = hdf5->name.length;
    if (object->fault) {
        cursor->failed = entry_drop(hdf5->parse, &object->entry, "%s", object->fault) < 0;
    } else if (object->kind == OBJECT_DATASET) {
        cursor->failed = add_dataset(hdf5, object) < 0;
    } else if (object->kind == OBJECT_GROUP) {
        read_names(hdf5, object->heap, &group->names);
        walk_node(hdf5, group, object->tree, depth);
        buf_free(&group->names);
    } else if (object->kind == OBJECT_LINK_GROUP) {
        VEC_SORT(&object->links, compare_links);
        for (size_t i = 0; i < object->links.count && !cursor->failed; i++)
            walk_link(hdf5, group, object->links.items[i], depth);
    }
}

static void walk_object(struct hdf5 *hdf5, const struct group *parent, uint64_t address, int depth)
{
    struct hdf5_object object = {.fault = "is a soft link, which is not followed"};

    if (is_within(parent, address))
        return;
    if (address != HDF5_NO_ADDRESS || !parent)
        hdf5_read_object(hdf5, address, &object);
    if (object.fault && !parent)
        cursor_refuse(&hdf5->cursor, "%s", object.fault);
    if (!hdf5->cursor.failed && object.type.content != HDF5_NOT_NUMBERS)
        add_object(hdf5, &(struct group){.parent = parent, .address = address}, &object, depth);
    free(object.links.items);
}

/* Returns the address of the root group. */
static uint64_t read_superblock(struct hdf5 *hdf5)
{
    struct cursor *cursor = &hdf5->cursor;
    const uint8_t *head = cursor_take(cursor, SUPERBLOCK_HEAD_BYTES);

    if (!head || memcmp(head, HDF5_MAGIC, strlen(HDF5_MAGIC)) != 0)
        cursor_refuse(cursor, "is not an HDF5 file; " DOWNLOAD_AGAIN);
    else if (head[8] != 0)
        cursor_refuse(cursor, "has version %d of HDF5's superblock, " HDF5_REPACK, head[8]);
    else if (head[13] != 8 || head[14] != 8)
        cursor_refuse(cursor, "has HDF5 addresses that are not of 64 bits, " HDF5_REPACK);
    uint64_t base = cursor_number(cursor, 8);
    cursor_skip(cursor, 8);
    uint64_t end = cursor_number(cursor, 8);
    cursor_skip(cursor, 16);
    uint64_t root = cursor_number(cursor, 8);

    hdf5->parse->unfinished = cursor->overran || end > cursor->end;
    if (end > cursor->end)
        cursor_refuse(cursor, "is cut short: it has %s of %s bytes; " DOWNLOAD_AGAIN,
                      grouped(cursor->end).text, grouped(end).text);
    if (base != 0)
        cursor_refuse(cursor, HDF5_DAMAGED);
    return root;
}

static int fetch(void *context, uint64_t offset, size_t length, void *out, struct error *error)
{
    const struct hdf5_file *file = context;

    return source_read_header(file->source, file->start + offset, length, out, error);
}

int hdf5_read(struct parse *parse, const struct hdf5_file *file)
{
    if (!file->bytes)
        return fail_memory(parse->error);
    uint64_t size = min_u64(file->bytes->size, HEADER_BYTES_MAX);
    struct hdf5 hdf5 = {
        .parse = parse,
        .file = file,
        .cursor = cursor_over(fetch, (void *)file, 0, file->bytes->size, parse->error),
        .budget = min_u64(HDF5_VISITS_BASE + HDF5_VISITS_PER_BYTE * size, HEADER_BYTES_MAX),
    };

    walk_object(&hdf5, NULL, read_superblock(&hdf5), 0);
    cursor_close(&hdf5.cursor);
    buf_free(&hdf5.name);
    map_free(&hdf5.strings);
    arena_free(&hdf5.scratch);
    return cursor_status(&hdf5.cursor);
}
