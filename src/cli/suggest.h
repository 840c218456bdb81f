/* What the user may have meant. */
#ifndef CLI_SUGGEST_H
#define CLI_SUGGEST_H

#include "util/error.h"

/* The word of a space-separated list that this is a slip for, or NULL. */
const char *nearest_word(const char *word, const char *known, int *length);
/* Fails with "unknown WHAT", and the nearest word if there is one. */
int fail_unknown(struct error *error, const char *what, const char *word, const char *known);

#endif
