#include "source/identity.h"

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

struct identity identity_of(const struct stat *status)
{
    return (struct identity){status->st_dev, status->st_ino, (uint64_t)status->st_size,
                             nanoseconds(status->st_mtim), nanoseconds(status->st_ctim)};
}

bool identity_same_content(const struct identity *a, const struct identity *b)
{
    return identity_same_file(a, b) && a->size == b->size && a->modified == b->modified;
}

bool identity_equal(const struct identity *a, const struct identity *b)
{
    return identity_same_content(a, b) && a->changed == b->changed;
}

bool identity_same_file(const struct identity *a, const struct identity *b)
{
    return a->device == b->device && a->inode == b->inode;
}
