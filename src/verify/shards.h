/*
 * Checks under a signature in shards: an open hashes only the shards that its blocks lie in, on all
 * processors, and each shard once. Blocks get their tags from the bytes that were hashed.
 */
#ifndef VERIFY_SHARDS_H
#define VERIFY_SHARDS_H

#include "verify/proof.h"

struct file_state;
struct shards;

/* Sets state->shards if the file is to be checked so. False when memory runs out. */
bool shards_plan(struct file_state *state);
void shards_release(struct shards *shards); /* takes NULL */

/* A proof with no block checked. NULL when memory runs out. */
struct proof *shards_proof(const struct file_state *state);
/* Whether a receipt's proof has the digest of every shard. */
bool shards_hold(const struct file_state *state, const struct proof *proof);

/* Checks what the needs cover, of those files that have passed their verdict and have shards. */
int shards_check(const need_list *needs, struct error *error);

#endif
