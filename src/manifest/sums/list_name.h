/* What the name of a checksum list, or of a sidecar, says. */
#ifndef MANIFEST_SUMS_LIST_NAME_H
#define MANIFEST_SUMS_LIST_NAME_H

#include <limits.h>

#include "verify/digest.h"

/* The surer the name, the less is asked of the content. */
enum list_likeness {
    NAME_UNLIKE,
    NAME_HAS_WORD, /* sample_hashes.txt */
    NAME_IS_WORD,  /* hashes.txt */
    NAME_SURE,     /* SHA256SUMS, model.bin.md5 */
};

enum list_likeness list_name_likeness(const char *name);
/* The algorithm that "SHA256SUMS", "sha256.txt" or "model.bin.sha256" names. */
enum digest_kind list_name_algorithm(const char *name);
bool list_name_is_unsupported(const char *name);
/* "model.bin" for model.bin.sha256 and for model.bin.sha256.txt. */
void list_name_stem(const char *name, char stem[NAME_MAX + 1]);

#endif
