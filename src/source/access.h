/* What a user other than the one who mounted may read. */
#ifndef SOURCE_ACCESS_H
#define SOURCE_ACCESS_H

#include "source/version.h"

struct visitor {
    uid_t uid;
    const gid_t *groups;
    size_t group_count;
};

/*
 * Whether the visitor could read what has this path, by its mode and its folders', owning none. A
 * file that never was there has nothing to hide; one that has gone may have been private.
 */
bool path_readable_by(struct volume *volume, const char *path, bool was_there,
                      const struct visitor *visitor);
/* The same of the very file that reads will use, whatever has its name by now. */
bool version_readable_by(struct version *version, const struct visitor *visitor);

#endif
