/* Gathers the pieces that several files hold of each name, and lists the whole tensors. */
#ifndef FORMAT_RANKS_ASSEMBLY_H
#define FORMAT_RANKS_ASSEMBLY_H

#include "format/ranks/folder.h"
#include "reader/chunks/boxes.h"
#include "reader/reader.h"
#include "util/map.h"

/* Shapes and boxes are as PyTorch counts them: an element of type f4 is a byte of two values. */
struct whole {
    const char *name;
    size_t name_length;
    enum dtype type;
    bool dropped;          /* it cannot be listed, which has been reported */
    const char *fault;     /* NULL, or why it fails to open */
    const char *unknown;   /* NULL, or a reported reason why its shape may be too small */
    struct source *header; /* the first file that names it */
    struct source *source; /* the file that holds its first element */
    size_t mentions;
    struct boxes boxes;
};

/* Whether it is still worth finding its pieces. */
static inline bool whole_is_sound(const struct whole *whole)
{
    return !whole->dropped && !whole->fault;
}

/* The caller sets the first and zeroes the rest. */
struct assembly {
    struct parse *parse;
    const char *lost; /* set it to why a file is lost that may have held any piece */

    struct arena arena;
    struct map by_name;
    VEC(struct whole *) wholes;
    uint64_t mentions;
    uint64_t pieces;
};

/*
 * The tensor with the entry's name, which is added if it is new, and fails if it has had another
 * type or shape. Given a refusal, the entry needs only its name, and is dropped. NULL on failure.
 */
struct whole *assembly_find(struct assembly *assembly, const struct entry *entry,
                            struct source *header, const char *refusal);

struct piece {
    const uint64_t *offsets;
    const uint64_t *sizes;
    const struct reader *data;
    struct source *source;
    bool lost; /* it will fail to open, so any replica is better */
};

int assembly_add(struct assembly *assembly, struct whole *whole, const struct piece *piece);
/* Makes the tensor fail, with a text that follows its name. The first one stands. */
int assembly_break(struct assembly *assembly, struct whole *whole, const char *format, ...)
    PRINTF_LIKE(3);

/* Lists the tensors in the order in which they were first named. */
int assembly_list(struct assembly *assembly);
void assembly_free(struct assembly *assembly);

/* ---- replicas.c ---- */

/*
 * For struct boxes. Their checksums are compared at once if both are known, and else those or the
 * bytes when the result is prepared.
 */
const struct reader *reader_replicated(struct arena *arena, const struct reader *kept,
                                       const struct reader *replica, const char *name,
                                       const char **fault);

#endif
