/*
 * Checks under a signature in shards, or under a seal, whose shards are its blocks. An open hashes
 * only the shards that it needs, on all processors, and each once. Blocks get their tags from the
 * bytes that were hashed.
 */
#ifndef VERIFY_SHARDS_H
#define VERIFY_SHARDS_H

#include "verify/proof.h"

struct file_state;
struct log;
struct shards;

/* Sets state->shards if the file is to be checked by a signature's. False when memory runs out. */
bool shards_plan(struct file_state *state);
void shards_release(struct shards *shards); /* takes NULL */

/* A proof with the seal's table and no block checked. */
struct proof *sealed_proof(struct file_state *state, const struct identity *identity,
                           struct error *error);
/* The same for a signature. NULL when memory runs out. */
struct proof *shards_proof(const struct file_state *state);
/* Whether a receipt's proof has the digest of every shard. */
bool shards_hold(const struct file_state *state, const struct proof *proof);

/*
 * Checks what the needs cover, of those files that have passed their verdict and have shards. log
 * may be NULL, as for check_in_parallel.
 */
int shards_check(const need_list *needs, struct log *log, struct error *error);

#endif
