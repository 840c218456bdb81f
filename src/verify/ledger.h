/*
 * The ledger: for each path, what the published stores claim of it and the verdict on its present
 * version. There is one for a SOURCE. Thread-safe.
 */
#ifndef VERIFY_LEDGER_H
#define VERIFY_LEDGER_H

#include "verify/store.h"

struct ledger_options {
    const struct store_options *store;
    struct log *log;
    bool whole; /* SOURCE is a folder, so that all of it is shown */
    bool live;  /* it is mounted */
    bool fixed; /* a file that is deleted stays in the tree */
    /* The digest that a file's name or its link gives away, if any. Never blocks. */
    bool (*claim_by_name)(const char *root, const char *path, const char *link,
                          struct claim *claim);
    /* Whether the trusted manifest lets the path be served without a digest. Never blocks. */
    bool (*exempt)(void *context, const char *path, bool empty);
    void *context;
};

/* NULL when memory runs out. Every store is freed before it. */
struct ledger *ledger_new(struct volume *volume, const struct ledger_options *options);
void ledger_free(struct ledger *ledger);
/* Makes the folder of receipts if need be, and gives its descriptor, or -1. Before any check. */
int ledger_open_receipts(struct ledger *ledger);
/* Makes every running and later check and read fail. */
void ledger_cancel(struct ledger *ledger);

/* Forgets the verdict on a path that has changed, and makes the stores that used it stale. */
void ledger_touch(struct ledger *ledger, const char *key);
/* The same for the stores that listed its folder. */
void ledger_touch_folder_of(struct ledger *ledger, const char *path);
/* Grows whenever a store goes stale. */
uint64_t ledger_changes(const struct ledger *ledger);
/* Grows whenever a file is found to be bad or missing. */
uint64_t ledger_failures(const struct ledger *ledger);
/* About how much status.json has to say of claims, reasons and problems. */
uint64_t ledger_text_bytes(const struct ledger *ledger);
/* ---- Files that a published store shows, and that the listing of SOURCE would not ---- */

/* PATH_FOLDER if one lies below the path. */
enum path_kind ledger_shown_at(struct ledger *ledger, const char *path);
/* In no order, and with the ledger locked. */
int ledger_each_shown(struct ledger *ledger, const char *folder,
                      int (*visit)(void *context, const char *name, bool folder,
                                   struct error *error),
                      void *context, struct error *error);
/* All of them, those outside SOURCE too. Their paths are in the arena. */
int ledger_shown_paths(struct ledger *ledger, struct arena *arena, path_list *paths,
                       struct error *error);

#endif
