/* Finding and starting weightfs-fetch. */
#ifndef SOURCE_REMOTE_SPAWN_H
#define SOURCE_REMOTE_SPAWN_H

#include "source/remote/protocol.h"

/* Returns the socket that the helper lives by, and fills channels; or returns -1. */
int spawn_helper(int channels[REMOTE_CALLS_MAX], struct error *error);

#endif
