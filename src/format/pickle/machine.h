/* The pickle machine's state, and the steps that its opcodes are made of. */
#ifndef FORMAT_PICKLE_MACHINE_H
#define FORMAT_PICKLE_MACHINE_H

#include "format/pickle/pickle.h"

enum {
    SIZE_CLASSES = 32
};

struct folding {
    pickle_fold fold;
    void *context;
    bool skimmed;
    VEC(uint32_t) recalled;     /* the memo indices that are ever recalled, in order, */
    struct buf marks;           /* and a bit for each of them */
    void *spares[SIZE_CLASSES]; /* lists of memory to use again, by its size in pointers */
};

struct machine {
    struct pickle *pickle;
    struct cursor *cursor;
    struct folding *folding; /* may be NULL */
    VEC(struct value *) stack;
    VEC(size_t) marks;
    VEC(struct value *) memo;
    size_t memo_used;
    struct value *small[256]; /* shapes and strides repeat these without end */
    struct value *constants[4];
    struct buf line;
};

/* Runs to the end of the pickle, and frees all but the values. */
struct value *machine_run(struct machine *machine);

/* A step that fails has failed the cursor, and gives NULL or 0. Any step may be given NULL. */

void machine_damaged(struct machine *machine, const char *cause);
void *machine_alloc(struct machine *machine, uint64_t size);
struct value *machine_value(struct machine *machine, enum value_kind kind);

void machine_push(struct machine *machine, struct value *value);
/* For a value that something else holds too. */
void machine_push_again(struct machine *machine, struct value *value);
struct value *machine_top(struct machine *machine);
struct value *machine_pop(struct machine *machine);
void machine_mark(struct machine *machine);
/* How many values lie above the last mark. */
size_t machine_marked(const struct machine *machine);
/* The same, and removes the mark. */
size_t machine_unmark(struct machine *machine);

void machine_remember(struct machine *machine, uint64_t index);
void machine_recall(struct machine *machine, uint64_t index);

/* Replaces the top count values with a tuple, list or dict of them. */
void machine_collect(struct machine *machine, enum value_kind kind, size_t count);
/* Moves the top count values into the list or dict below them, or into an object's. */
void machine_fill(struct machine *machine, enum value_kind kind, size_t count);
/* Replaces a callable and its arguments with an object. */
void machine_call(struct machine *machine, bool called);
/* How many items a container has room for when it holds this many. */
uint64_t machine_capacity(const struct value *container, uint64_t count);

/* ---- fold.c ---- */

void machine_fold(struct machine *machine, struct value *value);
/* Zeroed memory that a folded object has left, or NULL. */
void *folding_reuse(struct folding *folding, uint64_t bytes);
/* Turns a memo index into its place among those that are recalled. False if it is not one. */
bool folding_slot(const struct folding *folding, uint64_t *index);

#endif
