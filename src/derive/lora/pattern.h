/* Python's regular expressions, as PEFT's settings have them. */
#ifndef DERIVE_LORA_PATTERN_H
#define DERIVE_LORA_PATTERN_H

#include <stdint.h>

#include "util/arena.h"

struct pattern;

/*
 * Compiles before + text + after into the arena. It fails with EINVAL, and quotes the text, for one
 * that is malformed or that Python would read otherwise.
 */
const struct pattern *pattern_new(struct arena *arena, const char *before, const char *text,
                                  const char *after, struct error *error);
/* 1 if it matches from the start of the name, and 0 if not. *end, unless NULL, gets how far. */
int pattern_match(const struct pattern *pattern, const char *name, size_t *end,
                  struct error *error);

#endif
