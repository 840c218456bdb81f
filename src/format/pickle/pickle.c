/* The opcodes of pickle protocols 1 to 5. */
#include "format/pickle/pickle.h"

#include <stdlib.h>
#include <string.h>

#include "format/bounds.h"
#include "format/pickle/machine.h"
#include "format/pickle/opcodes.h"
#include "util/text.h"

enum {
    PROTOCOL_MAX = 5,
    LINE_BYTES_MAX = 1024, /* a module, a name or a number written as text */
};

enum constant {
    CONSTANT_NONE,
    CONSTANT_FALSE,
    CONSTANT_TRUE,
    CONSTANT_EMPTY
};

static void push_shared(struct machine *machine, struct value **slot, enum value_kind kind,
                        int64_t integer)
{
    if (!*slot && (*slot = machine_value(machine, kind)))
        **slot = (struct value){.kind = (uint8_t)kind, .shared = true, .integer = integer};
    machine_push(machine, *slot);
}

static void push_integer(struct machine *machine, int64_t integer)
{
    if (integer >= 0 && integer <= UINT8_MAX) {
        push_shared(machine, &machine->small[integer], VALUE_INTEGER, integer);
        return;
    }
    struct value *value = machine_value(machine, VALUE_INTEGER);
    if (value)
        value->integer = integer;
    machine_push(machine, value);
}

static void push_bool(struct machine *machine, bool truth)
{
    push_shared(machine, &machine->constants[truth ? CONSTANT_TRUE : CONSTANT_FALSE], VALUE_BOOL,
                truth);
}

/* It alone is big-endian. */
static void push_real(struct machine *machine, uint64_t number)
{
    struct value *value = machine_value(machine, VALUE_REAL);
    uint64_t bits = __builtin_bswap64(number);

    if (value)
        memcpy(&value->real, &bits, sizeof bits);
    machine_push(machine, value);
}

static void push_bytes(struct machine *machine, enum value_kind kind, uint64_t length)
{
    if (!cursor_holds(machine->cursor, length, 1))
        return;
    struct value *value = machine_value(machine, kind);
    char *text = machine_alloc(machine, length + 1);
    if (!value || !text || !cursor_read(machine->cursor, text, (size_t)length))
        return;
    value->text = text;
    value->count = (uint32_t)length;
    machine_push(machine, value);
}

/* Bytes, or a string of Python 2. Long ones are the data of an array. */
static void push_data(struct machine *machine, enum value_kind kind, uint64_t length)
{
    struct cursor *cursor = machine->cursor;

    if (!machine->pickle->standalone || length <= UINT8_MAX) {
        push_bytes(machine, kind, length);
        return;
    }
    struct value *value = machine_value(machine, VALUE_RANGE);
    struct pickle_range *range = machine_alloc(machine, sizeof *range);
    if (!value || !range)
        return;
    *range = (struct pickle_range){cursor->position, length};
    value->record = range;
    cursor_skip(cursor, length);
    machine_push(machine, value);
}

static void push_long(struct machine *machine, uint64_t length)
{
    if (length <= sizeof(int64_t))
        push_integer(machine, cursor_signed(machine->cursor, (size_t)length));
    else
        push_bytes(machine, VALUE_HUGE, length);
}

/* Appends a line, without its end, to machine->line. */
static void read_line(struct machine *machine)
{
    for (size_t length = 0; !machine->cursor->failed; length++) {
        char c = (char)cursor_number(machine->cursor, 1);

        if (c == '\n')
            break;
        if (length == LINE_BYTES_MAX || c == '\0')
            machine_damaged(machine, "a line has no end");
        buf_putc(&machine->line, c);
    }
    if (machine->line.failed)
        cursor_out_of_memory(machine->cursor);
}

/* Protocol 1 writes booleans and large integers as text. */
static void push_decimal(struct machine *machine)
{
    char *end;

    buf_truncate(&machine->line, 0);
    read_line(machine);
    const char *text = buf_text(&machine->line);
    errno = 0;
    long long integer = strtoll(text, &end, 10);
    if (end == text || (*end && strcmp(end, "L") != 0))
        machine_damaged(machine, "an integer is malformed");
    else if (errno == ERANGE)
        push_bytes(machine, VALUE_HUGE, 0);
    else if (is_one_of(text, "00 01"))
        push_bool(machine, integer != 0);
    else
        push_integer(machine, integer);
}

static void push_global(struct machine *machine, const char *module, size_t module_length,
                        const char *name, size_t name_length)
{
    struct value *value = machine_value(machine, VALUE_GLOBAL);
    char *text = machine_alloc(machine, module_length + name_length + 2);

    if (!value || !text)
        return;
    memcpy(text, module, module_length);
    memcpy(text + module_length + 1, name, name_length);
    value->text = text;
    value->count = (uint32_t)module_length;
    if (machine->pickle->standalone && !VEC_PUSH(&machine->pickle->globals, value))
        cursor_out_of_memory(machine->cursor);
    machine_push(machine, value);
}

static void read_global(struct machine *machine)
{
    struct buf *line = &machine->line;

    buf_truncate(line, 0);
    read_line(machine);
    size_t split = line->length;
    read_line(machine);
    push_global(machine, buf_text(line), split, buf_text(line) + split, line->length - split);
}

static bool is_identifier(const struct value *value)
{
    return value_is(value, VALUE_TEXT) && value->count <= LINE_BYTES_MAX;
}

static void stack_global(struct machine *machine)
{
    const struct value *name = machine_pop(machine), *module = machine_pop(machine);

    if (is_identifier(name) && is_identifier(module))
        push_global(machine, module->text, module->count, name->text, name->count);
    else
        machine_damaged(machine, "a class has no name");
}

static void build(struct machine *machine)
{
    struct value *state = machine_pop(machine), *target = machine_top(machine);

    if (!value_is(target, VALUE_OBJECT)) {
        machine_damaged(machine, "it sets the state of something that is not an object");
        return;
    }
    target->object->state = state;
    if (machine->folding)
        machine_fold(machine, target);
}

static void persistent(struct machine *machine)
{
    machine_collect(machine, VALUE_TUPLE, 1);
    struct value *value = machine_top(machine);
    if (!value)
        return;
    /* The old layout records each module class's source this way. It stands for the class. */
    if (value_is_text(value_item(value->items[0], 0), "module") && value_item(value->items[0], 1)) {
        machine_pop(machine);
        machine_push_again(machine, value_item(value->items[0], 1));
        return;
    }
    value->kind = VALUE_PERSISTENT;
    value->shared = true;
    if (!VEC_PUSH(&machine->pickle->persistent, value))
        cursor_out_of_memory(machine->cursor);
}

/* An instance of one of Python 2's old-style classes: the class, then its arguments. */
static void instance(struct machine *machine)
{
    size_t count = machine_unmark(machine);

    if (count == 0)
        machine_damaged(machine, "an instance has no class");
    machine_collect(machine, VALUE_TUPLE, count - 1);
    machine_call(machine, false);
}

static bool step_scalar(struct machine *machine, enum opcode opcode, uint64_t number)
{
    if (opcode == BININT1 || opcode == BININT2 || opcode == BININT)
        push_integer(machine, (int32_t)number);
    else if (opcode == BINUNICODE || opcode == SHORT_BINUNICODE || opcode == BINUNICODE8)
        push_bytes(machine, VALUE_TEXT, number);
    else if (opcode == BINSTRING || opcode == SHORT_BINSTRING)
        push_data(machine, VALUE_TEXT, number);
    else if (opcode == BINBYTES || opcode == SHORT_BINBYTES || opcode == BINBYTES8 ||
             opcode == BYTEARRAY8)
        push_data(machine, VALUE_BYTES, number);
    else if (opcode == NEWTRUE || opcode == NEWFALSE)
        push_bool(machine, opcode == NEWTRUE);
    else if (opcode == NONE)
        push_shared(machine, &machine->constants[CONSTANT_NONE], VALUE_NONE, 0);
    else if (opcode == BINFLOAT)
        push_real(machine, number);
    else if (opcode == LONG1 || opcode == LONG4)
        push_long(machine, number);
    else if (opcode == INT || opcode == LONG)
        push_decimal(machine);
    else
        return false;
    return true;
}

static bool step_container(struct machine *machine, enum opcode opcode)
{
    if (opcode == EMPTY_TUPLE)
        push_shared(machine, &machine->constants[CONSTANT_EMPTY], VALUE_TUPLE, 0);
    else if (opcode >= TUPLE1 && opcode <= TUPLE3)
        machine_collect(machine, VALUE_TUPLE, (size_t)opcode - TUPLE1 + 1);
    else if (opcode == TUPLE)
        machine_collect(machine, VALUE_TUPLE, machine_unmark(machine));
    else if (opcode == EMPTY_LIST || opcode == EMPTY_SET)
        machine_collect(machine, VALUE_LIST, 0);
    else if (opcode == LIST || opcode == FROZENSET)
        machine_collect(machine, VALUE_LIST, machine_unmark(machine));
    else if (opcode == EMPTY_DICT || opcode == DICT)
        machine_collect(machine, VALUE_DICT, opcode == DICT ? machine_unmark(machine) : 0);
    else if (opcode == APPEND || opcode == APPENDS || opcode == ADDITEMS)
        machine_fill(machine, VALUE_LIST, opcode == APPEND ? 1 : machine_unmark(machine));
    else if (opcode == SETITEM || opcode == SETITEMS)
        machine_fill(machine, VALUE_DICT, opcode == SETITEM ? 2 : machine_unmark(machine));
    else
        return false;
    return true;
}

static bool step_object(struct machine *machine, enum opcode opcode)
{
    if (opcode == NEWOBJ_EX)
        machine_pop(machine);
    if (opcode == REDUCE || opcode == NEWOBJ || opcode == NEWOBJ_EX)
        machine_call(machine, opcode == REDUCE);
    else if (opcode == BINPERSID)
        persistent(machine);
    else if (opcode == GLOBAL)
        read_global(machine);
    else if (opcode == STACK_GLOBAL)
        stack_global(machine);
    else if (opcode == BUILD)
        build(machine);
    else if (opcode == OBJ)
        instance(machine);
    else
        return false;
    return true;
}

static bool step_control(struct machine *machine, enum opcode opcode, uint64_t number)
{
    if (opcode == BINPUT || opcode == LONG_BINPUT || opcode == MEMOIZE) {
        machine_remember(machine, opcode == MEMOIZE ? machine->memo_used : number);
    } else if (opcode == BINGET || opcode == LONG_BINGET) {
        machine_recall(machine, number);
    } else if (opcode == MARK) {
        machine_mark(machine);
    } else if (opcode == POP_MARK || (opcode == POP && machine_marked(machine) == 0)) {
        size_t count = machine_unmark(machine);

        machine->stack.count -= count;
    } else if (opcode == POP) {
        machine_pop(machine);
    } else if (opcode == DUP) {
        machine_push_again(machine, machine_top(machine));
    } else if (opcode == PROTO && number > PROTOCOL_MAX) {
        cursor_refuse(machine->cursor,
                      "has a pickle of a protocol after 5, which is not supported");
    } else {
        return opcode == PROTO || opcode == FRAME || opcode == READONLY_BUFFER;
    }
    return true;
}

struct value *machine_run(struct machine *machine)
{
    struct cursor *cursor = machine->cursor;

    while (!cursor->failed) {
        uint64_t number;
        enum opcode opcode = pickle_next(cursor, &number);

        if (opcode == STOP)
            break;
        if (++machine->pickle->opcodes > PICKLE_OPCODES_MAX && !machine->folding)
            cursor_refuse(cursor, "has a pickle of more than the limit of %s opcodes",
                          grouped(PICKLE_OPCODES_MAX).text);
        else if (!step_control(machine, opcode, number) && !step_scalar(machine, opcode, number) &&
                 !step_container(machine, opcode) && !step_object(machine, opcode))
            cursor_refuse(cursor, "has a damaged or unsupported pickle: opcode 0x%02x", opcode);
    }
    struct value *root = machine_top(machine);

    free(machine->stack.items);
    free(machine->marks.items);
    free(machine->memo.items);
    buf_free(&machine->line);
    return root;
}

struct value *pickle_read(struct pickle *pickle, struct cursor *cursor)
{
    return machine_run(&(struct machine){.pickle = pickle, .cursor = cursor});
}

void pickle_free(struct pickle *pickle)
{
    arena_free(&pickle->arena);
    free(pickle->globals.items);
    free(pickle->persistent.items);
    *pickle = (struct pickle){0};
}

bool pickle_imports(const struct pickle *pickle, const char *package)
{
    for (size_t i = 0; i < pickle->globals.count; i++) {
        if (*value_global(pickle->globals.items[i], package))
            return true;
    }
    return false;
}
