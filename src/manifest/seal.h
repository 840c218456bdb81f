/* Seals. The format is specified in docs/seal.md. */
#ifndef MANIFEST_SEAL_H
#define MANIFEST_SEAL_H

#include "verify/audit.h"

#define SEAL_NAME "weightfs.seal"

/* Fails if the files' paths and sizes alone are more than a seal can list. It reads nothing. */
int seal_check_size(const struct measure *files, size_t count, struct error *error);

/* Writes the seal of files that are in order of path, and gives the seal's own SHA-256. */
int seal_write(int fd, const struct measure *files, size_t count, struct digest *pin,
               struct error *error);

#endif
