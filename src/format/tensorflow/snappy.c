/* Snappy, by way of libsnappy. That needs the C++ library, so it is loaded only when it is used. */
#include <snappy-c.h>

#include "format/tensorflow/table.h"
#include "util/checked.h"
#include "util/library.h"
#include "util/text.h"

#define SONAME "libsnappy.so.1"
#define MALFORMED "has a block that is not valid Snappy"

/* clang-format off */
#define FUNCTIONS(X) \
    X(snappy_uncompress) X(snappy_uncompressed_length)
/* clang-format on */

LIBRARY(libsnappy, SONAME, FUNCTIONS)

int snappy_append(struct buf *bytes, size_t start, size_t size, uint64_t limit, struct error *error)
{
    size_t length;

    if (!libsnappy_load())
        return fail(error,
                    "is compressed with Snappy, and " LIBRARY_MISSING(SONAME, "libsnappy1v5"));
    if (libsnappy.snappy_uncompressed_length(bytes->data + start, size, &length) != SNAPPY_OK)
        return fail(error, MALFORMED);
    if (!range_fits(bytes->length, length, limit))
        return fail(error, "expands to more than the limit of %s", human_size(limit).text);
    char *out = buf_extend(bytes, length);
    if (!out)
        return fail_memory(error);
    return libsnappy.snappy_uncompress(bytes->data + start, size, out, &length) == SNAPPY_OK
               ? 0
               : fail(error, MALFORMED);
}
