/* One reading of a whole file, which yields its digests and its tags from the same bytes. */
#include <stdlib.h>
#include <string.h>

#include "source/ahead/ahead.h"
#include "util/checked.h"
#include "verify/file_state.h"

enum {
    LOOK_BYTES = 8 << 20,        /* between looks at whether the file is growing */
    PASS_BYTES = 4 * BLOCK_BYTES /* stays in the processor's cache between the digests */
};

/* A digest that is being computed, of the whole file or of a range. */
struct sum {
    struct claim claim;
    struct hasher *hasher;
    bool finished;
};

struct pass {
    struct proof *proof;
    VEC(struct sum) sums; /* in order of start */
    size_t first_open;
    enum digest_kind refused; /* by OpenSSL */
    struct tagger tagger;
    uint8_t *table;
};

static int compare_sums(const void *a, const void *b)
{
    uint64_t x = ((const struct sum *)a)->claim.start, y = ((const struct sum *)b)->claim.start;

    return (x > y) - (x < y);
}

static bool plan_sums(struct pass *pass, const struct file_state *state, bool want_sha256)
{
    uint64_t size = pass->proof->identity.size;
    bool wanted[DIGEST_KINDS] = {[DIGEST_SHA256] = want_sha256};

    claims_want_kinds(state, wanted);
    for (size_t i = 0; i < state->claims.count; i++) {
        const struct claim *claim = &state->claims.items[i];

        if (claim->partial && claim->end <= size &&
            !VEC_PUSH(&pass->sums, (struct sum){.claim = *claim}))
            return false;
    }
    for (int kind = DIGEST_NONE + 1; kind < DIGEST_KINDS; kind++) {
        struct sum whole = {.claim = {.digest.kind = (enum digest_kind)kind, .end = size}};

        if (wanted[kind] && !VEC_PUSH(&pass->sums, whole))
            return false;
    }
    VEC_SORT(&pass->sums, compare_sums);
    return true;
}

static bool finish_sum(struct pass *pass, struct sum *sum)
{
    struct fact fact;
    bool done = hasher_finish(sum->hasher, &sum->claim.digest);

    sum->hasher = NULL;
    sum->finished = true;
    if (done && !sum->claim.partial)
        pass->proof->digests[sum->claim.digest.kind] = sum->claim.digest;
    return done && fact_of_claim(&sum->claim, &fact) && VEC_PUSH(&pass->proof->facts, fact);
}

static bool feed_sums(struct pass *pass, const uint8_t *bytes, uint64_t offset, size_t length)
{
    uint64_t end = offset + length;

    while (pass->first_open < pass->sums.count && pass->sums.items[pass->first_open].finished)
        pass->first_open++;
    for (size_t i = pass->first_open; i < pass->sums.count; i++) {
        struct sum *sum = &pass->sums.items[i];
        const struct claim *claim = &sum->claim;

        if (claim->start > end)
            break;
        if (sum->finished)
            continue;
        if (!sum->hasher)
            sum->hasher = hasher_new(claim->digest.kind, claim->end - claim->start);
        if (!sum->hasher) {
            pass->refused = claim->digest.kind;
            return false;
        }
        uint64_t from = max_u64(claim->start, offset), to = min_u64(claim->end, end);
        hasher_add(sum->hasher, bytes + (from - offset), (size_t)(to - from));
        if (claim->end <= end && !finish_sum(pass, sum))
            return false;
    }
    return true;
}

static bool feed_blocks(struct pass *pass, const uint8_t *bytes, uint64_t offset, size_t length)
{
    struct proof *proof = pass->proof;

    for (size_t at = 0; at < length; at += BLOCK_BYTES) {
        uint64_t block = (offset + at) / BLOCK_BYTES;

        if (!tag_block(&pass->tagger, proof, block, bytes + at, proof->tags + block * TAG_BYTES))
            return false;
        if (pass->table && !sha256(bytes + at, proof_block_length(proof, block),
                                   pass->table + block * SHA256_BYTES))
            return false;
    }
    return true;
}

static int read_all(struct pass *pass, struct file_state *state, uint8_t *bytes,
                    struct error *error)
{
    struct ledger *ledger = state->ledger;
    uint64_t size = state->identity.size, offset = 0;
    struct outlook outlook = {.end = size, .checking = true};

    ahead_forget(state->version);
    do {
        size_t length = (size_t)min_u64(PASS_BYTES, size - offset);

        if (ledger->cancelled)
            return fail_code(error, ECANCELED, "its check was cancelled");
        if (offset % LOOK_BYTES == 0 && version_resized(state->version))
            return fail_code(error, EBUSY, "is still being written; try again once it is whole");
        if (ahead_read(state->version, outlook, offset, length, bytes, error) < 0)
            return -1;
        if (!feed_sums(pass, bytes, offset, length) || !feed_blocks(pass, bytes, offset, length))
            return pass->refused ? hasher_failure(pass->refused, error)
                                 : fail_code(error, ENOMEM,
                                             "cannot be hashed: OpenSSL failed, or memory ran out");
        offset += length;
        state->progress = offset;
        ledger->bytes_done += length;
    } while (offset < size);
    return 0;
}

struct proof *hash_pass(struct file_state *state, struct measure *measure, struct error *error)
{
    struct pass pass = {.proof = proof_new(&state->identity)};
    uint8_t *bytes = aligned_alloc(4096, PASS_BYTES);
    struct digest unused;
    int result;

    if (pass.proof && measure)
        pass.table = malloc((size_t)pass.proof->blocks * SHA256_BYTES + 1);
    if (!pass.proof || !bytes || (measure && !pass.table) ||
        !plan_sums(&pass, state, measure != NULL))
        result = fail_memory(error);
    else
        result = read_all(&pass, state, bytes, error);
    /* A pass that follows must not be given the same bytes again. */
    ahead_forget(state->version);
    for (size_t i = 0; i < pass.sums.count; i++)
        hasher_finish(pass.sums.items[i].hasher, &unused);
    free(pass.sums.items);
    tagger_free(&pass.tagger);
    free(bytes);
    if (result < 0) {
        free(pass.table);
        proof_release(pass.proof);
        return NULL;
    }
    proof_sort_facts(pass.proof);
    if (measure) {
        measure->size = pass.proof->identity.size;
        measure->table = pass.table;
        memcpy(measure->digests, pass.proof->digests, sizeof measure->digests);
    }
    return pass.proof;
}
