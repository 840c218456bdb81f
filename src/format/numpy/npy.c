#include "format/numpy/npy.h"

#include <stdio.h>

#include "format/bounds.h"
#include "format/readers.h"
#include "reader/layout.h"
#include "util/checked.h"
#include "util/text.h"

/* What is left of the header, which is a Python literal. */
struct literal {
    const char *at;
    const char *end;
};

void npy_read_type(const char *descr, size_t length, struct npy *array, struct entry *entry)
{
    snprintf(array->descr, sizeof array->descr, "%.*s", (int)min_u64(length, 20), descr);
    if (length > 0 && descr[0] && strchr("<>|=", descr[0])) {
        array->big_endian = descr[0] == '>';
        descr++;
        length--;
    }
    array->content =
        length > 0 && descr[0] && strchr("OSUMmT", descr[0]) ? NPY_NOT_NUMBERS : NPY_UNSUPPORTED;
    for (int type = 0; type < DTYPE_COUNT; type++) {
        const char *known = dtype_info((enum dtype)type)->numpy;

        if (known && strlen(known + 1) == length && memcmp(known + 1, descr, length) == 0) {
            array->content = NPY_NUMBERS;
            entry->type = (enum dtype)type;
            return;
        }
    }
}

static void skip_space(struct literal *text)
{
    while (text->at < text->end && *text->at && strchr(" \t\r\n", *text->at))
        text->at++;
}

static bool take(struct literal *text, const char *word)
{
    size_t length = strlen(word);

    skip_space(text);
    if ((size_t)(text->end - text->at) < length || memcmp(text->at, word, length) != 0)
        return false;
    text->at += length;
    return true;
}

static bool take_string(struct literal *text, struct literal *string)
{
    if (!take(text, "'") && !take(text, "\""))
        return false;
    *string =
        (struct literal){text->at, memchr(text->at, text->at[-1], (size_t)(text->end - text->at))};
    if (string->end)
        text->at = string->end + 1;
    return string->end != NULL;
}

static bool is_word(struct literal string, const char *word)
{
    return (size_t)(string.end - string.at) == strlen(word) && take(&string, word);
}

static bool take_shape(struct literal *text, struct entry *entry)
{
    if (!take(text, "("))
        return false;
    while (!take(text, ")")) {
        const char *digits = text->at;
        uint64_t size;

        while (text->at < text->end && *text->at >= '0' && *text->at <= '9')
            text->at++;
        if (!parse_u64(digits, (size_t)(text->at - digits), &size))
            return false;
        entry_add_dimension(entry, size);
        take(text, "L"); /* Python 2 */
        if (!take(text, ","))
            return take(text, ")");
    }
    return true;
}

static bool read_dictionary(struct literal *text, struct npy *array, struct entry *entry)
{
    bool typed = false, ordered = false, shaped = false;
    struct literal key, descr;

    if (!take(text, "{"))
        return false;
    while (take_string(text, &key) && take(text, ":")) {
        if (is_word(key, "descr") && take(text, "[")) {
            npy_read_type("a record", strlen("a record"), array, entry);
            return true;
        }
        if (is_word(key, "descr") && !typed && take_string(text, &descr)) {
            npy_read_type(descr.at, (size_t)(descr.end - descr.at), array, entry);
            typed = true;
        } else if (is_word(key, "fortran_order") && !ordered) {
            array->fortran_order = take(text, "True");
            ordered = array->fortran_order || take(text, "False");
        } else if (is_word(key, "shape") && !shaped && take_shape(text, entry)) {
            shaped = true;
        } else {
            return false;
        }
        if (!take(text, ","))
            break;
    }
    return typed && ordered && shaped && take(text, "}");
}

int npy_read_header(struct cursor *cursor, struct npy *array, struct entry *entry)
{
    const uint8_t *magic = cursor_take(cursor, 8);

    if (!magic || memcmp(magic, "\x93NUMPY", 6) != 0)
        return cursor_fail(cursor, "is not a .npy array");
    array->has_magic = true;
    if (magic[6] < 1 || magic[6] > 3)
        return cursor_fail(cursor, "is a .npy of version %d, which is not supported", magic[6]);
    uint64_t length = cursor_number(cursor, magic[6] == 1 ? 2 : 4);
    if (length > NPY_HEADER_MAX)
        return cursor_fail(cursor, "has a .npy header larger than the limit of %s bytes",
                           grouped(NPY_HEADER_MAX).text);
    const char *header = (const char *)cursor_take(cursor, (size_t)length);
    if (!header || !read_dictionary(&(struct literal){header, header + length}, array, entry))
        return cursor_fail(cursor, "has a malformed .npy header");
    return 0;
}

const struct reader *npy_reader(struct arena *arena, const struct npy *array,
                                const struct entry *entry, const struct reader *stored)
{
    stored = reader_little_endian(arena, stored, entry->type, array->big_endian);
    if (array->fortran_order && entry->count > 0) {
        uint64_t strides[TENSOR_RANK_MAX];

        for (size_t i = 0; i < entry->rank; i++)
            strides[i] = i ? strides[i - 1] * entry->shape[i - 1] : 1;
        stored = reader_strided(arena, stored, dtype_info(entry->type)->block_bytes, 0, entry->rank,
                                entry->shape, strides);
    }
    return stored;
}
