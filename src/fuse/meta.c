/* Names, attributes and listings. The tree is fixed, so the kernel may keep them for good. */
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "fuse/internal.h"
#include "util/checked.h"
#include "util/text.h"

#define FOREVER 31536000.0
#define ATTRIBUTE_PREFIX "user.weightfs."

enum {
    SECTOR_BYTES = 512,
    FRAGMENT_BYTES = 4096,
    PREFERRED_READ_BYTES = 128 * 1024,
    DOT_ENTRIES = 2
};

static int describe(struct daemon *daemon, node_id node, struct fuse_entry_param *entry,
                    struct error *error)
{
    struct node_info info;

    if (tree_stat(daemon->tree, node, &info, error) < 0)
        return -1;
    *entry = (struct fuse_entry_param){
        .ino = node,
        .attr_timeout = info.size_final ? FOREVER : 0,
        .entry_timeout = FOREVER,
        .attr =
            {
                .st_ino = node,
                .st_mode = info.folder ? S_IFDIR | 0755 : S_IFREG | (info.executable ? 0755 : 0644),
                .st_nlink = 1,
                .st_uid = daemon->uid,
                .st_gid = daemon->gid,
                .st_size = (off_t)min_u64(info.size, INT64_MAX),
                .st_blksize = PREFERRED_READ_BYTES,
                .st_blocks = (blkcnt_t)divide_up(info.size, SECTOR_BYTES),
                .st_atim = info.modified,
                .st_mtim = info.modified,
                .st_ctim = info.modified,
            },
    };
    return 0;
}

void op_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct daemon *daemon = fuse_req_userdata(request);
    node_id node = tree_lookup(daemon->tree, parent, name);
    struct fuse_entry_param entry = {.entry_timeout = FOREVER};
    struct error error;

    if (node && describe(daemon, node, &entry, &error) < 0)
        reply_error(request, &error);
    else
        fuse_reply_entry(request, &entry);
}

void op_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct fuse_entry_param entry;
    struct error error;

    (void)info;
    if (describe(fuse_req_userdata(request), node, &entry, &error) < 0)
        reply_error(request, &error);
    else
        fuse_reply_attr(request, &entry.attr, entry.attr_timeout);
}

/* 0, or the errno to answer with. */
static int permission(fuse_req_t request, node_id node)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    struct caller caller;
    int code = ENOMEM;

    if (caller_identify(&caller, request))
        code = tree_permits(daemon->tree, node, caller.visitor) ? 0 : EACCES;
    caller_forget(&caller);
    return code;
}

void op_opendir(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    int code = tree_is_folder(daemon->tree, node) ? permission(request, node) : ENOTDIR;

    /* Users see different listings, and the kernel would keep one for them all. */
    info->cache_readdir = info->keep_cache = !daemon->serving->shared;
    if (code)
        fuse_reply_err(request, code);
    else
        fuse_reply_open(request, info);
}

struct listing {
    fuse_req_t request;
    struct daemon *daemon;
    const struct visitor *visitor;
    bool plus;
    char *bytes;
    size_t size;
    size_t used;
};

/* 1 if there was room. */
static int add_entry(struct listing *listing, const char *name, node_id node, uint64_t next,
                     struct error *error)
{
    struct tree *tree = listing->daemon->tree;
    bool folder = tree_is_folder(tree, node), dot = next <= DOT_ENTRIES;
    struct fuse_entry_param entry = {
        .attr = {.st_ino = node, .st_mode = folder ? S_IFDIR : S_IFREG}};
    char *at = listing->bytes + listing->used;
    size_t room = listing->size - listing->used;

    if (folder && !dot && !tree_permits(tree, node, listing->visitor))
        return 1;
    if (listing->plus && !dot && describe(listing->daemon, node, &entry, error) < 0)
        return -1;
    size_t length =
        listing->plus
            ? fuse_add_direntry_plus(listing->request, at, room, name, &entry, (off_t)next)
            : fuse_add_direntry(listing->request, at, room, name, &entry.attr, (off_t)next);
    listing->used += length <= room ? length : 0;
    return length <= room;
}

static int fill_listing(struct listing *listing, node_id folder, uint64_t offset,
                        struct error *error)
{
    const struct tree *tree = listing->daemon->tree;
    uint64_t position = offset > DOT_ENTRIES ? offset - DOT_ENTRIES : 0;
    char name[NODE_NAME_BYTES];
    int result = 1;

    if (offset < 1)
        result = add_entry(listing, ".", folder, 1, error);
    if (offset < 2 && result > 0)
        result = add_entry(listing, "..", tree_parent(tree, folder), 2, error);
    for (node_id node; result > 0 && (node = tree_entry(tree, folder, &position, name));)
        result = add_entry(listing, name, node, position + DOT_ENTRIES, error);
    return result;
}

static void list(fuse_req_t request, node_id folder, size_t size, off_t offset, bool plus)
{
    struct daemon *daemon = fuse_req_userdata(request);
    struct worker *worker = worker_get(daemon, size);
    struct caller caller;
    struct error error;

    if (!caller_identify(&caller, request) || !worker) {
        fuse_reply_err(request, ENOMEM);
    } else {
        struct listing listing = {request, daemon, caller.visitor, plus, (char *)worker->bytes,
                                  size,    0};

        if (fill_listing(&listing, folder, (uint64_t)offset, &error) < 0)
            reply_error(request, &error);
        else
            fuse_reply_buf(request, listing.bytes, listing.used);
    }
    caller_forget(&caller);
}

void op_readdir(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                struct fuse_file_info *info)
{
    (void)info;
    list(request, node, size, offset, false);
}

void op_readdirplus(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    (void)info;
    list(request, node, size, offset, true);
}

void op_statfs(fuse_req_t request, fuse_ino_t node)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    uint64_t bytes, files;

    (void)node;
    tree_totals(daemon->tree, &bytes, &files);
    fuse_reply_statfs(request, &(struct statvfs){.f_bsize = FRAGMENT_BYTES,
                                                 .f_frsize = FRAGMENT_BYTES,
                                                 .f_blocks = divide_up(bytes, FRAGMENT_BYTES),
                                                 .f_files = files,
                                                 .f_namemax = NODE_NAME_BYTES - 1});
}

/* The value of the wanted attribute, or with none wanted, every name. False if it is not there. */
static bool pick(const struct buf *all, const char *wanted, struct buf *out)
{
    for (size_t at = 0; at < all->length;) {
        const char *name = all->data + at;
        size_t name_bytes = strlen(name) + 1, length = load_le32(name + name_bytes);

        at += name_bytes + sizeof(uint32_t) + length;
        if (!wanted) {
            buf_add(out, name, name_bytes);
        } else if (strcmp(name, wanted) == 0) {
            buf_add(out, all->data + at - length, length);
            return true;
        }
    }
    return !wanted;
}

static void reply_attributes(fuse_req_t request, node_id node, const char *wanted, size_t size)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    struct buf all = {0}, out = {0};
    int code = permission(request, node);

    if (!code)
        tree_attributes(daemon->tree, node, &all);
    if (!code && !all.failed && !pick(&all, wanted, &out))
        code = ENODATA;
    if (all.failed || out.failed)
        code = ENOMEM;
    if (code || (size > 0 && size < out.length))
        fuse_reply_err(request, code ? code : ERANGE);
    else if (size == 0)
        fuse_reply_xattr(request, out.length);
    else
        fuse_reply_buf(request, out.data, out.length);
    buf_free(&all);
    buf_free(&out);
}

void op_getxattr(fuse_req_t request, fuse_ino_t node, const char *name, size_t size)
{
    /* ls -l asks every file for its security label and ACL, and stops once one has neither. */
    if (!starts_with(name, ATTRIBUTE_PREFIX))
        fuse_reply_err(request, starts_with(name, "user.") ? ENODATA : ENOTSUP);
    else
        reply_attributes(request, node, name, size);
}

void op_listxattr(fuse_req_t request, fuse_ino_t node, size_t size)
{
    reply_attributes(request, node, NULL, size);
}
