/* What the parts of the PyTorch parser share. */
#ifndef FORMAT_PYTORCH_PYTORCH_H
#define FORMAT_PYTORCH_PYTORCH_H

#include "format/entry.h"
#include "format/pickle/pickle.h"
#include "format/zip/zip.h"
#include "util/map.h"

struct torch {
    struct parse *parse;
    struct error *error;
    struct pickle pickle;
    bool big_endian;
    bool scripted;
    bool pickle_damaged;

    struct zip zip;     /* it has no source in the legacy layout */
    struct map members; /* zip entries, by their names within the top folder */
    struct map placed;  /* readers of the legacy layout's storages, by key */
    struct map arrays;  /* readers of NumPy data, by its address in the pickle */
    struct map script;  /* what TorchScript's sources declare */
    uint64_t script_bytes;
    struct buf key; /* scratch, for looking in these */
};

/* ---- pytorch_storage.c ---- */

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
/* A member of the zip, by its name within the top folder, or NULL. */
struct zip_entry *torch_member(const struct torch *torch, const char *name);

/* ---- pytorch_tensor.c and pytorch_numpy.c ---- */

/*
 * Whether a call of this with these arguments and state makes a tensor, or an array of numbers.
 * Those that cannot be shown count too.
 */
bool torch_is_tensor(const struct object *object);
bool torch_is_array(const struct object *object);
/* These list it or report why not. The entry has just its name. */
int torch_add_tensor(struct torch *torch, const struct object *object, struct entry *entry);
int torch_add_array(struct torch *torch, const struct object *object, struct entry *entry);
/* Appends a tuple or list of sizes to the entry's shape. */
bool torch_read_shape(const struct value *sizes, struct entry *entry);
/* A NumPy scalar as an ordinary value. */
bool torch_numpy_scalar(const struct value *value, struct value *scalar);

/* ---- pytorch_script.c ---- */

enum script_role {
    ROLE_PARAMETER = 'p',
    ROLE_BUFFER = 'b'
};

/* 1 if a global is a scripted module's class, 0 if it is not, or -1. */
int torch_script_is_module(struct torch *torch, const struct value *class);
/* For such a class: 1 if state_dict() gives this attribute in this role, 0 if not, or -1. */
int torch_script_declares(struct torch *torch, const struct value *class, enum script_role role,
                          const struct value *attribute);

/* ---- pytorch_walk.c ---- */

/* Adds every tensor that can be reached from the root, under the name of each path to it. */
int torch_walk(struct torch *torch, struct value *root);

/* ---- pytorch_names.c ---- */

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

#endif
