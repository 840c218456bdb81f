/* Flax's serialization: nested MessagePack maps, whose arrays are an extension type. */
#include "format/flax/flax.h"

#include "format/flax/msgpack.h"
#include "format/numpy/types.h"
#include "util/checked.h"
#include "util/text.h"

#define CHUNKED_KEY "__msgpack_chunked_array__"
#define MALFORMED "is damaged: it has a malformed array near byte %s; " DOWNLOAD_AGAIN

enum {
    FLAX_VALUES_MAX = 20000000,
    FLAX_DEPTH_MAX = 100,
    FLAX_CHUNKS_MAX = 1000000, /* of one array */
    EXTENSION_ARRAY = 1,
    EXTENSION_SCALAR = 3,
    EXTENSION_TUPLE = 4, /* Orbax's */
    WORD_BYTES = 32,
};

struct flax {
    struct parse *parse;
    struct cursor cursor;
    struct buf name;
    flax_placeholder placeholder;
    void *context;
    uint64_t values;
    uint64_t stand_ins; /* for arrays that are kept in other files */
};

struct word {
    char text[WORD_BYTES];
};

/* An array as the file has it. */
struct array {
    struct entry entry;
    struct word type;
    uint64_t start;
    uint64_t size;
};

static bool has_extension(const struct parse *parse)
{
    return format_promised(parse->name) == &format_flax;
}

/* There is no magic, so a file of another name must start as a tree with names does. */
static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    enum msgpack_kind kind = length ? msgpack_kind_of(head[0]) : MSGPACK_OTHER;

    if (kind != MSGPACK_MAP && kind != MSGPACK_ARRAY)
        return false;
    size_t first = head[0] < 0xdc ? 1 : head[0] % 2 ? 5 : 3;
    enum msgpack_kind inner = first < length ? msgpack_kind_of(head[first]) : MSGPACK_OTHER;

    if (kind == MSGPACK_MAP)
        return inner == MSGPACK_STRING || has_extension(parse);
    return inner == MSGPACK_MAP || inner == MSGPACK_EXTENSION || has_extension(parse);
}

static struct msgpack_head next(struct flax *flax)
{
    if (++flax->values > FLAX_VALUES_MAX)
        cursor_refuse(&flax->cursor, "has more than the limit of %s MessagePack values",
                      grouped(FLAX_VALUES_MAX).text);
    return msgpack_next(&flax->cursor);
}

static void require(struct flax *flax, bool condition)
{
    if (!condition)
        cursor_refuse(&flax->cursor, MALFORMED, grouped(flax->cursor.position).text);
}

/* The number of a value that must be of this kind. */
static uint64_t expect(struct flax *flax, enum msgpack_kind kind)
{
    struct msgpack_head head = next(flax);

    require(flax, head.kind == kind);
    return flax->cursor.failed ? 0 : head.number;
}

/* Steps over a string, and gives its start. */
static struct word read_word(struct flax *flax, uint64_t length)
{
    struct word word = {""};
    size_t kept = (size_t)min_u64(length, sizeof word.text - 1);

    cursor_read(&flax->cursor, word.text, kept);
    cursor_skip(&flax->cursor, length - kept);
    return word;
}

static struct word expect_word(struct flax *flax)
{
    return read_word(flax, expect(flax, MSGPACK_STRING));
}

/* The payload is [shape, the name of a type, the bytes]. */
static void read_array(struct flax *flax, uint64_t length, struct array *array)
{
    struct cursor *cursor = &flax->cursor;
    uint64_t end = cursor->position + length;

    *array =
        (struct array){.entry = {.name = buf_text(&flax->name), .name_length = flax->name.length}};
    require(flax, expect(flax, MSGPACK_ARRAY) == 3);
    for (uint64_t left = expect(flax, MSGPACK_ARRAY); left > 0 && !cursor->failed; left--)
        entry_add_dimension(&array->entry, expect(flax, MSGPACK_UNSIGNED));
    array->type = expect_word(flax);
    array->size = expect(flax, MSGPACK_BINARY);
    array->start = cursor->position;
    require(flax, array->start + array->size == end);
    cursor_skip(cursor, array->size);
}

static const struct reader *array_bytes(struct flax *flax, const struct array *array)
{
    return reader_slice(flax->parse->arena, flax->parse->source, array->start, array->size);
}

static int add_tensor(struct parse *parse, struct entry *entry, const char *type,
                      const struct reader *held)
{
    if (!held)
        return fail_memory(parse->error);
    if (entry->name_length == 0) {
        entry->name = "tensor";
        entry->name_length = strlen(entry->name);
    }
    if (starts_with(type, "str") || starts_with(type, "bytes"))
        return 0;
    if (!numpy_type_named(type, &entry->type))
        return entry_drop(parse, entry, "has the unsupported type %s", type);
    int result = entry_measure(parse, entry);
    if (result <= 0)
        return result;
    if (held->size != numpy_held_bytes(entry))
        return entry_missized(parse, entry, held->size, numpy_held_bytes(entry));
    return entry_add(parse, entry, numpy_packed(parse->arena, held, entry->type));
}

/* A map that stands for a list has the keys "0", "1" and so on, in any order. */
static uint64_t expect_index(struct flax *flax, uint64_t count)
{
    struct word key = expect_word(flax);
    uint64_t index = 0;

    require(flax, parse_u64(key.text, strlen(key.text), &index) && index < count);
    return flax->cursor.failed ? 0 : index;
}

static void read_shape(struct flax *flax, struct entry *entry)
{
    uint64_t rank = expect(flax, MSGPACK_MAP);

    require(flax, rank <= TENSOR_RANK_MAX);
    for (; entry->rank < rank && !flax->cursor.failed; entry->rank++) {
        uint64_t axis = expect_index(flax, rank);

        entry->shape[axis] = expect(flax, MSGPACK_UNSIGNED);
    }
}

/* NULL if memory ran out or the cursor has failed. */
static const struct reader *read_chunks(struct flax *flax, struct word *type)
{
    struct cursor *cursor = &flax->cursor;
    uint64_t count = expect(flax, MSGPACK_MAP);

    if (count > FLAX_CHUNKS_MAX)
        cursor_refuse(cursor, "has an array in more than the limit of %s chunks",
                      grouped(FLAX_CHUNKS_MAX).text);
    const struct reader **chunks =
        cursor->failed ? NULL : arena_array(flax->parse->arena, count + 1, sizeof(struct reader *));

    if (!chunks)
        cursor_out_of_memory(cursor);
    for (uint64_t i = 0; chunks && i < count && !cursor->failed; i++) {
        uint64_t index = expect_index(flax, count);
        struct array chunk;

        read_array(flax, expect(flax, MSGPACK_EXTENSION), &chunk);
        require(flax, !chunks[index] && (i == 0 || strcmp(type->text, chunk.type.text) == 0));
        *type = chunk.type;
        chunks[index] = array_bytes(flax, &chunk);
    }
    return cursor->failed ? NULL : reader_concat(flax->parse->arena, chunks, (size_t)count);
}

/* Whether the next key is "shape". If not, it must be "chunks". */
static bool shape_is_next(struct flax *flax)
{
    struct word key = expect_word(flax);
    bool shape = strcmp(key.text, "shape") == 0;

    require(flax, shape || strcmp(key.text, "chunks") == 0);
    return shape;
}

/* An array past 1 GiB is {CHUNKED_KEY: true, "shape": ..., "chunks": ...}, from its first value. */
static void walk_chunked(struct flax *flax)
{
    struct cursor *cursor = &flax->cursor;
    struct entry entry = {.name = buf_text(&flax->name), .name_length = flax->name.length};
    struct word type = {""};

    expect(flax, MSGPACK_OTHER);
    bool shape_first = shape_is_next(flax);
    if (shape_first) {
        read_shape(flax, &entry);
        require(flax, !shape_is_next(flax));
    }
    const struct reader *held = read_chunks(flax, &type);
    if (!shape_first) {
        require(flax, shape_is_next(flax));
        read_shape(flax, &entry);
    }
    if (!cursor->failed)
        cursor->failed = add_tensor(flax->parse, &entry, type.text, held) < 0;
}

static void walk_extension(struct flax *flax, struct msgpack_head head)
{
    struct cursor *cursor = &flax->cursor;
    struct array array;

    if (head.extension != EXTENSION_ARRAY && head.extension != EXTENSION_SCALAR) {
        cursor_skip(cursor, head.number);
        return;
    }
    read_array(flax, head.number, &array);
    if (!cursor->failed)
        cursor->failed =
            add_tensor(flax->parse, &array.entry, array.type.text, array_bytes(flax, &array)) < 0;
}

static void append_key(struct flax *flax)
{
    struct msgpack_head key = next(flax);

    if (key.kind == MSGPACK_UNSIGNED)
        buf_put_u64(&flax->name, key.number);
    else if (key.kind != MSGPACK_STRING && key.kind != MSGPACK_BINARY)
        cursor_refuse(&flax->cursor, "has a key that is not a string, so Flax did not write it");
    else if (flax->name.length + key.number > TENSOR_NAME_MAX)
        cursor_refuse(&flax->cursor, "has a name longer than the limit of %s bytes",
                      grouped(TENSOR_NAME_MAX).text);
    else
        cursor_append(&flax->cursor, &flax->name, key.number);
}

static void walk(struct flax *flax, int depth);

static void walk_members(struct flax *flax, struct msgpack_head head, int depth)
{
    struct buf *name = &flax->name;
    size_t outer = name->length;

    for (uint64_t i = 0; i < head.number && !flax->cursor.failed; i++) {
        if (depth > 0)
            buf_putc(name, '.');
        size_t start = name->length;
        if (head.kind == MSGPACK_MAP)
            append_key(flax);
        else
            buf_put_u64(name, i);
        if (name->failed)
            cursor_out_of_memory(&flax->cursor);
        const char *key = buf_text(name) + start;

        if (strcmp(key, CHUNKED_KEY) == 0) {
            require(flax, i == 0 && head.number == 3);
            buf_truncate(name, outer);
            walk_chunked(flax);
            return;
        }
        /* T5X puts a TensorStore specification in the place of a large array. */
        flax->stand_ins += strcmp(key, "kvstore") == 0;
        walk(flax, depth + 1);
        buf_truncate(name, outer);
    }
}

static void walk_tuple(struct flax *flax, uint64_t length, int depth)
{
    uint64_t end = flax->cursor.position + length;
    struct msgpack_head items = next(flax);

    require(flax, items.kind == MSGPACK_ARRAY);
    walk_members(flax, items, depth);
    require(flax, flax->cursor.position == end);
}

static void walk_string(struct flax *flax, uint64_t length)
{
    struct cursor *cursor = &flax->cursor;
    struct word word = read_word(flax, length);
    bool of_orbax = starts_with(word.text, "PLACEHOLDER://");

    if (of_orbax && flax->placeholder && !cursor->failed)
        cursor->failed = flax->placeholder(flax->context, &flax->name, cursor->error) < 0;
    else
        flax->stand_ins += of_orbax || starts_with(word.text, "//GDAPlaceholder:");
}

static void walk(struct flax *flax, int depth)
{
    struct msgpack_head head = next(flax);

    if (depth > FLAX_DEPTH_MAX) {
        cursor_refuse(&flax->cursor, "nests deeper than the limit of %d", FLAX_DEPTH_MAX);
    } else if (head.kind == MSGPACK_MAP || head.kind == MSGPACK_ARRAY) {
        walk_members(flax, head, depth);
    } else if (head.kind == MSGPACK_EXTENSION && head.extension == EXTENSION_TUPLE) {
        walk_tuple(flax, head.number, depth);
    } else if (head.kind == MSGPACK_EXTENSION) {
        walk_extension(flax, head);
    } else if (head.kind == MSGPACK_BINARY) {
        cursor_skip(&flax->cursor, head.number);
    } else if (head.kind == MSGPACK_STRING) {
        walk_string(flax, head.number);
    }
}

int flax_read(struct parse *parse, flax_placeholder placeholder, void *context)
{
    struct flax flax = {.parse = parse,
                        .placeholder = placeholder,
                        .context = context,
                        .cursor =
                            cursor_open(parse->source, parse->start, parse->end, parse->error)};
    struct cursor *cursor = &flax.cursor;

    cursor->big_endian = true;
    cursor->overrun = "is cut short: its MessagePack runs past its end; " DOWNLOAD_AGAIN;
    walk(&flax, 0);
    cursor_close(cursor);
    buf_free(&flax.name);

    bool has_arrays =
        parse->tensors->count > parse->first_tensor || parse->bad_records > 0 || flax.stand_ins > 0;
    if (!has_arrays && (!cursor->failed || (parse->error->code == EINVAL && !has_extension(parse))))
        return parse_pass_over(parse,
                               has_extension(parse) ? "is MessagePack with no array in it" : NULL);
    parse->unfinished = cursor->overran;
    if (cursor->failed)
        return -1;
    if (flax.stand_ins > 0) {
        parse->incomplete = true;
        parse_problem(parse,
                      "lacks %s of its arrays, which it leaves to other files; restore it with the "
                      "library that wrote it, and save it with Orbax",
                      grouped(flax.stand_ins).text);
    }
    if (cursor->position < cursor->end)
        return parse_distrust(
            parse, "has bytes after its end, so its own loader refuses it; " DOWNLOAD_AGAIN);
    return 0;
}

static int parse_flax(struct parse *parse)
{
    return flax_read(parse, NULL, NULL);
}

const struct format format_flax = {
    .name = "flax",
    .rank = 120,
    .extensions = "msgpack",
    .promise = "a Flax checkpoint",
    .shard_extension = "msgpack",
    .index_renames = true,
    .nests = true,
    .sniff = sniff,
    .parse = parse_flax,
};
