/* NumPy arrays and scalars, whose bytes are in the pickle itself. */
#include <stdlib.h>
#include <string.h>

#include "format/numpy/npy.h"
#include "format/numpy/types.h"
#include "format/pytorch/pytorch.h"
#include "reader/layout.h"
#include "util/text.h"

struct parts {
    const struct value *shape;
    const struct value *type;
    const struct value *data;
    bool fortran_order;
    bool unknown_order;
    const struct value *axes; /* NULL, or what to transpose the shape by */
};

static bool take_apart(const struct object *object, struct parts *parts)
{
    const char *name = value_global(object->callable, "numpy");
    const struct value *state = object->state, *arguments = object->arguments;

    /* JAX saves an array as a call with NumPy's function, its arguments and its state. */
    if (*value_global(object->callable, "jax") &&
        value_is(value_item(arguments, 0), VALUE_GLOBAL)) {
        name = value_global(value_item(arguments, 0), "numpy");
        state = value_item(arguments, 2);
    }
    if (strcmp(name, "_reconstruct") == 0) {
        *parts = (struct parts){value_item(state, 1),
                                value_item(state, 2),
                                value_item(state, 4),
                                value_is_true(value_item(state, 3)),
                                false,
                                NULL};
        return true;
    }
    const struct value *order = value_item(arguments, 3);
    const struct value *axes = value_is_text(order, "K") ? value_item(arguments, 4) : NULL;
    *parts = (struct parts){value_item(arguments, 2),
                            value_item(arguments, 1),
                            value_item(arguments, 0),
                            value_is_text(order, "F"),
                            !value_is_text(order, "F") && !value_is_text(order, "C") && !axes,
                            axes};
    return strcmp(name, "_frombuffer") == 0;
}

/* numpy.dtype("f4") or numpy.dtype(ml_dtypes.bfloat16), with the byte order in its state. */
static void read_type(const struct value *type, struct npy *array, struct entry *entry)
{
    if (!value_is_call(type, "numpy", "dtype"))
        return;
    const struct value *code = value_item(type->object->arguments, 0);
    if (value_is(code, VALUE_TEXT))
        npy_read_type(code->text, code->count, array, entry);
    else if (value_is(code, VALUE_GLOBAL) &&
             numpy_type_named(code->text + code->count + 1, &entry->type))
        array->content = NPY_NUMBERS;
    array->big_endian = value_is_text(value_item(type->object->state, 1), ">");
}

/* Protocol 2 has no bytes, and writes _codecs.encode(text, "latin1") for them. */
static const struct value *find_bytes(const struct value *data, bool *encoded)
{
    static const struct value empty = {.kind = VALUE_BYTES, .text = ""};

    *encoded = value_is_call(data, "_codecs", "encode");
    if (*encoded)
        data = value_is_text(value_item(data->object->arguments, 1), "latin1")
                   ? value_item(data->object->arguments, 0)
                   : NULL;
    else if (value_is_call(data, "__builtin__", "bytes") && data->object->arguments->count == 0)
        data = &empty;
    return value_is(data, VALUE_BYTES) || value_is(data, VALUE_TEXT) ||
                   (value_is(data, VALUE_RANGE) && !*encoded)
               ? data
               : NULL;
}

/* out has room for the text's length. SIZE_MAX if it is not Latin-1. */
static size_t decode(const struct value *bytes, bool encoded, uint8_t *out)
{
    size_t length = 0;

    for (size_t at = 0; at < bytes->count;) {
        uint32_t code = (uint8_t)bytes->text[at];
        size_t size =
            encoded && code >= 0x80 ? utf8_decode(bytes->text + at, bytes->count - at, &code) : 1;

        if (size == 0 || code > UINT8_MAX)
            return SIZE_MAX;
        out[length++] = (uint8_t)code;
        at += size;
    }
    return length;
}

/* However many arrays share some bytes, they are copied once. NULL when memory runs out. */
static const struct reader *keep_bytes(struct torch *torch, const struct value *bytes, bool encoded)
{
    struct arena *arena = torch->parse->arena;
    uintptr_t address = (uintptr_t)bytes + encoded;
    const struct reader *reader = map_get(&torch->arrays, &address, sizeof address);

    if (reader)
        return reader;
    if (bytes->kind == VALUE_RANGE) {
        const struct pickle_range *range = bytes->record;

        reader = reader_slice(arena, torch->parse->source, range->start, range->size);
    } else if (encoded) {
        uint8_t *decoded = malloc((size_t)bytes->count + 1);
        size_t length = decoded ? decode(bytes, true, decoded) : 0;

        reader = decoded ? reader_memory(arena, decoded, length == SIZE_MAX ? 0 : length) : NULL;
        free(decoded);
    } else {
        reader = reader_memory(arena, bytes->text, bytes->count);
    }
    const void *key = arena_copy(&torch->pickle.arena, &address, sizeof address);
    return reader && key && map_put(&torch->arrays, key, sizeof address, (void *)reader) ? reader
                                                                                         : NULL;
}

bool torch_is_array(const struct object *object)
{
    struct parts parts;
    struct npy array = {0};
    struct entry entry;

    if (!take_apart(object, &parts))
        return false;
    read_type(parts.type, &array, &entry);
    return array.content != NPY_NOT_NUMBERS;
}

/* Protocol 5 stores an array as it lies in memory. Gives the entry its own shape, with strides. */
static bool transpose(const struct value *axes, struct entry *entry, uint64_t *strides)
{
    uint64_t shape[TENSOR_RANK_MAX], stored[TENSOR_RANK_MAX], seen = 0, axis;

    memcpy(shape, entry->shape, sizeof shape);
    for (size_t i = entry->rank; i-- > 0;)
        stored[i] = i + 1 < entry->rank ? stored[i + 1] * shape[i + 1] : 1;
    for (size_t i = 0; i < entry->rank; i++) {
        if (!value_u64(value_item(axes, i), &axis) || axis >= entry->rank || seen >> axis & 1)
            return false;
        seen |= (uint64_t)1 << axis;
        entry->shape[i] = shape[axis];
        strides[i] = stored[axis];
    }
    return value_length(axes) == entry->rank;
}

int torch_add_array(struct torch *torch, const struct object *object, struct entry *entry)
{
    struct parse *parse = torch->parse;
    struct parts parts;
    bool encoded;

    take_apart(object, &parts);
    struct npy array = {.fortran_order = parts.fortran_order, .descr = "unknown"};
    read_type(parts.type, &array, entry);
    if (array.content != NPY_NUMBERS)
        return entry_drop(parse, entry, "is a NumPy array of an unsupported type (%s)",
                          array.descr);
    const struct value *bytes = find_bytes(parts.data, &encoded);
    if (!bytes || parts.unknown_order || !torch_read_shape(parts.shape, entry))
        return entry_drop(parse, entry, "is a NumPy array in an unsupported form");
    int result = entry_measure(parse, entry);
    if (result <= 0)
        return result;
    uint64_t strides[TENSOR_RANK_MAX];
    if (parts.axes && !transpose(parts.axes, entry, strides))
        return entry_drop(parse, entry, "is a NumPy array with a malformed order of axes");
    const struct reader *stored = keep_bytes(torch, bytes, encoded);
    if (stored && stored->size != numpy_held_bytes(entry))
        return entry_missized(parse, entry, stored->size, numpy_held_bytes(entry));
    if (parts.axes)
        stored = reader_strided(parse->arena, stored, dtype_info(entry->type)->block_bytes, 0,
                                entry->rank, entry->shape, strides);
    stored = npy_reader(parse->arena, &array, entry, stored);
    return entry_add(parse, entry, numpy_packed(parse->arena, stored, entry->type));
}

bool torch_numpy_scalar(const struct value *value, struct value *scalar)
{
    struct npy array = {0};
    struct entry entry = {0};
    struct error ignored;
    uint8_t raw[16];
    bool encoded;

    if (!value_is_call(value, "numpy", "scalar"))
        return false;
    read_type(value_item(value->object->arguments, 0), &array, &entry);
    const struct value *bytes = find_bytes(value_item(value->object->arguments, 1), &encoded);
    const struct dtype_info *type = dtype_info(entry.type);
    if (array.content != NPY_NUMBERS || type->class == CLASS_COMPLEX || type->block_elements > 1 ||
        (type->class == CLASS_FLOAT && type->block_bytes < sizeof(float)) || !bytes ||
        bytes->kind == VALUE_RANGE || bytes->count > sizeof raw ||
        decode(bytes, encoded, raw) != type->block_bytes)
        return false;

    struct cursor cursor = cursor_over_memory(raw, type->block_bytes, &ignored);
    cursor.big_endian = array.big_endian;
    *scalar = (struct value){.kind = type->class == CLASS_BOOL ? VALUE_BOOL : VALUE_INTEGER};
    if (type->class == CLASS_FLOAT)
        *scalar =
            (struct value){.kind = VALUE_REAL, .real = cursor_real(&cursor, type->block_bytes)};
    else if (type->class == CLASS_SIGNED)
        scalar->integer = cursor_signed(&cursor, type->block_bytes);
    else
        scalar->integer = (int64_t)cursor_number(&cursor, type->block_bytes);
    cursor_close(&cursor);
    return !cursor.failed && (type->class != CLASS_UNSIGNED || scalar->integer >= 0);
}
