/* A range of a file from the network: the right bytes in order, or an error. */
#ifndef SOURCE_REMOTE_FETCH_DOWNLOAD_H
#define SOURCE_REMOTE_FETCH_DOWNLOAD_H

#include "source/remote/fetch/object.h"

typedef void (*download_sink)(void *context, const uint8_t *bytes, size_t length);

/*
 * Hands over each byte of [first, end) once, resuming after a cut. The code is ESTALE if the file
 * has changed, and ESPIPE if the server ignores ranges and first is too far in to skip to.
 */
int download(struct object *object, struct call *call, uint64_t first, uint64_t end,
             download_sink sink, void *context, struct error *error);

#endif
