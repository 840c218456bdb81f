#include "format/pickle/machine.h"

#include <string.h>

#include "format/bounds.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    MEMO_SLACK = 65536
};

void machine_damaged(struct machine *machine, const char *cause)
{
    cursor_refuse(machine->cursor, "has a damaged pickle: %s", cause);
}

void *machine_alloc(struct machine *machine, uint64_t size)
{
    struct arena *arena = &machine->pickle->arena;

    if (!range_fits(arena->total, size, PICKLE_MEMORY_MAX))
        cursor_refuse(machine->cursor, "has a pickle whose values pass the limit of %s",
                      human_size(PICKLE_MEMORY_MAX).text);
    if (machine->cursor->failed)
        return NULL;
    void *memory = machine->folding ? folding_reuse(machine->folding, size) : NULL;
    if (!memory)
        memory = arena_alloc(arena, (size_t)divide_up(size, sizeof(void *)) * sizeof(void *));
    if (!memory)
        cursor_out_of_memory(machine->cursor);
    return memory;
}

struct value *machine_value(struct machine *machine, enum value_kind kind)
{
    struct value *value = machine_alloc(machine, sizeof *value);

    if (value)
        value->kind = (uint8_t)kind;
    return value;
}

static bool stack_has_room(struct machine *machine)
{
    if (machine->stack.count + machine->marks.count >= PICKLE_STACK_MAX)
        cursor_refuse(machine->cursor, "has a pickle whose stack passes the limit of %s values",
                      grouped(PICKLE_STACK_MAX).text);
    return !machine->cursor->failed;
}

void machine_push(struct machine *machine, struct value *value)
{
    if (value && stack_has_room(machine) && !VEC_PUSH(&machine->stack, value))
        cursor_out_of_memory(machine->cursor);
}

void machine_push_again(struct machine *machine, struct value *value)
{
    if (value)
        value->shared = true;
    machine_push(machine, value);
}

void machine_mark(struct machine *machine)
{
    if (stack_has_room(machine) && !VEC_PUSH(&machine->marks, machine->stack.count))
        cursor_out_of_memory(machine->cursor);
}

size_t machine_marked(const struct machine *machine)
{
    size_t marks = machine->marks.count;

    return machine->stack.count - (marks ? machine->marks.items[marks - 1] : 0);
}

size_t machine_unmark(struct machine *machine)
{
    size_t count = machine_marked(machine);

    if (machine->marks.count == 0) {
        machine_damaged(machine, "a mark is missing");
        return 0;
    }
    machine->marks.count--;
    return count;
}

static bool has_values(struct machine *machine, size_t count)
{
    if (machine_marked(machine) < count)
        machine_damaged(machine, "its stack runs out");
    return !machine->cursor->failed;
}

struct value *machine_top(struct machine *machine)
{
    return has_values(machine, 1) ? machine->stack.items[machine->stack.count - 1] : NULL;
}

struct value *machine_pop(struct machine *machine)
{
    return has_values(machine, 1) ? machine->stack.items[--machine->stack.count] : NULL;
}

static bool skimmed(const struct machine *machine)
{
    return machine->folding && machine->folding->skimmed;
}

/* Writers number their memo in order, so a table by index stays in proportion to the pickle. */
void machine_remember(struct machine *machine, uint64_t index)
{
    struct value *value = machine_top(machine);

    if (skimmed(machine)) {
        if (index != machine->memo_used)
            machine_damaged(machine, "its memo is out of order");
        if (!folding_slot(machine->folding, &index)) {
            machine->memo_used++;
            return;
        }
    }
    if (index >= min_u64(PICKLE_MEMO_MAX, machine->pickle->opcodes + MEMO_SLACK))
        cursor_refuse(machine->cursor, "has a pickle whose memo index %s is past the limit",
                      grouped(index).text);
    while (!machine->cursor->failed && machine->memo.count <= index) {
        if (!VEC_PUSH(&machine->memo, NULL))
            cursor_out_of_memory(machine->cursor);
    }
    if (!value || machine->cursor->failed)
        return;
    machine->memo_used += machine->memo.items[index] == NULL;
    machine->memo.items[index] = value;
    value->shared = true;
}

void machine_recall(struct machine *machine, uint64_t index)
{
    if ((!skimmed(machine) || folding_slot(machine->folding, &index)) &&
        index < machine->memo.count && machine->memo.items[index])
        machine_push(machine, machine->memo.items[index]);
    else
        machine_damaged(machine, "it refers to a value that it has not stored");
}

/* A list or dict has room for the next power of two, and so need not record its capacity. */
uint64_t machine_capacity(const struct value *container, uint64_t count)
{
    if (container->kind == VALUE_TUPLE || count <= 2)
        return count;
    return (uint64_t)1 << (64 - __builtin_clzll(count - 1));
}

static void add_items(struct machine *machine, struct value *container, struct value *const *items,
                      size_t count)
{
    const size_t item_bytes = sizeof(struct value *);

    if (!container || count == 0)
        return;
    if (container->kind == VALUE_DICT && count % 2 != 0) {
        machine_damaged(machine, "a key has no value");
        return;
    }
    uint64_t total = (uint64_t)container->count + count;
    if (total > machine_capacity(container, container->count)) {
        struct value **room =
            machine_alloc(machine, machine_capacity(container, total) * item_bytes);

        if (!room)
            return;
        if (container->count)
            memcpy(room, container->items, container->count * item_bytes);
        container->items = room;
    }
    memcpy(container->items + container->count, items, count * item_bytes);
    container->count = (uint32_t)total;
}

static void move_items(struct machine *machine, struct value *container, size_t count)
{
    if (count == 0)
        return;
    machine->stack.count -= count;
    add_items(machine, container, machine->stack.items + machine->stack.count, count);
}

void machine_collect(struct machine *machine, enum value_kind kind, size_t count)
{
    if (!has_values(machine, count))
        return;
    struct value *container = machine_value(machine, kind);
    move_items(machine, container, count);
    machine_push(machine, container);
}

void machine_fill(struct machine *machine, enum value_kind kind, size_t count)
{
    if (!has_values(machine, count + 1))
        return;
    struct value *target = machine->stack.items[machine->stack.count - count - 1];

    if (target->kind == VALUE_OBJECT) {
        struct value **part = kind == VALUE_DICT ? &target->object->dict : &target->object->list;

        if (!*part)
            *part = machine_value(machine, kind);
        target = *part;
    }
    if (value_is(target, kind))
        move_items(machine, target, count);
    else
        machine_damaged(machine, "it adds items to something that is not a container");
}

/* Python 2 gives an OrderedDict its items as a list of pairs. */
static void adopt_pairs(struct machine *machine, struct object *object)
{
    const struct value *pairs = value_item(object->arguments, 0);

    if (!value_is(pairs, VALUE_LIST))
        return;
    object->dict = machine_value(machine, VALUE_DICT);
    object->arguments = machine_value(machine, VALUE_TUPLE);
    for (size_t i = 0; i < pairs->count && !machine->cursor->failed; i++) {
        if (value_length(pairs->items[i]) == 2)
            add_items(machine, object->dict, pairs->items[i]->items, 2);
        else
            machine_damaged(machine, "an OrderedDict's item is not a pair");
    }
}

void machine_call(struct machine *machine, bool called)
{
    struct value *arguments = machine_pop(machine), *callable = machine_pop(machine);

    if (!value_is(arguments, VALUE_TUPLE))
        machine_damaged(machine, "a call's arguments are not a tuple");
    struct value *value = machine_value(machine, VALUE_OBJECT);
    struct object *object = machine_alloc(machine, sizeof *object);
    if (!value || !object)
        return;
    *object = (struct object){.callable = callable, .arguments = arguments, .called = called};
    value->object = object;
    if (value_is_call(value, "collections", "OrderedDict"))
        adopt_pairs(machine, object);
    machine_push(machine, value);
}
