/*
 * Names, attributes and listings. An inode is of one version, so the kernel may keep its attributes
 * for good, and the names in a view too. Other names it keeps for a moment, and is never told of.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "fuse/meta.h"
#include "fuse/request.h"
#include "util/checked.h"
#include "util/text.h"

#define FOREVER 31536000.0
#define A_MOMENT 0.5
#define ATTRIBUTE_PREFIX "user.weightfs."

enum {
    SECTOR_BYTES = 512,
    FRAGMENT_BYTES = 4096,
    PREFERRED_READ_BYTES = 128 * 1024
};

static double name_timeout(bool fixed)
{
    return fixed ? FOREVER : A_MOMENT;
}

int node_describe(struct daemon *daemon, node_id node, bool fixed, struct fuse_entry_param *entry,
                  struct error *error)
{
    struct node_info info;

    if (tree_stat(daemon->tree, node, &info, error) < 0)
        return -1;
    *entry = (struct fuse_entry_param){
        .ino = node,
        .attr_timeout = info.uncached ? 0 : FOREVER,
        .entry_timeout = info.uncached && !info.link ? 0 : name_timeout(fixed),
        .attr =
            {
                .st_ino = node,
                .st_mode = info.folder ? S_IFDIR | 0755
                           : info.link ? S_IFLNK | 0777
                                       : S_IFREG | (info.executable ? 0755 : 0644),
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

bool node_is_fixed(struct daemon *daemon, node_id folder)
{
    struct node_info info;
    struct error unused;

    return tree_stat(daemon->tree, folder, &info, &unused) == 0 && info.fixed;
}

static void op_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct daemon *daemon = fuse_req_userdata(request);
    bool fixed = node_is_fixed(daemon, parent);
    struct fuse_entry_param entry = {.entry_timeout = name_timeout(fixed)};
    struct caller caller;
    struct error error;
    node_id node = 0;
    int result = caller_identify(&caller, request)
                     ? tree_find(daemon->tree, parent, name, caller.visitor, &node, &error)
                     : fail_memory(&error);

    caller_forget(&caller);
    if (result == 0 && node)
        result = node_describe(daemon, node, fixed, &entry, &error);
    if (result < 0)
        reply_error(request, &error);
    if (result < 0 || fuse_reply_entry(request, &entry) != 0)
        tree_forget(daemon->tree, node, 1);
}

static void op_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *nodes)
{
    const struct daemon *daemon = fuse_req_userdata(request);

    for (size_t i = 0; i < count; i++)
        tree_forget(daemon->tree, nodes[i].ino, nodes[i].nlookup);
    fuse_reply_none(request);
}

static void op_forget(fuse_req_t request, fuse_ino_t node, uint64_t count)
{
    op_forget_multi(request, 1, &(struct fuse_forget_data){node, count});
}

static void op_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct fuse_entry_param entry;
    struct error error;

    (void)info;
    if (node_describe(fuse_req_userdata(request), node, false, &entry, &error) < 0)
        reply_error(request, &error);
    else
        fuse_reply_attr(request, &entry.attr, entry.attr_timeout);
}

static void op_readlink(fuse_req_t request, fuse_ino_t node)
{
    const struct daemon *daemon = fuse_req_userdata(request);
    struct buf path = {0};
    struct error error;

    if (tree_read_link(daemon->tree, node, &path, &error) < 0)
        reply_error(request, &error);
    else
        fuse_reply_readlink(request, path.data);
    buf_free(&path);
}

static void op_statfs(fuse_req_t request, fuse_ino_t node)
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
    struct caller caller;
    struct error error;
    int result = caller_identify(&caller, request)
                     ? tree_attributes(daemon->tree, node, caller.visitor, &all, &error)
                     : fail_memory(&error);
    bool found = result == 0 && pick(&all, wanted, &out);

    if (result < 0)
        reply_error(request, &error);
    else if (!found || out.failed || (size > 0 && size < out.length))
        fuse_reply_err(request, out.failed ? ENOMEM : found ? ERANGE : ENODATA);
    else if (size == 0)
        fuse_reply_xattr(request, out.length);
    else
        fuse_reply_buf(request, out.data, out.length);
    caller_forget(&caller);
    buf_free(&all);
    buf_free(&out);
}

static void op_getxattr(fuse_req_t request, fuse_ino_t node, const char *name, size_t size)
{
    /* ls -l asks every file for its security label and ACL, and stops once one has neither. */
    if (!starts_with(name, ATTRIBUTE_PREFIX))
        fuse_reply_err(request, starts_with(name, "user.") ? ENODATA : ENOTSUP);
    else
        reply_attributes(request, node, name, size);
}

static void op_listxattr(fuse_req_t request, fuse_ino_t node, size_t size)
{
    reply_attributes(request, node, NULL, size);
}

void meta_operations(struct fuse_lowlevel_ops *operations)
{
    operations->lookup = op_lookup;
    operations->forget = op_forget;
    operations->forget_multi = op_forget_multi;
    operations->getattr = op_getattr;
    operations->readlink = op_readlink;
    operations->statfs = op_statfs;
    operations->getxattr = op_getxattr;
    operations->listxattr = op_listxattr;
    listing_operations(operations);
}
