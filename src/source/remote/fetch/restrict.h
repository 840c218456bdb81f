/* What the helper gives up before it hears from a server. */
#ifndef SOURCE_REMOTE_FETCH_RESTRICT_H
#define SOURCE_REMOTE_FETCH_RESTRICT_H

#include "util/error.h"

/*
 * From here on it runs no program, and changes no file outside this folder, which may be -1. It can
 * still read, since name lookup, TLS and renewed logins need files that cannot be listed ahead. A
 * kernel without Landlock does without.
 */
int restrict_self(int cache_folder, struct error *error);

#endif
