/* Walks the members of a plain tar archive: ustar, GNU or pax. */
#ifndef FORMAT_TAR_MEMBERS_H
#define FORMAT_TAR_MEMBERS_H

#include "format/cursor.h"

struct tar_member {
    struct buf path; /* as the archive spells it; the caller frees it after the last member */
    uint64_t start;
    uint64_t size;
    enum {
        TAR_FILE,
        TAR_SPARSE, /* a file whose bytes are not one range of the archive */
        TAR_OTHER,  /* a folder, a link or a device */
    } kind;
};

bool tar_sniff(const uint8_t *head, size_t length);
/* Describes the next member and steps over it. False at the end, or if the cursor has failed. */
bool tar_next(struct cursor *cursor, struct tar_member *member);

#endif
