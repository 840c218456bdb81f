/* The names of tensors' files. */

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "derive/tensor_set.h"
#include "util/checked.h"
#include "verify/digest.h"

#include "util/map.h"
#include "util/text.h"

enum {
    DIGEST_DIGITS = 8,
    SHORTEST_SUFFIX = 3 /* "npy" and "f32" */
};

/* The slot that holds the stem, or the empty one where it belongs. A slot is an index plus one. */
static uint32_t *find_slot(const struct tensor_set *set, const char *stem, size_t length)
{
    for (size_t i = (size_t)hash_bytes(stem, length);; i++) {
        uint32_t *slot = &set->slots[i & (set->slot_count - 1)];
        const char *other = *slot ? set->stems[*slot - 1] : NULL;

        if (!other || (strncmp(other, stem, length) == 0 && other[length] == '\0'))
            return slot;
    }
}

const struct tensor *tensor_set_find(const struct tensor_set *set, const char *stem, size_t length)
{
    uint32_t slot = set->slots ? *find_slot(set, stem, length) : 0;

    return slot ? &set->list.items[slot - 1] : NULL;
}

/* Encodes as much of the name as fits in room bytes, and says whether that was all. */
static bool encode(const struct tensor *tensor, size_t room, struct buf *out)
{
    buf_truncate(out, 0);
    if (tensor->name_length == 0)
        buf_putc(out, '%');
    for (size_t at = 0; at < tensor->name_length;) {
        uint32_t code = 0;
        size_t size = utf8_decode(tensor->name + at, tensor->name_length - at, &code);
        bool plain =
            size > 0 && !is_control(code) && code != '/' && code != '%' && (code != '.' || at > 0);

        if (out->length + (plain ? size : 3) > room)
            return false;
        if (plain)
            buf_add(out, tensor->name + at, size);
        else
            buf_printf(out, "%%%02X", (uint8_t)tensor->name[at]);
        at += plain ? size : 1;
    }
    return true;
}

/* repeat is 1 for the first tensor of a name. */
static void make_stem(const struct tensor *tensor, uint32_t repeat, struct buf *out)
{
    size_t suffix = (size_t)max_u64(strlen(dtype_info(tensor->type)->name), SHORTEST_SUFFIX);
    size_t room = NAME_MAX - 1 - suffix;
    uint8_t digest[SHA256_BYTES] = {0};

    for (uint32_t left = repeat > 1 ? repeat : 0; left > 0; left /= 10)
        room--;
    room -= repeat > 1;
    if (!encode(tensor, room, out)) {
        char digits[DIGEST_DIGITS + 1];

        encode(tensor, room - 1 - DIGEST_DIGITS, out);
        out->failed |= !sha256(tensor->name, tensor->name_length, digest);
        hex_encode(digest, DIGEST_DIGITS / 2, digits);
        buf_printf(out, "~%s", digits);
    }
    if (repeat > 1)
        buf_printf(out, "~%u", repeat);
}

/* 1 if the stem was free and is now the tensor's; else *holder is the index of its owner. */
static int try_stem(struct tensor_set *set, struct arena *arena, size_t index,
                    const struct buf *stem, uint32_t *holder)
{
    const struct tensor *tensor = &set->list.items[index];

    if (stem->failed)
        return -1;
    uint32_t *slot = find_slot(set, stem->data, stem->length);
    if (*slot) {
        *holder = *slot - 1;
        return 0;
    }
    bool same = stem->length == tensor->name_length && strcmp(stem->data, tensor->name) == 0;
    set->stems[index] = same ? tensor->name : arena_string(arena, stem->data);
    if (!set->stems[index])
        return -1;
    *slot = (uint32_t)index + 1;
    return 1;
}

/* Done after every first name has been given, so that a real "a~2" keeps its own. */
static int name_repeats(struct tensor_set *set, struct arena *arena, struct buf *stem)
{
    uint32_t *repeats = calloc(set->list.count, sizeof *repeats);
    int result = repeats ? 0 : -1;

    for (size_t i = 0; i < set->list.count && result >= 0; i++) {
        uint32_t first = 0, unused;

        if (set->stems[i])
            continue;
        make_stem(&set->list.items[i], 1, stem);
        for (result = try_stem(set, arena, i, stem, &first); result == 0;) {
            make_stem(&set->list.items[i], 2 + repeats[first]++, stem);
            result = try_stem(set, arena, i, stem, &unused);
        }
    }
    free(repeats);
    return result;
}

int tensor_set_index(struct tensor_set *set, struct arena *arena, struct error *error)
{
    struct buf stem = {0};
    bool repeated = false;
    int result = 0;

    for (set->slot_count = 4; set->slot_count < set->list.count * 3 / 2 + 1;)
        set->slot_count *= 2;
    set->stems = calloc(set->list.count + 1, sizeof *set->stems);
    set->slots = set->stems ? calloc(set->slot_count, sizeof *set->slots) : NULL;
    if (!set->slots)
        return fail_memory(error);
    for (size_t i = 0; i < set->list.count && result >= 0; i++) {
        uint32_t unused;

        make_stem(&set->list.items[i], 1, &stem);
        result = try_stem(set, arena, i, &stem, &unused);
        repeated |= result == 0;
    }
    if (result >= 0 && repeated)
        result = name_repeats(set, arena, &stem);
    buf_free(&stem);
    return result < 0 ? fail_memory(error) : 0;
}

void tensor_set_free(struct tensor_set *set)
{
    free(set->list.items);
    free(set->stems);
    free(set->slots);
    *set = (struct tensor_set){0};
}
