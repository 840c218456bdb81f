#include "reader/chunks/lazy.h"

#include <pthread.h>

#include "util/lock.h"

struct lazy_group {
    lazy_make make;
    struct lock lock;
    struct arena *arena;
};

struct lazy_group *lazy_group_new(struct arena *arena, lazy_make make)
{
    struct lazy_group group = {make, LOCK_INIT(LOCK_READER), arena_child(arena)};

    return group.arena ? arena_copy(arena, &group, sizeof group) : NULL;
}

struct arena *lazy_lock(const struct lazy *self)
{
    lock_acquire(&self->group->lock);
    return self->group->arena;
}

void lazy_unlock(const struct lazy *self)
{
    lock_release(&self->group->lock);
}

/* Threads that race here each make a reader, and any of those will do. */
static int lazy_prepare(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    struct lazy *lazy = (struct lazy *)self;

    if (lazy->made)
        return reader_prepare(lazy->made, ctx, error);
    const struct reader *made = lazy->group->make(lazy, ctx, error);
    if (!made || reader_prepare(made, ctx, error) < 0)
        return -1;
    lazy->made = made;
    return 0;
}

static int lazy_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                     size_t length, uint8_t *out, struct error *error)
{
    const struct lazy *lazy = (const struct lazy *)self;

    if (!lazy->made && lazy_prepare(self, ctx, error) < 0)
        return -1;
    return reader_read(lazy->made, ctx, offset, length, out, error);
}

static int lazy_parts(const struct reader *self, uint64_t offset, uint64_t length,
                      reader_visit visit, void *context, struct error *error)
{
    const struct reader *stored = ((const struct lazy *)self)->stored;

    (void)offset, (void)length;
    return visit(context, stored, 0, stored->size, error);
}

static const struct reader_ops lazy_ops = {
    .read = lazy_read,
    .parts = lazy_parts,
    .prepare = lazy_prepare,
};

const struct lazy *lazy_of(const struct reader *reader)
{
    return reader->ops == &lazy_ops ? (const struct lazy *)reader : NULL;
}

const struct reader *reader_lazy(struct lazy *lazy, struct lazy_group *group,
                                 const struct reader *stored, uint64_t size)
{
    if (!lazy || !group || !stored)
        return NULL;
    lazy->reader = (struct reader){&lazy_ops, size};
    lazy->stored = stored;
    lazy->group = group;
    return &lazy->reader;
}
