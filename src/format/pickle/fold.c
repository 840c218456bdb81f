/*
 * Reads a pickle of millions of small objects in the memory that their records take. Python stores
 * every value in the memo, and later refers to very few. So the opcodes are first skimmed for those
 * few. Any other value has just one holder, and its memory is used again once that is folded.
 */
#include <stdlib.h>

#include "format/pickle/machine.h"
#include "format/pickle/opcodes.h"
#include "util/checked.h"

enum {
    RECYCLE_DEPTH_MAX = 8
};

static size_t size_class(uint64_t bytes)
{
    return (size_t)min_u64(divide_up(bytes, sizeof(void *)), SIZE_CLASSES);
}

void *folding_reuse(struct folding *folding, uint64_t bytes)
{
    size_t class = size_class(bytes);
    void **spare = class < SIZE_CLASSES ? folding->spares[class] : NULL;

    if (spare) {
        folding->spares[class] = *spare;
        memset(spare, 0, class * sizeof *spare);
    }
    return spare;
}

static void give_back(struct folding *folding, const void *memory, uint64_t bytes)
{
    size_t class = size_class(bytes);
    void **spare = (void **)memory;

    if (class > 0 && class < SIZE_CLASSES) {
        *spare = folding->spares[class];
        folding->spares[class] = spare;
    }
}

static void recycle(struct folding *folding, struct value *value, int depth);

static void recycle_object(struct folding *folding, const struct object *object, int depth)
{
    recycle(folding, object->arguments, depth);
    recycle(folding, object->state, depth);
    give_back(folding, object, sizeof *object);
}

static void recycle(struct folding *folding, struct value *value, int depth)
{
    if (!value || value->shared || depth == RECYCLE_DEPTH_MAX)
        return;
    if (value->kind == VALUE_OBJECT) {
        recycle_object(folding, value->object, depth + 1);
    } else if (value->kind == VALUE_TEXT) {
        give_back(folding, value->text, (uint64_t)value->count + 1);
    } else if (value->kind >= VALUE_TUPLE && value->kind <= VALUE_DICT) {
        for (size_t i = 0; i < value->count; i++)
            recycle(folding, value->items[i], depth + 1);
        give_back(folding, value->items, machine_capacity(value, value->count) * sizeof(void *));
    }
    give_back(folding, value, sizeof *value);
}

void machine_fold(struct machine *machine, struct value *value)
{
    struct folding *folding = machine->folding;
    const struct object *object = value->object;

    if (machine->cursor->failed)
        return;
    if (folding->fold(folding->context, value, machine->cursor->error) < 0)
        machine->cursor->failed = true;
    else if (value->kind == VALUE_FOLDED)
        recycle_object(folding, object, 0);
}

static int compare_indices(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;

    return (a > b) - (a < b);
}

static bool is_recalled(const struct folding *folding, uint64_t index)
{
    return index / 8 < folding->marks.length &&
           (uint8_t)folding->marks.data[index / 8] >> index % 8 & 1;
}

bool folding_slot(const struct folding *folding, uint64_t *index)
{
    uint32_t key = (uint32_t)*index;

    if (!is_recalled(folding, *index))
        return false;
    const uint32_t *found = bsearch(&key, folding->recalled.items, folding->recalled.count,
                                    sizeof key, compare_indices);
    *index = (uint64_t)(found - folding->recalled.items);
    return true;
}

/* Each entry of the memo has taken at least a byte. */
static void note_recall(struct folding *folding, struct cursor *cursor, uint64_t index)
{
    struct buf *marks = &folding->marks;

    if (index >= cursor->position || is_recalled(folding, index))
        return;
    if (index / 8 >= marks->length)
        buf_fill(marks, 0, (size_t)(index / 8) + 1 - marks->length);
    if (marks->failed || !VEC_PUSH(&folding->recalled, (uint32_t)index))
        cursor_out_of_memory(cursor);
    else
        ((uint8_t *)marks->data)[index / 8] |= (uint8_t)(1 << index % 8);
}

static void skim(struct folding *folding, struct cursor *cursor)
{
    for (enum opcode opcode = MARK; opcode != STOP && !cursor->failed;) {
        uint64_t number;

        opcode = pickle_next(cursor, &number);
        int lines = opcode == GLOBAL ? 2 : opcode == INT || opcode == LONG;

        if (opcode_arguments[opcode].counts)
            cursor_skip(cursor, number);
        else if (opcode == BINGET || opcode == LONG_BINGET)
            note_recall(folding, cursor, number);
        while (lines && !cursor->failed)
            lines -= cursor_number(cursor, 1) == '\n';
    }
    VEC_SORT(&folding->recalled, compare_indices);
}

struct value *pickle_read_folded(struct pickle *pickle, struct cursor *cursor, struct cursor *ahead,
                                 pickle_fold fold, void *context)
{
    struct folding folding = {.fold = fold, .context = context, .skimmed = ahead != NULL};

    if (ahead) {
        skim(&folding, ahead);
        cursor->failed = ahead->failed;
        cursor->overran = ahead->overran;
    }
    struct value *root =
        machine_run(&(struct machine){.pickle = pickle, .cursor = cursor, .folding = &folding});

    buf_free(&folding.marks);
    free(folding.recalled.items);
    return root;
}
