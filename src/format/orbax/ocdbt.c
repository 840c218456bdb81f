#include "format/orbax/ocdbt.h"

#include <limits.h>
#include <stdlib.h>

#include "format/bounds.h"
#include "util/text.h"

enum {
    UUID_BYTES = 16,
    MANIFEST_SINGLE = 0,
    VALUE_IN_FILE = 1,
};

struct known_file {
    struct data_file data;
    bool holds_nodes;
};

struct walk {
    struct ocdbt *store;
    struct parse *parse;
    struct map files; /* by path, to a struct known_file */
    uint64_t budget;
};

/* What leads to a node. */
struct reference {
    const struct node_file *file;
    uint64_t offset;
    uint64_t length;
    uint64_t height;
    struct text prefix; /* of every key in it */
};

/* NULL if the node's cursor has failed. */
static struct known_file *find_file(struct walk *walk, struct node *node,
                                    const struct node_file *named)
{
    struct known_file *file =
        named ? map_get(&walk->files, named->path.bytes, named->path.length) : NULL;

    if (!named || file)
        return file;
    if (walk->files.count == SIBLINGS_MAX)
        cursor_refuse(&node->cursor, "lists more than the limit of %s files",
                      grouped(SIBLINGS_MAX).text);
    if (named->path.length == 0 || named->path.length >= PATH_MAX || named->path.bytes[0] == '/')
        cursor_refuse(&node->cursor, OCDBT_MALFORMED);
    if (node->cursor.failed)
        return NULL;
    const char *path = arena_string(&walk->store->arena, named->path.bytes);

    file = arena_alloc(&walk->store->arena, sizeof *file);
    if (!path || !file || !(file->data.source = walk->parse->sibling(walk->parse->context, path)) ||
        !map_add(&walk->files, path, file)) {
        cursor_out_of_memory(&node->cursor);
        return NULL;
    }
    walk->store->stored_bytes += source_found_size(file->data.source);
    return file;
}

/* A node that is reached twice gives its keys twice, so this ends the walk of such a tree too. */
static void add_value(struct walk *walk, struct node *node, struct ocdbt_value value)
{
    struct ocdbt *store = walk->store;
    struct ocdbt_value *kept = arena_copy(&store->arena, &value, sizeof value);

    if (!kept || !VEC_PUSH(&store->values, kept) ||
        !map_put(&store->by_key, value.key.bytes, value.key.length, kept))
        cursor_out_of_memory(&node->cursor);
    else if (store->by_key.count != store->values.count)
        cursor_refuse(&node->cursor, OCDBT_MALFORMED);
    else if (store->values.count > OCDBT_KEYS_MAX)
        cursor_refuse(&node->cursor, "has more than the limit of %s OCDBT keys",
                      grouped(OCDBT_KEYS_MAX).text);
}

static const char *inline_value(struct walk *walk, struct node *node, uint64_t size)
{
    uint64_t start = node->cursor.position;

    cursor_skip(&node->cursor, size);
    if (node->cursor.failed)
        return NULL;
    const char *bytes = arena_text(&walk->store->arena, node->body.data + start, (size_t)size);
    if (!bytes)
        cursor_out_of_memory(&node->cursor);
    return bytes;
}

static void read_leaf(struct walk *walk, struct node *node, struct string_lengths lengths,
                      struct text prefix, struct data_file *home)
{
    const struct text *keys = node_strings(node, lengths, prefix, &walk->store->arena);
    const uint64_t *sizes = node_column(node, lengths.count);
    const uint64_t *kinds = node_column(node, lengths.count);
    uint64_t outside = 0;

    for (uint64_t i = 0; kinds && i < lengths.count; i++) {
        if (kinds[i] > VALUE_IN_FILE)
            cursor_refuse(&node->cursor, OCDBT_MALFORMED);
        outside += kinds[i] == VALUE_IN_FILE;
    }
    const uint64_t *files = node_column(node, outside);
    const uint64_t *offsets = node_column(node, outside);

    if (!keys || !sizes || !kinds || !files || !offsets)
        return;
    for (uint64_t i = 0; i < lengths.count && !node->cursor.failed; i++) {
        struct ocdbt_value value = {.key = keys[i], .size = sizes[i], .file = home};

        if (kinds[i] == VALUE_IN_FILE) {
            struct known_file *file = find_file(walk, node, node_file(node, *files++));

            value.file = file ? &file->data : NULL;
            value.offset = *offsets++;
        } else {
            value.bytes = inline_value(walk, node, value.size);
        }
        add_value(walk, node, value);
    }
}

static int read_node(struct walk *walk, struct node *parent, struct reference reference);

static int read_children(struct walk *walk, struct node *node, struct string_lengths lengths,
                         struct reference self)
{
    const uint64_t *common = node_column(node, lengths.count);
    const struct text *keys = node_strings(node, lengths, self.prefix, &node->arena);
    const uint64_t *files = node_column(node, lengths.count);
    const uint64_t *offsets = node_column(node, lengths.count);
    const uint64_t *sizes = node_column(node, lengths.count);

    if (!common || !keys || !files || !offsets || !sizes)
        return 0;
    for (uint64_t i = 0; i < lengths.count && !node->cursor.failed; i++) {
        struct text prefix = {keys[i].bytes, self.prefix.length + (size_t)common[i]};

        if (common[i] > keys[i].length - self.prefix.length)
            cursor_refuse(&node->cursor, OCDBT_MALFORMED);
        struct reference child = {node_file(node, files[i]), offsets[i], sizes[i], self.height - 1,
                                  prefix};
        if (read_node(walk, node, child) < 0)
            return -1;
    }
    return 0;
}

/* Closes a node. "result" is that of the nodes below it, whose errors name their own files. */
static int finish(struct walk *walk, struct node *node, struct source *source, int result)
{
    node_close(node);
    if (result < 0 || !node->cursor.failed)
        return result;
    walk->parse->unfinished = node->cursor.overran;
    return fail_within(walk->parse->error, "%.300s", source_path(source));
}

/* A fault in the reference itself shows in the parent's cursor. */
static int read_node(struct walk *walk, struct node *parent, struct reference reference)
{
    struct known_file *file = find_file(walk, parent, reference.file);
    struct node node;
    int result = 0;

    if (!file)
        return 0;
    if (!file->holds_nodes && !VEC_PUSH(&walk->store->index_files, file->data.source))
        return fail_memory(walk->parse->error);
    file->holds_nodes = true;
    node_open(&node, file->data.source, reference.offset, reference.length, OCDBT_NODE_MAGIC,
              &walk->budget, walk->parse->error);
    if (cursor_number(&node.cursor, 1) != reference.height)
        cursor_refuse(&node.cursor, OCDBT_MALFORMED);
    node_read_files(&node, (struct text){reference.file->path.bytes, reference.file->base});
    struct string_lengths lengths = node_string_lengths(&node);

    if (lengths.count == 0)
        cursor_refuse(&node.cursor, OCDBT_MALFORMED);
    else if (reference.height == 0)
        read_leaf(walk, &node, lengths, reference.prefix, &file->data);
    else
        result = read_children(walk, &node, lengths, reference);
    return finish(walk, &node, file->data.source, result);
}

static void skip_settings(struct cursor *cursor)
{
    cursor_skip(cursor, UUID_BYTES);
    if (cursor_varint(cursor) != MANIFEST_SINGLE)
        cursor_refuse(cursor, "is a numbered OCDBT manifest, which is not supported");
    cursor_varint(cursor);  /* the largest value in a leaf */
    cursor_varint(cursor);  /* the largest node */
    cursor_skip(cursor, 1); /* the arity of the tree of versions */
    if (cursor_varint(cursor) != 0)
        cursor_skip(cursor, 4); /* the level of that compression */
}

/* The last of the versions that the manifest lists is the newest. */
static int read_versions(struct walk *walk, struct node *manifest)
{
    uint64_t count = node_count(manifest);

    node_column(manifest, count); /* their generations */
    cursor_skip(&manifest->cursor, count - 1);
    uint64_t height = cursor_number(&manifest->cursor, 1);
    const uint64_t *files = node_column(manifest, count);
    const uint64_t *offsets = node_column(manifest, count);
    const uint64_t *lengths = node_column(manifest, count);

    /* An empty store has no root. */
    if (!files || !offsets || !lengths || lengths[count - 1] == UINT64_MAX)
        return 0;
    struct reference root = {node_file(manifest, files[count - 1]), offsets[count - 1],
                             lengths[count - 1], height, .prefix = {"", 0}};
    return read_node(walk, manifest, root);
}

int ocdbt_read(struct ocdbt *store, struct parse *parse, struct source *manifest)
{
    struct walk walk = {store, parse, .budget = OCDBT_INDEX_BYTES_MAX};
    struct node node;

    if (!VEC_PUSH(&store->index_files, manifest))
        return fail_memory(parse->error);
    node_open(&node, manifest, 0, source_present(manifest) ? source_found_size(manifest) : 1,
              OCDBT_MANIFEST_MAGIC, &walk.budget, parse->error);
    skip_settings(&node.cursor);
    node_read_files(&node, (struct text){"", 0});
    int result = finish(&walk, &node, manifest, read_versions(&walk, &node));

    map_free(&walk.files);
    return result;
}

void ocdbt_free(struct ocdbt *store)
{
    free(store->values.items);
    free(store->index_files.items);
    map_free(&store->by_key);
    arena_free(&store->arena);
}
