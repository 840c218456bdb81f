/* Flax's serialization, which Orbax uses too. */
#ifndef FORMAT_FLAX_FLAX_H
#define FORMAT_FLAX_FLAX_H

#include "format/entry.h"

extern const struct format format_flax;

/* Gets the name of an array in whose place Orbax has left a placeholder. */
typedef int (*flax_placeholder)(void *context, const struct buf *name, struct error *error);

/* As format_flax's parse. With no function for them, placeholders leave it incomplete. */
int flax_read(struct parse *parse, flax_placeholder placeholder, void *context);

#endif
