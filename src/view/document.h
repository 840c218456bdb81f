/* Generated files. One is laid out when its size is first asked for, from any thread. */
#ifndef VIEW_DOCUMENT_H
#define VIEW_DOCUMENT_H

#include <pthread.h>

#include "derive/checkpoint.h"
#include "util/lock.h"

struct document {
    const struct checkpoint *checkpoint;
    const void *context;                                        /* for lay_out; may be NULL */
    const struct reader *(*lay_out)(struct document *document); /* NULL when memory runs out */
    struct lock lock;
    const struct reader *_Atomic reader;
    struct arena arena;
    bool offsets_pending; /* index.json: some are yet to be found */
};

/* NULL when memory runs out. */
struct document *document_new(struct arena *arena, const struct checkpoint *checkpoint,
                              const void *context,
                              const struct reader *(*lay_out)(struct document *));
/* Takes NULL. */
void document_free(struct document *document);
const struct reader *document_reader(struct document *document, struct error *error);

/* Text that is written a row at a time whenever it is read. A row must always have one length. */
const struct reader *reader_rows(struct arena *arena, size_t count,
                                 void (*row)(const void *context, size_t index, struct buf *out),
                                 const void *context);

#endif
