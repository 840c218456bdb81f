/* A pickle's opcodes, and the numbers that follow them. */
#ifndef FORMAT_PICKLE_OPCODES_H
#define FORMAT_PICKLE_OPCODES_H

#include "format/cursor.h"

/* As CPython's pickletools names them. */
enum opcode {
    MARK = '(',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    DUP = '2',
    INT = 'I',
    BININT = 'J',
    BININT1 = 'K',
    LONG = 'L',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    DICT = 'd',
    EMPTY_DICT = '}',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    LIST = 'l',
    EMPTY_LIST = ']',
    OBJ = 'o',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    EMPTY_TUPLE = ')',
    SETITEMS = 'u',
    BINFLOAT = 'G',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    LONG4 = 0x8b,
    SHORT_BINUNICODE = 0x8c,
    BINUNICODE8 = 0x8d,
    BINBYTES8 = 0x8e,
    EMPTY_SET = 0x8f,
    ADDITEMS = 0x90,
    FROZENSET = 0x91,
    NEWOBJ_EX = 0x92,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
    BYTEARRAY8 = 0x96,
    READONLY_BUFFER = 0x98,
};

/* The size of the number that follows an opcode, and whether that counts further bytes. */
static const struct {
    uint8_t number;
    bool counts;
} opcode_arguments[UINT8_MAX + 1] = {
    [PROTO] = {1, false},       [FRAME] = {8, false},          [BININT1] = {1, false},
    [BININT2] = {2, false},     [BININT] = {4, false},         [BINFLOAT] = {8, false},
    [BINGET] = {1, false},      [LONG_BINGET] = {4, false},    [BINPUT] = {1, false},
    [LONG_BINPUT] = {4, false}, [LONG1] = {1, true},           [LONG4] = {4, true},
    [BINUNICODE] = {4, true},   [BINUNICODE8] = {8, true},     [SHORT_BINUNICODE] = {1, true},
    [BINSTRING] = {4, true},    [SHORT_BINSTRING] = {1, true}, [BINBYTES] = {4, true},
    [BINBYTES8] = {8, true},    [SHORT_BINBYTES] = {1, true},  [BYTEARRAY8] = {8, true},
};

/* Reads an opcode, and its number or else 0. */
static inline enum opcode pickle_next(struct cursor *cursor, uint64_t *number)
{
    enum opcode opcode = (enum opcode)cursor_number(cursor, 1);
    size_t bytes = opcode_arguments[opcode].number;

    *number = bytes ? cursor_number(cursor, bytes) : 0;
    return opcode;
}

#endif
