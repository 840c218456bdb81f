/* What is said of a file that no format reads. */
#ifndef FORMAT_UNSUPPORTED_H
#define FORMAT_UNSUPPORTED_H

#include "format/format.h"

/* Whether the name alone shows a file to be weights that are cut, packed or still arriving. */
bool unsupported_name(const char *name);

/* These fail with the cause. They return 0, perhaps with a remark, if it is not worth a problem. */
int unsupported_by_name(struct parse *parse);
int unsupported_by_content(struct parse *parse, const uint8_t *head, size_t length);

/* ---- foreign.c ---- */

/* Whether the name is one that only such a format has. */
bool foreign_name(const char *name);
/* Fails if the file, which starts with head, is such weights. It may leave a remark instead. */
int foreign_refuse(struct parse *parse, const uint8_t *head, size_t length);

#endif
