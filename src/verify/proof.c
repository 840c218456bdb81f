#include "verify/proof.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "util/checked.h"

/* Receipts store facts, so this recipe is part of their format. */
static bool make_fact(const char *name, uint64_t start, uint64_t end, const uint8_t *digest,
                      size_t size, struct fact *fact)
{
    struct {
        char name[16];
        uint64_t start;
        uint64_t end;
        uint8_t digest[DIGEST_BYTES_MAX];
    } statement = {.start = start, .end = end};

    memcpy(statement.name, name, strlen(name) + 1);
    memcpy(statement.digest, digest, size);
    return sha256(&statement, sizeof statement, fact->bytes);
}

bool fact_of_claim(const struct claim *claim, struct fact *fact)
{
    return make_fact(digest_name(claim->digest.kind), claim->partial ? claim->start : 0,
                     claim->partial ? claim->end : UINT64_MAX, claim->digest.bytes,
                     digest_size(claim->digest.kind), fact);
}

bool fact_of_table(const uint8_t table[SHA256_BYTES], struct fact *fact)
{
    return make_fact("blocks", 0, UINT64_MAX, table, SHA256_BYTES, fact);
}

static bool fill_random(void *bytes, size_t length)
{
    return getrandom(bytes, length, 0) == (ssize_t)length;
}

static void proof_free(struct proof *proof)
{
    OPENSSL_cleanse(proof->key, sizeof proof->key);
    free(proof->tags);
    free(proof->facts.items);
    free(proof->states);
    free(proof->table);
    free(proof);
}

struct proof *proof_new(const struct identity *identity)
{
    uint64_t blocks = divide_up(identity->size, BLOCK_BYTES);
    struct proof *proof = blocks < SIZE_MAX / SHA256_BYTES ? calloc(1, sizeof *proof) : NULL;

    if (!proof)
        return NULL;
    proof->references = 1;
    proof->identity = *identity;
    proof->blocks = blocks;
    proof->tags = calloc((size_t)blocks + 1, TAG_BYTES);
    if (!proof->tags || !fill_random(proof->key, sizeof proof->key) ||
        !fill_random(&proof->serial, sizeof proof->serial)) {
        proof_free(proof);
        return NULL;
    }
    proof->serial |= 1;
    return proof;
}

bool proof_track_blocks(struct proof *proof, enum block_state state)
{
    proof->states = malloc((size_t)proof->blocks + 1);
    for (uint64_t i = 0; proof->states && i < proof->blocks; i++)
        atomic_init(&proof->states[i], (unsigned char)state);
    proof->tagged = state == BLOCK_TAGGED ? proof->blocks : 0;
    return proof->states != NULL;
}

struct proof *proof_hold(struct proof *proof)
{
    if (proof)
        proof->references++;
    return proof;
}

void proof_release(struct proof *proof)
{
    if (proof && --proof->references == 0)
        proof_free(proof);
}

static int compare_facts(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct fact));
}

void proof_sort_facts(struct proof *proof)
{
    VEC_SORT(&proof->facts, compare_facts);
}

bool proof_has_fact(const struct proof *proof, const struct fact *fact)
{
    return proof->facts.count > 0 &&
           bsearch(fact, proof->facts.items, proof->facts.count, sizeof *fact, compare_facts);
}

size_t proof_block_length(const struct proof *proof, uint64_t block)
{
    return (size_t)min_u64(BLOCK_BYTES, proof->identity.size - block * BLOCK_BYTES);
}

static bool load_key(struct tagger *tagger, const struct proof *proof)
{
    const EVP_CIPHER *cipher = tagger->serial ? NULL : EVP_aes_128_gcm();

    if (!tagger->context)
        tagger->context = EVP_CIPHER_CTX_new();
    tagger->serial = 0;
    if (!tagger->context ||
        EVP_EncryptInit_ex(tagger->context, cipher, NULL, proof->key, NULL) != 1)
        return false;
    tagger->serial = proof->serial;
    return true;
}

bool tag_bytes(struct tagger *tagger, const struct proof *proof, uint64_t number, const void *bytes,
               size_t length, uint8_t tag[TAG_BYTES])
{
    uint8_t nonce[12] = {0};
    int unused;

    if (tagger->serial != proof->serial && !load_key(tagger, proof))
        return false;
    memcpy(nonce, &number, sizeof number);
    return EVP_EncryptInit_ex(tagger->context, NULL, NULL, NULL, nonce) == 1 &&
           EVP_EncryptUpdate(tagger->context, NULL, &unused, bytes, (int)length) == 1 &&
           EVP_EncryptFinal_ex(tagger->context, nonce, &unused) == 1 &&
           EVP_CIPHER_CTX_ctrl(tagger->context, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag) == 1;
}

bool tag_block(struct tagger *tagger, const struct proof *proof, uint64_t block, const void *bytes,
               uint8_t tag[TAG_BYTES])
{
    return tag_bytes(tagger, proof, block, bytes, proof_block_length(proof, block), tag);
}

void tagger_free(struct tagger *tagger)
{
    EVP_CIPHER_CTX_free(tagger->context);
    *tagger = (struct tagger){0};
}

int proof_matches(const struct proof *proof, struct tagger *tagger, uint64_t block,
                  const void *bytes)
{
    uint8_t found[SHA256_BYTES];
    int state = proof->states ? proof->states[block] : BLOCK_TAGGED;

    if (state == BLOCK_DAMAGED)
        return 0;
    if (state == BLOCK_TAGGED) {
        if (!tag_block(tagger, proof, block, bytes, found))
            return -1;
        return CRYPTO_memcmp(found, proof->tags + block * TAG_BYTES, TAG_BYTES) == 0;
    }
    /* Under shards there is no table, and a block that no open has asked for is not served. */
    if (!proof->table || !sha256(bytes, proof_block_length(proof, block), found))
        return -1;
    return memcmp(found, proof->table + block * SHA256_BYTES, SHA256_BYTES) == 0;
}
