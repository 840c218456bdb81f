/* Checking a whole source, and what that says of each file. */
#ifndef ANALYSIS_AUDIT_H
#define ANALYSIS_AUDIT_H

#include "reader/checksum.h"
#include "tree/tree.h"
#include "util/map.h"

struct damaged {
    const char *name;
    size_t length;
};

struct verdict {
    struct source *source;
    bool weights; /* a checkpoint's tensors rest on it */
    bool repeat;  /* an earlier verdict is of the same file, by way of a link */
    range_list damage;
    VEC(struct damaged) damaged; /* the tensors that lie there */
};

struct audit {
    struct verdict *verdicts; /* one for each shown source, in order of path */
    size_t count;

    struct tree *tree;
    enum checksum_scope scope;
    struct read_ctx *ctx;
    checkpoint_names names;
    struct map by_path;
    struct arena arena;
};

/*
 * Checks every checksum and, unless a seal is about to do that, every claim. The sources' states
 * then hold the results.
 */
int audit_run(struct audit *audit, struct tree *tree, enum checksum_scope scope,
              struct error *error);
void audit_free(struct audit *audit);

#endif
