#include "source/access.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "source/open_files.h"
#include "util/checked.h"
#include "util/path.h"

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
static bool can_reach(const struct volume *volume, const char *path, const struct visitor *visitor)
{
    const char *root = volume_allowed_root(volume, path);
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

static bool can_reach_name(const struct volume *volume, const char *path,
                           const struct visitor *visitor, char real[PATH_MAX])
{
    char full[PATH_MAX];
    bool reachable = volume_full_path(volume, path, full) && can_reach(volume, full, visitor);

    if (!reachable || !realpath(full, real))
        real[0] = '\0';
    return reachable;
}

/* A remote file has no mode: allow_other lends it to everyone. */
bool path_readable_by(struct volume *volume, const char *path, bool was_there,
                      const struct visitor *visitor)
{
    char real[PATH_MAX];
    struct stat status;

    if (!backend_for(volume, path)->local)
        return true;
    if (!can_reach_name(volume, path, visitor, real))
        return false;
    if (!real[0])
        return !was_there;
    return stat(real, &status) == 0 && can_reach(volume, real, visitor) &&
           permits(real, &status, visitor,
                   S_ISDIR(status.st_mode) ? MAY_READ | MAY_SEARCH : MAY_READ);
}

bool version_readable_by(struct version *version, const struct visitor *visitor)
{
    char named[PATH_MAX];
    struct stat status;
    struct error error;

    if (version_remote(version))
        return true;
    if (!can_reach_name(version->volume, version->path, visitor, named))
        return false;
    struct descriptor *descriptor = descriptor_get(version, &error);
    if (!descriptor)
        return false;
    char *real = descriptor_real_path(descriptor->file->fd);
    bool readable = real && fstat(descriptor->file->fd, &status) == 0 &&
                    can_reach(version->volume, real, visitor) &&
                    permits(real, &status, visitor, MAY_READ);
    free(real);
    descriptor_put(descriptor);
    return readable;
}
