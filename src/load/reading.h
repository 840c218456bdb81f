/*
 * A reading: what was made of one version of a checkpoint or a manifest. It is small, and never
 * changes. Its tensors are in its body, which is dropped when memory is short and parsed again.
 */
#ifndef LOAD_READING_H
#define LOAD_READING_H

#include <sys/queue.h>

#include "derive/checkpoint.h"
#include "load/entries.h"
#include "verify/store.h"

#define CHECKPOINTS "checkpoints"
#define DEQUANTIZED "dequantized"

struct reading;

enum reading_kind {
    READ_NOTHING,
    READ_WEIGHTS,
    READ_DOCUMENT, /* a manifest or an index; of a shard index, only which files it names */
    READ_SHARDS,   /* a shard index with its shards */
    READ_FOLDER,   /* a folder that is one checkpoint */
    READ_HUB,      /* a record of Hugging Face's */
    READ_SNAPSHOT, /* which snapshot a repository stands for */
    READ_POINTER,  /* which folder is the main checkpoint */
    READ_MEMBERS,  /* where the members of an averaging record are */
    READ_DATASET,  /* where the shards of a dataset manifest are */
    READ_AVERAGE,
    READ_MERGED,
};

/* A checkpoint, and what the catalog's presenter has made of it. */
struct edition {
    struct checkpoint checkpoint; /* its format is NULL if there is none */
    void *layout;
};

enum edition_kind {
    EDITION_OWN,
    EDITION_DEQUANTIZED,
    EDITION_KINDS
};

struct body {
    struct edition editions[EDITION_KINDS];
    struct reading *reading;
    struct arena arena;

    /* The rest is the cache's. */
    struct body **inputs; /* held */
    size_t input_count;
    struct arena names;
    size_t users;
    size_t bytes;
    TAILQ_ENTRY(body) among_idle;
};

/* Lays a checkpoint out as files, once for each parse. What it finds wrong goes to the store. */
struct presenter {
    void *(*lay_out)(void *context, struct body *body, struct store *store,
                     const struct checkpoint *checkpoint, struct error *error);
    void (*free)(void *layout);
    /* Whether a checkpoint's folder may have an entry of this name for a view. */
    bool (*is_reserved)(const char *name);
    void *context;
};

struct reading *reading_hold(struct reading *reading);
void reading_release(struct reading *reading); /* takes NULL */
struct store *reading_store(const struct reading *reading);
/* Whether the catalog has put another in its place, or has lost its files. */
bool reading_is_retired(const struct reading *reading);
/* The tokenizer and the like, beside it. Its configuration is among its checkpoint's companions. */
int reading_companions(const struct reading *reading, struct entries *entries, struct error *error);

struct dataset {
    struct source *record;
    const struct reader *summary;
    placed_list shards;
};

const struct dataset *reading_dataset(const struct reading *reading);

/* Fails with ESTALE if it would have to be parsed again, and its files have changed. */
struct body *body_open(struct reading *reading, struct error *error);
struct body *body_hold(struct body *body);
/* Sets the name of its checkpoints, which the commands print. */
int body_set_name(struct body *body, const char *name, struct error *error);
void body_release(struct body *body); /* takes NULL */

#endif
