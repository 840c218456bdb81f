/* Arrays in a pickle that another format holds. */
#ifndef FORMAT_PYTORCH_PLAIN_H
#define FORMAT_PYTORCH_PLAIN_H

#include "format/cursor.h"
#include "format/entry.h"

/* Lists the arrays within the array of objects that is pickled at the cursor, under its name. */
int plain_add_objects(struct parse *parse, struct cursor *cursor, const struct entry *array);

#endif
