/* Looks into what torch.save wrote, where a format gives the values a meaning of its own. */
#ifndef FORMAT_RANKS_SAVED_H
#define FORMAT_RANKS_SAVED_H

#include "format/pickle/pickle.h"
#include "format/pytorch/pytorch.h"
#include "format/ranks/folder.h"

/* It points into itself, so it must not be moved. */
struct saved {
    struct torch torch;
    struct parse parse;
    tensor_list tensors;
    struct value *root;
};

/* Leaves root NULL, and the file lost, if it cannot be read. Close it whatever happens. */
int saved_open(struct saved *saved, struct parse *outer, struct rank_file *file);
/* Reads the pickle of torch.zip, which has been opened. */
int saved_read(struct saved *saved);
void saved_close(struct saved *saved);

/*
 * Returns 1 and the tensor that a value is, which may be one that fails to open; 0 if it is none
 * that can be shown; or -1. The name is for messages.
 */
int saved_tensor(struct saved *saved, const struct value *value, const char *name,
                 struct tensor *tensor);
/* The same for an object of which torch_is_tensor holds. */
int saved_object(struct saved *saved, const struct object *object, const char *name,
                 struct tensor *tensor);
/* The zip member that holds such an object's elements, or NULL. */
struct zip_entry *saved_member(const struct saved *saved, const struct object *object);
/* Finds that object within a Parameter, or a tensor with attributes. False if there is none. */
bool saved_unwrap(const struct value *value, struct object *object);

/* An attribute of an object, or NULL. */
struct value *attribute(const struct value *object, const char *name);
/* Reads exactly "rank" numbers from a tuple, a list or a torch.Size. */
bool read_numbers(const struct value *value, size_t rank, uint64_t *numbers);
/* Whether a tensor has this type, and these sizes as PyTorch counts them. */
bool tensor_has_form(const struct tensor *tensor, enum dtype type, size_t rank,
                     const uint64_t *sizes);

/* ---- placement.c ---- */

/*
 * Cuts the box, which starts as all of a tensor of this rank, as a DTensorSpec says. It may come
 * out empty. Returns NULL, or a fault such as "is a partial sum".
 */
const char *place_local_tensor(const struct value *spec, size_t rank, uint64_t *offsets,
                               uint64_t *sizes);
/* Whether the rank that saved the spec is in its mesh at all. */
bool spec_has_place(const struct value *spec);

#endif
