/* What a user other than the one who mounted may read. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "util/checked.h"
#include "util/path.h"
#include "verify/internal.h"

enum {
    MAY_READ = 4,
    MAY_SEARCH = 1,
    /* The kernel's form of an ACL: a version, then entries of a tag, permissions and an id. */
    ACL_HEAD_BYTES = 4,
    ACL_ENTRY_BYTES = 8,
    ACL_NAMED_USER = 2,
    ACL_OWNING_GROUP = 4,
    ACL_NAMED_GROUP = 8,
};

static bool in_group(const struct visitor *visitor, gid_t group)
{
    for (size_t i = 0; i < visitor->group_count; i++) {
        if (visitor->groups[i] == group)
            return true;
    }
    return false;
}

/* With an ACL, the group bits of the mode are a mask over its entries. */
static bool acl_permits(const uint8_t *acl, size_t length, const struct stat *status,
                        const struct visitor *visitor, unsigned wanted)
{
    unsigned mask = status->st_mode >> 3 & 7;
    bool member = false, granted = false;

    for (size_t at = ACL_HEAD_BYTES; at + ACL_ENTRY_BYTES <= length; at += ACL_ENTRY_BYTES) {
        unsigned tag = load_le16(acl + at);
        bool enough = (load_le16(acl + at + 2) & mask & wanted) == wanted;
        uint32_t id = load_le32(acl + at + 4);

        if (tag == ACL_NAMED_USER && id == visitor->uid)
            return enough;
        if ((tag == ACL_OWNING_GROUP && in_group(visitor, status->st_gid)) ||
            (tag == ACL_NAMED_GROUP && in_group(visitor, id))) {
            member = true;
            granted |= enough;
        }
    }
    return member ? granted : (status->st_mode & wanted) == wanted;
}

static bool permits(const char *path, const struct stat *status, const struct visitor *visitor,
                    unsigned wanted)
{
    uint8_t acl[4096];
    ssize_t length = getxattr(path, "system.posix_acl_access", acl, sizeof acl);

    if (length > 0)
        return acl_permits(acl, (size_t)length, status, visitor, wanted);
    if (length < 0 && errno != ENODATA && errno != ENOTSUP)
        return false;
    return (status->st_mode >> (in_group(visitor, status->st_gid) ? 3 : 0) & wanted) == wanted;
}

/* The folders above path, from the root that holds it; from "/" if none does. */
static bool can_reach(const struct store *store, const char *path, const struct visitor *visitor)
{
    const char *root = links_allowed_root(store, path);
    size_t length = strlen(path);
    char folder[PATH_MAX];
    struct stat status;

    if (length >= sizeof folder)
        return false;
    for (size_t at = root ? strlen(root) : 1; at < length; at++) {
        if (path[at] != '/')
            continue;
        memcpy(folder, path, at);
        folder[at] = '\0';
        if (stat(folder, &status) < 0)
            return errno == ENOENT;
        if (!permits(folder, &status, visitor, MAY_SEARCH))
            return false;
    }
    return true;
}

static bool can_reach_name(const struct store *store, const char *path,
                           const struct visitor *visitor, char real[PATH_MAX])
{
    struct buf full = {0};

    store_full_path(store, path, &full);
    bool reachable = !full.failed && can_reach(store, full.data, visitor);
    if (!reachable || !realpath(full.data, real))
        real[0] = '\0';
    buf_free(&full);
    return reachable;
}

bool store_path_readable_by(struct store *store, const char *path, const struct visitor *visitor)
{
    char real[PATH_MAX];
    struct stat status;

    if (!can_reach_name(store, path, visitor, real))
        return false;
    /* A file that never was there has nothing to hide. One that has gone may have been private. */
    if (!real[0]) {
        const struct source *source = map_find(&store->by_path, path);

        return !source || !source->present;
    }
    return stat(real, &status) == 0 && can_reach(store, real, visitor) &&
           permits(real, &status, visitor,
                   S_ISDIR(status.st_mode) ? MAY_READ | MAY_SEARCH : MAY_READ);
}

bool source_readable_by(struct source *source, const struct visitor *visitor)
{
    struct store *store = source->store;
    char named[PATH_MAX];
    struct stat status;
    struct error error;

    if (!can_reach_name(store, source->path, visitor, named))
        return false;
    /* It is the file that reads will use that counts, not whatever has its name by now. */
    struct descriptor *descriptor = descriptor_get(source, &error);
    if (!descriptor)
        return false;
    char *real = descriptor_real_path(descriptor->fd);
    const struct file_state *record = source->record;
    pthread_mutex_lock(&store->lock);
    bool judged = identity_same_content(&descriptor->identity, &record->identity);
    pthread_mutex_unlock(&store->lock);
    bool readable = judged && real && fstat(descriptor->fd, &status) == 0 &&
                    can_reach(store, real, visitor) && permits(real, &status, visitor, MAY_READ);
    free(real);
    descriptor_put(store, descriptor);
    return readable;
}
