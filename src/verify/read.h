/* What readers ask of the checked read path, besides source_read. */
#ifndef VERIFY_READ_H
#define VERIFY_READ_H

#include "verify/source.h"

/* Makes a helper's io read as the model does now. */
void store_io_imitate(struct store_io *io, const struct store_io *model);

/* Whether a short read costs as much as a block: it is checked as one, or the storage is slow. */
bool source_reads_dearly(const struct source *source);

/* How often reads through io have stalled, as an outlook counts it, since the last call.
 */
unsigned store_io_take_stalls(struct store_io *io);
/* As ahead_prefetch. */
int need_prefetch(const struct need *need);

#endif
