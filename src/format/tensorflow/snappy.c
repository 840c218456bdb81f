/* Snappy, by way of libsnappy. That needs the C++ library, so it is loaded only when it is used. */
#include <dlfcn.h>
#include <pthread.h>
#include <snappy-c.h>

#include "format/tensorflow/table.h"
#include "util/checked.h"
#include "util/text.h"

#define LIBRARY "libsnappy.so.1"
#define MALFORMED "has a block that is not valid Snappy"

static __typeof__(snappy_uncompressed_length) *measure;
static __typeof__(snappy_uncompress) *uncompress;

static void load_library(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);

    if (!library)
        return;
    *(void **)&measure = dlsym(library, "snappy_uncompressed_length");
    *(void **)&uncompress = dlsym(library, "snappy_uncompress");
}

int snappy_append(struct buf *bytes, size_t start, size_t size, uint64_t limit, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    size_t length;

    pthread_once(&once, load_library);
    if (!measure || !uncompress)
        return fail(error, "is compressed with Snappy, and " LIBRARY " cannot be loaded; install "
                           "your system's package of it, such as libsnappy1v5");
    if (measure(bytes->data + start, size, &length) != SNAPPY_OK)
        return fail(error, MALFORMED);
    if (!range_fits(bytes->length, length, limit))
        return fail(error, "expands to more than the limit of %s", human_size(limit).text);
    char *out = buf_extend(bytes, length);
    if (!out)
        return fail_memory(error);
    return uncompress(bytes->data + start, size, out, &length) == SNAPPY_OK
               ? 0
               : fail(error, MALFORMED);
}
