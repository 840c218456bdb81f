/*
 * The tree that a SOURCE gives: nodes that have a size and can be read. It is built on one thread
 * and is then fixed, and may be used from any.
 */
#ifndef TREE_TREE_H
#define TREE_TREE_H

#include "derive/derive.h"
#include "verify/store.h"
#include "view/view.h"

/* All that this points to must outlive the tree. */
struct tree_options {
    struct store_options store;
    const char *manifest;
    struct digest pin; /* of kind DIGEST_NONE if there is none */
    struct derive_options derive;
    const char *key; /* key=, ca= and signature= */
    const char *ca;
    const char *signature;
    bool allow_empty;
    double rescan; /* seconds between polls; 0 keeps the tree as it was mounted */
    unsigned views;
};

struct tree;

/*
 * source is a folder, a manifest or a weight file. On failure the error's code is EKEYREJECTED if
 * the pin is not met.
 */
struct tree *tree_build(const char *source, const struct tree_options *options,
                        struct error *error);
void tree_free(struct tree *tree);
struct store *tree_store(const struct tree *tree);
/* Whether SOURCE is a folder, so that the tree shows all of it. */
bool tree_is_whole(const struct tree *tree);
/* How many files have a digest that counts, the trusted manifest aside. */
size_t tree_digest_count(const struct tree *tree);
/* Working memory for one thread's opens and reads. Free it with read_ctx_free, before the tree. */
struct read_ctx *tree_read_ctx(struct tree *tree);

/* ---- Checkpoints ---- */

/* All of them, the average last. NULL past the end. */
const struct checkpoint *tree_checkpoint(const struct tree *tree, size_t index);
/* The one that is repeated at the root, or NULL. */
const struct checkpoint *tree_main(const struct tree *tree);
const struct checkpoint *tree_average(const struct tree *tree);

/* Whether any of its bytes come from these ranges, which are in order, of the file. */
bool tensor_touches(const struct tensor *tensor, const struct source *source,
                    const range_list *damage);

/* Append a file's entry, and the list of problems, as status.json has them. */
void source_put_json(struct buf *out, struct source *source);
void problems_put_json(struct buf *out, struct store *store, const struct visitor *visitor);

/* ---- Nodes ---- */

typedef uint64_t node_id; /* 0 is none */

enum {
    TREE_ROOT = 1,
    NODE_NAME_BYTES = 256
};

struct node_info {
    bool folder;
    bool executable;
    bool live;       /* status.json: each open gives other bytes */
    bool size_final; /* else it must be asked for anew each time */
    uint64_t size;
    struct timespec modified;
};

int tree_stat(struct tree *tree, node_id node, struct node_info *info, struct error *error);
bool tree_is_folder(const struct tree *tree, node_id node);
node_id tree_lookup(const struct tree *tree, node_id folder, const char *name);
node_id tree_resolve(const struct tree *tree, const char *path);
node_id tree_parent(const struct tree *tree, node_id node);
/* The entry at or after *position, which starts at 0 and is moved past it; 0 at the end. */
node_id tree_entry(const struct tree *tree, node_id folder, uint64_t *position,
                   char name[NODE_NAME_BYTES]);
/* The bytes and the number of the source files that are shown. */
void tree_totals(const struct tree *tree, uint64_t *bytes, uint64_t *files);

/* Appends each extended attribute as its name, a NUL, a 32-bit length and the value. */
void tree_attributes(struct tree *tree, node_id node, struct buf *out);
/* Whether another user may list a folder or learn of a file. */
bool tree_permits(struct tree *tree, node_id node, const struct visitor *visitor);

/* ---- Reading ---- */

struct opening {
    struct read_ctx *ctx;
    const struct visitor *visitor; /* NULL for the user who built the tree */
    bool may_wait;                 /* else an open that has to check something fails with EAGAIN */
};

struct handle;

/* Checks all that the file depends on. Fails with EACCES for a visitor who may not read it. */
struct handle *tree_open(struct tree *tree, node_id node, const struct opening *how,
                         struct error *error);
/* Opens tensor->data, for a tensor of the checkpoint's params or decoded set. */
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
