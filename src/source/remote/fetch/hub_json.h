/* The two answers of the Hub's API that are used. */
#ifndef SOURCE_REMOTE_FETCH_HUB_JSON_H
#define SOURCE_REMOTE_FETCH_HUB_JSON_H

#include "source/remote/fetch/listing.h"

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

struct commit {
    char id[SHA256_DIGITS + 1]; /* as long as the blob ids of its repository */
    uint64_t time;              /* in seconds since 1970, or 0 */
};

/* Sets the id, in lower case. False unless text, which may be NULL, is one. */
bool commit_set_id(struct commit *commit, const char *text);

/* What the Hub says of a file. Each may be NULL. */
struct hub_ids {
    const char *blob; /* git's: of a pointer, if there is one of the others */
    const char *lfs;
    const char *xet;
};

/* The digest of the content. Empty if none of them is known to be one. */
void hub_digest(char out[DIGEST_TEXT_SIZE], const struct commit *commit, struct hub_ids ids);

int hub_read_revision(const struct buf *body, struct commit *commit, struct error *error);
/* Adds the files of one page that lie in folder. */
int hub_read_tree(const struct buf *body, const char *folder, const struct commit *commit,
                  struct listing *listing, struct error *error);

#endif
