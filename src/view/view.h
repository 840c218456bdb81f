/* Views: a checkpoint in, files out. Each is a file here, and a row of the table in views.c. */
#ifndef VIEW_VIEW_H
#define VIEW_VIEW_H

#include "derive/checkpoint.h"
#include "util/json_writer.h"
#include "verify/store.h"
#include "view/document.h"

struct safetensors_shard;

/* A file of a view that is not one tensor's. It has a document or else a source. */
struct view_file {
    const char *path; /* beside the other views, as in "safetensors/config.json" */
    struct document *document;
    struct source *source;
    const struct reader *text; /* made from source, and shown in its place; may be NULL */
    const struct safetensors_shard *shard; /* of a weight file of safetensors/, else NULL */
};

typedef VEC(struct view_file) view_file_list;

struct view_job {
    struct arena *arena;
    struct store *store; /* takes the problems */
    const struct checkpoint *checkpoint;
};

/* A size that could not be found, for lack of memory. */
#define VIEW_SIZE_UNKNOWN UINT64_MAX

/* A view has either a file for each tensor, and so a type, or files. */
struct view {
    const char *name;
    bool always;     /* views= does not leave it out */
    bool on_request; /* it is shown only if views= names it */
    bool decoded;    /* it is made from checkpoint_values */
    /* The type of its elements; DTYPE_COUNT if the view leaves the tensor out. */
    enum dtype (*type)(const struct tensor *tensor);
    const char *suffix; /* NULL for the type's name */
    /* These are given that type. The size reads nothing. The reader is NULL without memory. */
    uint64_t (*size)(const struct tensor *tensor, enum dtype type);
    const struct reader *(*reader)(struct arena *arena, const struct tensor *tensor,
                                   enum dtype type);
    /* Appends its files. The caller frees their documents. */
    int (*files)(const struct view_job *job, view_file_list *files, struct error *error);
};

/* NULL past the last. */
const struct view *view_at(size_t index);
/* NULL if there is none. */
const struct view *view_called(const char *name);
/* A set of views has this bit for the one with this name. 0 if views= has no such word. */
unsigned view_named(const char *name, size_t length);
unsigned views_by_default(void);

/* ---- Of a view with a file for each tensor ---- */

const struct tensor_set *view_set(const struct view *view, const struct checkpoint *checkpoint);
/* Copies one of that set as the view has it. False if it leaves the tensor out. */
bool view_tensor(const struct view *view, const struct checkpoint *checkpoint,
                 const struct tensor *listed, struct tensor *tensor);
/* How many tensors it shows. One that it should show and cannot is a problem. */
size_t view_count_tensors(const struct view *view, const struct view_job *job);
/* These three take such a copy. */
const char *view_suffix(const struct view *view, const struct tensor *tensor);
int view_file_size(const struct view *view, const struct tensor *tensor, uint64_t *size,
                   struct error *error);
/* NULL when memory runs out. */
const struct reader *view_file_reader(struct arena *arena, const struct view *view,
                                      const struct tensor *tensor);

/* The bytes of a tensor's elements as this type, which is its own or f32. */
uint64_t tensor_bytes_as(const struct tensor *tensor, enum dtype type);
const struct reader *tensor_reader_as(struct arena *arena, const struct tensor *tensor,
                                      enum dtype type);

/*
 * Writes the members of a tensor's entry of index.json. An offset that is yet to be found is read,
 * unchecked, from its file.
 */
void tensor_write_members(struct json_writer *json, const struct tensor_set *set,
                          const struct tensor *tensor);

#endif
