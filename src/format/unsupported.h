/* What is said of a file that no format reads. */
#ifndef FORMAT_UNSUPPORTED_H
#define FORMAT_UNSUPPORTED_H

#include "format/format.h"

/* Why a file of this name is refused without being opened, or NULL. */
const char *unsupported_by_name(const char *name);
/* Fails with what the file is, by its first bytes. 0 if nobody would take it for weights. */
int unsupported_by_content(struct parse *parse, const uint8_t *head, size_t length,
                           struct error *error);

#endif
