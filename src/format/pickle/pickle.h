/* Reads a Python pickle as inert data. Nothing is imported and nothing is called. */
#ifndef FORMAT_PICKLE_PICKLE_H
#define FORMAT_PICKLE_PICKLE_H

#include "format/cursor.h"
#include "util/arena.h"

/* Those from VALUE_TUPLE on hold other values, and may hold themselves. */
enum value_kind {
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_HUGE, /* an integer past 64 bits */
    VALUE_REAL,
    VALUE_TEXT, /* UTF-8, or from Python 2 any bytes */
    VALUE_BYTES,
    VALUE_RANGE,  /* bytes that were left in the file; record is a struct pickle_range */
    VALUE_GLOBAL, /* text is a module, a NUL and a name; count is the module's length */
    VALUE_FOLDED, /* an object for which a pickle_fold has put a record; count is the fold's */
    VALUE_TUPLE,
    VALUE_LIST, /* sets too */
    VALUE_DICT, /* items are keys and values in turn */
    VALUE_OBJECT,
    VALUE_PERSISTENT, /* a reference to something outside the pickle, with its id as the one item */
};

struct value {
    uint8_t kind;
    uint8_t mark;   /* 0; for the caller's use */
    bool shared;    /* the machine's: more than one value may hold it */
    uint32_t count; /* of bytes or items */
    union {
        int64_t integer;
        double real;
        const char *text; /* followed by a NUL */
        struct value **items;
        struct object *object;
        const void *record;
    };
};

/* What a call would have made, and what was then done to it. */
struct object {
    struct value *callable;
    struct value *arguments; /* a tuple */
    struct value *state;     /* this and the next two may be NULL */
    struct value *list;      /* what was appended */
    struct value *dict;      /* what was set */
    bool called;             /* by REDUCE, rather than made by __new__ */
};

struct pickle_range {
    uint64_t start; /* the cursor's position */
    uint64_t size;
};

/* A zeroed one is empty. Several pickles may be read into one, and share its limits. */
struct pickle {
    /* For a pickle that is a whole file: long bytes stay there, and globals are listed. */
    bool standalone;
    struct arena arena;
    uint64_t opcodes;
    VEC(struct value *) globals;
    VEC(struct value *) persistent; /* every VALUE_PERSISTENT, reachable or not */
};

/* The next pickle's value, or NULL with the cursor failed. */
struct value *pickle_read(struct pickle *pickle, struct cursor *cursor);

/*
 * Is shown each object that has just got its state. It may set kind to VALUE_FOLDED, and count and
 * record to what it likes. The record must not point to what the object held.
 */
typedef int (*pickle_fold)(void *context, struct value *object, struct error *error);

/*
 * As pickle_read, with no limit on opcodes. Given ahead, a second cursor over the same bytes with
 * the same error, the memory of folded objects is used again. No value rests on what ahead reads.
 */
struct value *pickle_read_folded(struct pickle *pickle, struct cursor *cursor, struct cursor *ahead,
                                 pickle_fold fold, void *context);
void pickle_free(struct pickle *pickle);
/* Whether a standalone pickle has named anything in this package, as far as it was read. */
bool pickle_imports(const struct pickle *pickle, const char *package);

/* These take NULL or a value of the wrong kind, and then give NULL, false or 0. */
static inline bool value_is(const struct value *value, enum value_kind kind)
{
    return value && value->kind == kind;
}

bool value_is_text(const struct value *value, const char *text);
bool value_is_true(const struct value *value);
/* An integer that is not negative. */
bool value_u64(const struct value *value, uint64_t *number);
/* Of a tuple or a list. */
size_t value_length(const struct value *value);
struct value *value_item(const struct value *value, size_t index);
/* A dict itself, or the items that were set in an object such as an OrderedDict. */
struct value *value_dict(struct value *value);
struct value *value_lookup(struct value *value, const char *key);
/* A global's name, if its module is this package or within it. Otherwise "". */
const char *value_global(const struct value *value, const char *package);
/* Whether it is an object made by calling this global. */
bool value_is_call(const struct value *value, const char *package, const char *name);

/* Appends a scalar as JSON, and anything else as null. A longer text is cut. */
void value_put_json(struct buf *out, const struct value *value, size_t text_max);

#endif
