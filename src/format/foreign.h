/* Weights in formats that are not read. They are named, with a way to get at them. */
#ifndef FORMAT_FOREIGN_H
#define FORMAT_FOREIGN_H

#include "format/format.h"

/* Whether the name is one that only such a format has. */
bool foreign_name(const char *name);
/* Fails if the file, which starts with head, is such weights. It may leave a remark instead. */
int foreign_refuse(struct parse *parse, const uint8_t *head, size_t length, struct error *error);

#endif
