/* What the parts of the PyTorch parser share. */
#ifndef FORMAT_PYTORCH_PYTORCH_H
#define FORMAT_PYTORCH_PYTORCH_H

#include "format/cursor.h"
#include "format/entry.h"
#include "format/pickle/pickle.h"
#include "format/zip/zip.h"
#include "util/map.h"

struct torch {
    struct parse *parse;
    struct pickle pickle;
    bool big_endian;
    bool scripted;
    bool pickle_damaged;
    bool distributed; /* it holds a DTensor or a ShardedTensor */
    /*
     * May be NULL. Gets each tensor that torch_walk finds, in place of torch_add_tensor. A subclass
     * with no data of its own comes too, and what is inside it then does not.
     */
    int (*take)(struct torch *torch, const struct object *object, struct entry *entry);

    struct zip zip;     /* it has no source in the legacy layout */
    struct map members; /* zip entries, by their names within the top folder */
    struct map placed;  /* readers of the legacy layout's storages, by key */
    struct map used;    /* the keys of the storages that a listed tensor lies in */
    struct map arrays;  /* readers of NumPy data, by its address in the pickle */
    struct map script;  /* what TorchScript's sources declare */
    uint64_t script_bytes;
    struct buf key; /* scratch, for looking in these */
};

/* ---- pytorch.c ---- */

/* Reads the pickle of torch->zip, which has been opened. NULL on failure. */
struct value *torch_read_zip(struct torch *torch);
void torch_close(struct torch *torch);

/* ---- storage.c ---- */

/* A persistent id, taken apart. */
struct storage {
    const struct value *key;
    enum dtype type; /* u8 if it is untyped */
    uint64_t count;
    uint64_t bytes;
    const struct value *view; /* NULL, or in the legacy layout (key, offset, count) */
};

/* False if the value is not a storage of a known type. */
bool torch_storage(const struct value *persistent, struct storage *storage);
/* Its bytes. NULL with a fault such as "is missing", or without one when memory runs out. */
const struct reader *torch_storage_reader(struct torch *torch, const struct storage *storage,
                                          const char **fault);
/* The legacy layout: finds the storages, which lie from this offset on in the order of the keys. */
int torch_place_storages(struct torch *torch, const struct value *keys, uint64_t offset);
/* Whether a storage has bytes that no tensor so far accounts for. */
bool torch_storage_unused(const struct torch *torch, const struct storage *storage);
/* False when memory runs out. */
bool torch_storage_use(struct torch *torch, const struct storage *storage);
/* A member of the zip, by its name within the top folder, or NULL. */
struct zip_entry *torch_member(const struct torch *torch, const char *name);

/* ---- tensor.c and numpy.c ---- */

/*
 * Whether a call of this with these arguments and state makes a tensor, or an array of numbers.
 * Those that cannot be shown count too.
 */
bool torch_is_tensor(const struct object *object);
bool torch_is_array(const struct object *object);
/* These list it or report why not. The entry has just its name. */
int torch_add_tensor(struct torch *torch, const struct object *object, struct entry *entry);
int torch_add_array(struct torch *torch, const struct object *object, struct entry *entry);
/* False if the tensor has no storage of its own that can be read. */
bool torch_tensor_storage(const struct object *object, struct storage *storage);
/* Gives the tensor that was listed last the type that a torch.dtype names. */
int torch_retype_last(struct torch *torch, const struct value *dtype);
/* The type that a name such as "bfloat16" stands for. */
bool torch_find_type(const char *name, enum dtype *type);
/* Appends a tuple or list of sizes to the entry's shape. */
bool torch_read_shape(const struct value *sizes, struct entry *entry);
/* A NumPy scalar as an ordinary value. */
bool torch_numpy_scalar(const struct value *value, struct value *scalar);

/* ---- script.c ---- */

enum script_role {
    ROLE_PARAMETER = 'p',
    ROLE_BUFFER = 'b'
};

/* 1 if a global is a scripted module's class, 0 if it is not, or -1. */
int torch_script_is_module(struct torch *torch, const struct value *class);
/* For such a class: 1 if state_dict() gives this attribute in this role, 0 if not, or -1. */
int torch_script_declares(struct torch *torch, const struct value *class, enum script_role role,
                          const struct value *attribute);

/* ---- walk.c ---- */

/* The values of value->mark. */
enum mark {
    MARK_FRESH,
    MARK_ON_PATH,
    MARK_BARREN,
    MARK_BLOCKED,  /* barren, except by way of a value that is on the path */
    MARK_SEARCHED, /* for leftovers */
};

/* The call that makes a tensor of a subclass, or with attributes, put in room; else the object. */
const struct object *torch_unwrap_type(const struct object *object, struct object *room);
/* Adds every tensor that can be reached from the root, under the name of each path to it. */
int torch_walk(struct torch *torch, struct value *root);

/* ---- leftovers.c ---- */

/* After the walk: names what the file stores and no listed tensor accounts for. */
int torch_name_leftovers(struct torch *torch, struct value *root);

/* ---- names.c ---- */

/* One key or index of a path. The steps of the path at hand live on the walker's stack. */
struct step {
    struct step *parent;
    const struct value *key; /* NULL for an item of a sequence */
    size_t index;
    bool spelled; /* the name so far is the first "end" bytes of the buffer */
    size_t end;
};

/* Makes name the dotted name of a path; NULL is the root's. Always pass the same buffer. */
void torch_spell(struct buf *name, struct step *path);
/* Puts the scalars at the top of a checkpoint in its metadata. */
void torch_metadata(struct parse *parse, struct value *root);

/* ---- plain.c ---- */

/*
 * Lists the arrays within the array of objects that is pickled at the cursor, under its name. The
 * cursor has the parse's error.
 */
int plain_add_objects(struct parse *parse, struct cursor *cursor, const struct entry *array);

#endif
