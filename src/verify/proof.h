/*
 * What a check learnt of one version of a file: the digests that it has, and a tag for each block.
 *
 * A tag is an AES-GMAC of the block, under a random key, with the block's index as nonce. It is
 * several times cheaper than a digest, and cannot be forged while key and tags stay secret: they
 * go into a private receipt and nowhere else.
 */
#ifndef VERIFY_PROOF_H
#define VERIFY_PROOF_H

#include <stdatomic.h>
#include <sys/stat.h>

#include "source/identity.h"
#include "verify/source.h"

enum {
    TAG_BYTES = 16,
    TAG_KEY_BYTES = 16
};

/* A SHA-256 that stands for the statement "these bytes have this digest". */
struct fact {
    uint8_t bytes[SHA256_BYTES];
};

bool fact_of_claim(const struct claim *claim, struct fact *fact);
/* That the file's blocks have the digests of the seal's table with this digest. */
bool fact_of_table(const uint8_t table[SHA256_BYTES], struct fact *fact);

enum block_state {
    BLOCK_UNCHECKED,
    BLOCK_BUSY,
    BLOCK_TAGGED,
    BLOCK_DAMAGED
};

struct proof {
    atomic_uint references;
    uint64_t serial; /* random; tells proofs apart in caches */
    struct identity identity;
    uint64_t blocks;
    uint8_t key[TAG_KEY_BYTES];
    uint8_t *tags;
    VEC(struct fact) facts;              /* sorted */
    struct digest digests[DIGEST_KINDS]; /* those that a pass computed, for messages */
    atomic_bool has_bad_block;

    /* Under a seal, blocks are checked one by one, and states is not NULL. */
    atomic_uchar *states;
    uint8_t *table;  /* each block's SHA-256; NULL if a receipt supplied every tag */
    uint64_t tagged; /* under the store's lock */
};

/* With a fresh key, unset tags and one reference. NULL on failure. */
struct proof *proof_new(const struct identity *identity);
/* Gives each block this state. */
bool proof_track_blocks(struct proof *proof, enum block_state state);
struct proof *proof_hold(struct proof *proof);
void proof_release(struct proof *proof); /* takes NULL */

void proof_sort_facts(struct proof *proof);
bool proof_has_fact(const struct proof *proof, const struct fact *fact);
size_t proof_block_length(const struct proof *proof, uint64_t block);

/* One thread's cipher state. */
struct tagger {
    void *context;
    uint64_t serial; /* of the proof whose key is loaded */
};

/* False if OpenSSL fails. bytes holds the whole block. */
bool tag_block(struct tagger *tagger, const struct proof *proof, uint64_t block, const void *bytes,
               uint8_t tag[TAG_BYTES]);
/* The same for a run of any length, of which the proof gives only the key. */
bool tag_bytes(struct tagger *tagger, const struct proof *proof, uint64_t number, const void *bytes,
               size_t length, uint8_t tag[TAG_BYTES]);
void tagger_free(struct tagger *tagger);

/* 1 if the bytes are the proof's block, 0 if they are not, -1 if that cannot be told. */
int proof_matches(const struct proof *proof, struct tagger *tagger, uint64_t block,
                  const void *bytes);

#endif
