/* The tree that a SOURCE gives: nodes that have a size and can be read. Any thread may use it. */
#ifndef TREE_TREE_H
#define TREE_TREE_H

#include "load/options.h"
#include "verify/audit.h"
#include "verify/check.h"
#include "view/view.h"

struct tree;

/*
 * source is a folder, a manifest, a weight file or a URL. This lists its files, parses none and
 * starts no thread, so that the process can be confined before tree_load.
 */
struct tree *tree_new(const char *source, const struct tree_options *options, struct error *error);

struct tree_rights {
    const path_list *readable; /* real paths of files and folders */
    int cache;                 /* the descriptor of the folder to write receipts in, or -1 */
};

struct tree_rights tree_rights(struct tree *tree);
/* On failure the error's code is EKEYREJECTED if a pin or a signature is not met. */
int tree_load(struct tree *tree, struct error *error);
/* Both steps, for a caller that is not to be confined. */
struct tree *tree_build(const char *source, const struct tree_options *options,
                        struct error *error);
/* Starts the threads that keep a live tree current. */
int tree_follow(struct tree *tree, struct error *error);
/* Makes every running and later check and read fail. */
void tree_cancel(struct tree *tree);
/* Takes NULL. If a thread is stuck in the source, it gives up after a second and frees nothing. */
void tree_free(struct tree *tree);

/* The real, absolute path of SOURCE, or its URL. */
const char *tree_root(const struct tree *tree);
struct log *tree_log(const struct tree *tree);
/* Whether SOURCE is a folder, so that the tree shows all of it. */
bool tree_is_whole(const struct tree *tree);
/* A file or folder that the tree reads, and that a mount at this real path would hide; or NULL. */
const char *tree_hidden_by(struct tree *tree, const char *mountpoint);
/* Files on this device are refused: it is the tree's own mount, which would wait on itself. */
void tree_shun_device(struct tree *tree, dev_t device);
/* Whether some file has a digest that counts, the trusted manifest aside. */
bool tree_has_digests(const struct tree *tree);
/* Who signed SOURCE, not escaped; NULL without key= or ca=. */
const char *tree_signer(const struct tree *tree);
/* Working memory for one thread's opens and reads. Free it with read_ctx_free, before the tree. */
struct read_ctx *tree_read_ctx(struct tree *tree);

/* ---- Checkpoints by name ---- */

/*
 * name is a path under checkpoints/, with or without that in front; "" for the main checkpoint;
 * "latest", "average" or "merged"; or one of those and "/dequantized", which alone is the main
 * one's. *checkpoint is NULL if there is none with tensors. While it is held, every name for it
 * gives the same address. In a lazy tree it costs no other checkpoint's parse.
 */
int tree_get_checkpoint(const struct tree *tree, const char *name,
                        const struct checkpoint **checkpoint, struct error *error);
/* Once for each get. Takes NULL. */
void tree_put_checkpoint(const struct checkpoint *checkpoint);
/* Those under checkpoints/, in natural order. The texts are in the arena; free names->items. */
int tree_list_checkpoints(const struct tree *tree, struct arena *arena, checkpoint_names *names,
                          struct error *error);
/* The same for those that are not there, since their headers cannot be read. */
int tree_list_damaged(const struct tree *tree, struct arena *arena, checkpoint_names *names,
                      struct error *error);

/* ---- For commands, which take SOURCE as it is when they ask ---- */

/* Unless the tree is lazy, it has every problem, and every shown file in order of path. */
struct store *tree_store(const struct tree *tree);
/* How many of those have a digest that counts, the trusted manifest aside. */
size_t tree_digest_count(const struct tree *tree);
/* Whether a file is there that no digest covers, and that is no manifest and not exempt. */
bool tree_is_unlisted(const struct tree *tree, struct source *source);

/* Whether any of its bytes come from these ranges, which are in order, of the file. */
bool tensor_touches(const struct tensor *tensor, const struct source *source,
                    const range_list *damage);

/* ---- Nodes. One that has gone, or that is of a version which cannot be had, gives ESTALE. ---- */

typedef uint64_t node_id; /* 0 is none */
enum {
    TREE_ROOT = 1,
    NODE_NAME_BYTES = 256
};

struct node_info {
    bool folder;
    bool link;
    bool executable;
    bool uncached; /* its name and its size must be asked for anew each time */
    bool fixed;    /* a folder whose entries never change */
    uint64_t size;
    struct timespec modified;
};

/* Each node that these two give is counted, and lasts until tree_forget has undone every count. */
/* *node is 0 if there is none. visitor is NULL for the user who built the tree. */
int tree_find(const struct tree *tree, node_id folder, const char *name,
              const struct visitor *visitor, node_id *node, struct error *error);
struct tree_listing *tree_list(const struct tree *tree, node_id folder,
                               const struct visitor *visitor, struct error *error);
/* The entry at or after *position, which starts at 0 and is moved past it. *node is 0 at the end.
 */
int listing_next(struct tree_listing *listing, const struct visitor *visitor, uint64_t *position,
                 char name[NODE_NAME_BYTES], node_id *node, struct error *error);
void listing_close(struct tree_listing *listing); /* takes NULL */
void tree_forget(const struct tree *tree, node_id node, uint64_t count);

/* tree_find for each component of a path from the root. It follows "latest". */
int tree_find_path(const struct tree *tree, const char *path, node_id *node, struct error *error);

int tree_stat(struct tree *tree, node_id node, struct node_info *info, struct error *error);
bool tree_is_folder(const struct tree *tree, node_id node);
node_id tree_parent(const struct tree *tree, node_id node);
int tree_read_link(const struct tree *tree, node_id node, struct buf *out, struct error *error);
/* The bytes and the number of the source files. */
void tree_totals(const struct tree *tree, uint64_t *bytes, uint64_t *files);
/* Appends each extended attribute as its name, a NUL, a 32-bit length and the value. */
int tree_attributes(struct tree *tree, node_id node, const struct visitor *visitor, struct buf *out,
                    struct error *error);

/* ---- Reading ---- */

struct opening {
    struct read_ctx *ctx;
    const struct visitor *visitor; /* NULL for the user who built the tree */
    bool final;                    /* ESTALE would not lead to another try */
};

/* It gives one version for as long as it is open. */
struct handle;

/* Checks all that the file depends on. Fails with EACCES for a visitor who may not read it. */
struct handle *tree_open(struct tree *tree, node_id node, const struct opening *how,
                         struct error *error);
/*
 * Opens tensor->data, for a tensor of the checkpoint's params or values, or for a copy of one
 * with other data, which must outlive the handle.
 */
struct handle *tree_open_tensor(struct tree *tree, const struct checkpoint *checkpoint,
                                const struct tensor *tensor, const struct opening *how,
                                struct error *error) __attribute__((nonnull));
void handle_close(struct handle *handle);
uint64_t handle_size(const struct handle *handle);
/* Whether what earlier opens of the node read is still right. */
bool handle_cacheable(const struct handle *handle);
bool handle_live(const struct handle *handle);
/* Fills all of out, or fails. Any thread may call it. */
int handle_read(const struct handle *handle, struct read_ctx *ctx, uint64_t offset, size_t length,
                void *out, struct error *error);

#endif
