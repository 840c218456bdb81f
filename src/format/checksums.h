/* The checksums of a weight file that is taken as itself, and not as tensors. */
#ifndef FORMAT_CHECKSUMS_H
#define FORMAT_CHECKSUMS_H

#include "reader/checksum.h"

/*
 * Checks those that the file holds of itself, as a zip does, if its name is that of weights. For an
 * open, it has passed needs_check.
 */
int format_check_file(struct source *file, enum checksum_scope scope, struct read_ctx *ctx,
                      struct error *error);

#endif
