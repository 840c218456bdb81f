/* What a file may be, by its path alone. Nothing here reads a file or takes a lock. */
#ifndef DISCOVER_CLASSIFY_H
#define DISCOVER_CLASSIFY_H

#include "format/names.h"
#include "load/reading.h"
#include "manifest/manifest.h"

enum {
    /*
     * A folder with more files than this holds data. Of its JSON files, only those named as
     * manifests are read; of those with an ambiguous extension, only the likely ones.
     */
    CROWD = 256
};

struct file_class {
    enum reading_kind kind;
    enum manifest_hint hint;
    const struct format *marks; /* it shows that its folder is one checkpoint of this format */
    bool index;
    bool ambiguous; /* its extension is given to weights, and to much else */
    bool global;    /* it may bear on any file, so it is read before it is needed */
    bool layers;    /* it lies where a store of layers has its manifests */
    bool given;     /* it is SOURCE itself */
};

/* Telling a manifest by its name is slow, so without "manifests" only some are found. */
struct file_class classify(const char *root, const char *path, uint64_t size, size_t folder_size,
                           bool manifests);
/* For SOURCE itself and what a release manifest lists, which are read whatever their names. */
struct file_class classify_by_force(const char *name, bool given);
bool class_holds_weights(const struct file_class *class);
/* Whether the plan of its folder depends on what it says. */
bool class_is_document(const struct file_class *class);

#endif
