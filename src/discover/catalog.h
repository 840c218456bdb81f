/*
 * The catalog: which files of SOURCE make which checkpoint, and what each is called. It reads what
 * a question needs, and answers as if it had read everything. Thread-safe; any question may block.
 * Readings that it gives are held.
 */
#ifndef DISCOVER_CATALOG_H
#define DISCOVER_CATALOG_H

#include "load/options.h"
#include "load/reading.h"
#include "source/listing.h"
#include "verify/ledger.h"

struct catalog;

/* Lists SOURCE, which is a folder, a file or a URL. It parses nothing, and starts no thread. */
struct catalog *catalog_new(const char *source, const struct tree_options *options,
                            const struct presenter *presenter, struct log *log,
                            struct error *error);
/* Fails if SOURCE has nothing to show; with EKEYREJECTED if a pin or a signature is not met. */
int catalog_load(struct catalog *catalog, struct error *error);
/* False if a thread of its own is stuck in the source; it may then not be freed. */
bool catalog_stop(struct catalog *catalog);
void catalog_free(struct catalog *catalog);

/* What does not change once it has been loaded. */
struct catalog_facts {
    struct volume *volume;
    struct ledger *ledger;
    path_list rights;         /* the real paths that it reads, those of like= too */
    int cache_folder;         /* the descriptor of the folder of receipts, or -1 */
    bool whole;               /* SOURCE is a folder, so all of it is shown */
    const char *trusted_path; /* NULL if no manifest is trusted */
    const char *signer;       /* NULL unless that one is a signature */
};

const struct catalog_facts *catalog_facts(const struct catalog *catalog);
/* Makes every running and later check and read fail. */
void catalog_cancel(struct catalog *catalog);
/* Whether the file was read as a manifest. */
bool catalog_is_manifest(struct catalog *catalog, const char *path);
/* Whether some file has a digest that counts, the trusted manifest aside. */
bool catalog_has_digests(struct catalog *catalog);
/* For the thread that follows SOURCE, after each batch of changes: reads the new manifests. */
void catalog_tidy(struct catalog *catalog);
/* Grows whenever a reading is retired or a file goes. */
uint64_t catalog_losses(const struct catalog *catalog);

/* ---- Checkpoints. A name is a path under checkpoints/, and "" is that folder itself. ---- */

/* The entries that are checkpoints or hold some, and then the checkpoints' own files. */
int catalog_list(struct catalog *catalog, const char *name, struct entries *folders,
                 struct entries *files, struct error *error);
/* *reading is NULL unless a checkpoint with tensors has the name. */
int catalog_find(struct catalog *catalog, const char *name, struct reading **reading,
                 struct error *error);
/* 1 if it has any. */
int catalog_has_checkpoints(struct catalog *catalog, struct error *error);
/* Reads nothing. */
bool catalog_knows_name(struct catalog *catalog, const char *name);

/*
 * In natural order. The texts are in the arena. With "damaged", those instead that would be
 * checkpoints, and are not shown since they cannot be read.
 */
int catalog_names(struct catalog *catalog, bool damaged, struct arena *arena,
                  checkpoint_names *names, struct error *error);
/* Appends the name of the main checkpoint, if there is one. */
int catalog_main(struct catalog *catalog, struct buf *name, struct error *error);

enum root_part {
    ROOT_MAIN,
    ROOT_AVERAGE,
    ROOT_MERGED,
    ROOT_DATASET,
};

/* *reading is NULL if there is none. */
int catalog_root_part(struct catalog *catalog, enum root_part part, struct reading **reading,
                      struct error *error);
/* Appends the name of the whole checkpoint that was modified last, if there is one. */
int catalog_latest(struct catalog *catalog, struct buf *name, struct error *error);
/* ---- Files ---- */

/* Of the shown files that are there. Reads nothing. */
struct listing_totals catalog_totals(struct catalog *catalog);

/* The entries of a folder of SOURCE, once all that may claim them has been read. */
int catalog_files(struct catalog *catalog, const char *folder, struct entries *entries,
                  struct error *error);
/*
 * Reads everything, and gives the paths of all shown files in order, and all problems. A mount does
 * not wait for a source that has stopped answering, and says so.
 */
int catalog_report(struct catalog *catalog, struct arena *arena, path_list *paths,
                   struct problems *problems, struct error *error);

#endif
