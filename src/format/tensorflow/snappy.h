/* Snappy, by way of libsnappy. That needs the C++ library, so it is loaded only when it is used. */
#ifndef FORMAT_TENSORFLOW_SNAPPY_H
#define FORMAT_TENSORFLOW_SNAPPY_H

#include "util/buf.h"

/* Appends what a range of "bytes" expands to, to "bytes", which may grow to the limit. */
int snappy_append(struct buf *bytes, size_t start, size_t size, uint64_t limit,
                  struct error *error);

#endif
