/* What stat says of a file. A difference shows another version; sameness proves nothing. */
#ifndef SOURCE_IDENTITY_H
#define SOURCE_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct identity {
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    uint64_t modified; /* in nanoseconds */
    uint64_t changed;
};

struct identity identity_of(const struct stat *status);
bool identity_equal(const struct identity *a, const struct identity *b);
/* The same but for ctime, which chmod and link also move. */
bool identity_same_content(const struct identity *a, const struct identity *b);
/* One file, whatever has been written to it since. */
bool identity_same_file(const struct identity *a, const struct identity *b);

#endif
