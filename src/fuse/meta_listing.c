/* Open folders. */
#include <stdlib.h>

#include "fuse/meta.h"
#include "util/lock.h"

enum {
    DOT_ENTRIES = 2
};

struct open_folder {
    struct tree_listing *listing;
    bool fixed;
    bool begun;
    LIST_ENTRY(open_folder) link;
};

/* One reply. */
struct page {
    fuse_req_t request;
    struct daemon *daemon;
    const struct open_folder *folder;
    bool plus;
    char *bytes;
    size_t size;
    size_t used;
    VEC(node_id) given; /* the kernel counts these once it has the reply */
};

/* The lock also tells the processor what the kernel ensures: one request at a time for a folder. */
static struct lock lock = LOCK_INIT(LOCK_FRONT_END);
static LIST_HEAD(, open_folder) open_folders;

static struct open_folder *folder_of(const struct fuse_file_info *info)
{
    lock_acquire(&lock);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): libfuse keeps a file's state in an integer */
    struct open_folder *folder = (struct open_folder *)(uintptr_t)info->fh;
    lock_release(&lock);
    return folder;
}

static void folder_close(struct open_folder *folder)
{
    lock_acquire(&lock);
    LIST_REMOVE(folder, link);
    lock_release(&lock);
    listing_close(folder->listing);
    free(folder);
}

void listings_close_all(void)
{
    for (struct open_folder *folder = LIST_FIRST(&open_folders), *next; folder; folder = next) {
        next = LIST_NEXT(folder, link);
        folder_close(folder);
    }
}

static void op_opendir(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct daemon *daemon = fuse_req_userdata(request);
    struct open_folder *folder = calloc(1, sizeof *folder);
    struct error error = {ENOMEM, "out of memory"};
    struct caller caller;

    if (caller_identify(&caller, request) && folder)
        folder->listing = tree_list(daemon->tree, node, caller.visitor, &error);
    caller_forget(&caller);
    if (!folder || !folder->listing) {
        free(folder);
        reply_error(request, &error);
        return;
    }
    folder->fixed = node_is_fixed(daemon, node);
    info->fh = (uintptr_t)folder;
    info->cache_readdir = info->keep_cache = folder->fixed;
    lock_acquire(&lock);
    LIST_INSERT_HEAD(&open_folders, folder, link);
    lock_release(&lock);
    if (fuse_reply_open(request, info) != 0)
        folder_close(folder);
}

static void op_releasedir(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    (void)node;
    folder_close(folder_of(info));
    fuse_reply_err(request, 0);
}

/* False if there is no room. */
static bool put_entry(struct page *page, const char *name, const struct fuse_entry_param *entry,
                      uint64_t next)
{
    char *at = page->bytes + page->used;
    size_t room = page->size - page->used;
    size_t length =
        page->plus ? fuse_add_direntry_plus(page->request, at, room, name, entry, (off_t)next)
                   : fuse_add_direntry(page->request, at, room, name, &entry->attr, (off_t)next);

    page->used += length <= room ? length : 0;
    return length <= room;
}

static bool put_dot(struct page *page, const char *name, node_id node, uint64_t next)
{
    return put_entry(
        page, name, &(struct fuse_entry_param){.attr = {.st_ino = node, .st_mode = S_IFDIR}}, next);
}

/* Takes over the node's count. One that has gone since the folder was opened is passed over. */
static int put_node(struct page *page, const char *name, node_id node, uint64_t next, bool *room,
                    struct error *error)
{
    struct fuse_entry_param entry;
    int result = node_describe(page->daemon, node, page->folder->fixed, &entry, error);

    if (result == 0 && page->plus && !VEC_PUSH(&page->given, node))
        result = fail_memory(error);
    *room = result < 0 || put_entry(page, name, &entry, next);
    page->given.count -= page->plus && !*room;
    if (result < 0 || !page->plus || !*room)
        tree_forget(page->daemon->tree, node, 1);
    return result < 0 && error->code != ESTALE ? -1 : 0;
}

static int fill_page(struct page *page, node_id id, uint64_t offset, const struct visitor *visitor,
                     struct error *error)
{
    uint64_t position = offset > DOT_ENTRIES ? offset - DOT_ENTRIES : 0;
    bool room = (offset >= 1 || put_dot(page, ".", id, 1)) &&
                (offset >= 2 || put_dot(page, "..", tree_parent(page->daemon->tree, id), 2));
    char name[NODE_NAME_BYTES];
    node_id node;

    while (room) {
        if (listing_next(page->folder->listing, visitor, &position, name, &node, error) < 0)
            return -1;
        if (!node)
            break;
        if (put_node(page, name, node, position + DOT_ENTRIES, &room, error) < 0)
            return -1;
    }
    return 0;
}

/* As rewinddir asks. */
static int list_anew(struct daemon *daemon, struct open_folder *folder, node_id id,
                     const struct visitor *visitor, struct error *error)
{
    struct tree_listing *listing = tree_list(daemon->tree, id, visitor, error);

    if (!listing)
        return -1;
    listing_close(folder->listing);
    folder->listing = listing;
    return 0;
}

static void list(fuse_req_t request, node_id id, size_t size, off_t offset,
                 const struct fuse_file_info *info, bool plus)
{
    struct daemon *daemon = fuse_req_userdata(request);
    struct open_folder *folder = folder_of(info);
    struct worker *worker = worker_get(daemon, size);
    struct page page = {
        request,     daemon, folder, plus, .bytes = worker ? (char *)worker->bytes : NULL,
        .size = size};
    struct caller caller;
    struct error error;
    int result = caller_identify(&caller, request) && worker ? 0 : fail_memory(&error);

    if (result == 0 && offset == 0 && folder->begun)
        result = list_anew(daemon, folder, id, caller.visitor, &error);
    folder->begun = true;
    if (result == 0)
        result = fill_page(&page, id, (uint64_t)offset, caller.visitor, &error);
    caller_forget(&caller);
    folder_of(info);
    if (result < 0)
        reply_error(request, &error);
    bool lost = result < 0 || fuse_reply_buf(request, page.bytes, page.used) != 0;
    for (size_t i = 0; lost && page.given.items && i < page.given.count; i++)
        tree_forget(daemon->tree, page.given.items[i], 1);
    free(page.given.items);
}

static void op_readdir(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                       struct fuse_file_info *info)
{
    list(request, node, size, offset, info, false);
}

static void op_readdirplus(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                           struct fuse_file_info *info)
{
    list(request, node, size, offset, info, true);
}

void listing_operations(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = op_opendir;
    operations->readdir = op_readdir;
    operations->readdirplus = op_readdirplus;
    operations->releasedir = op_releasedir;
}
