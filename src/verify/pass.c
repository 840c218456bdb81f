/* One reading of a whole file, which yields its digests and its tags from the same bytes. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "verify/internal.h"

enum {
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
    struct tagger tagger;
    uint8_t *table;
};

static int compare_sums(const void *a, const void *b)
{
    uint64_t x = ((const struct sum *)a)->claim.start, y = ((const struct sum *)b)->claim.start;

    return (x > y) - (x < y);
}

static bool plan_sums(struct pass *pass, const struct file_state *leader, bool want_sha256)
{
    uint64_t size = pass->proof->identity.size;
    bool wanted[DIGEST_KINDS] = {[DIGEST_SHA256] = want_sha256};

    for (const struct file_state *name = leader; name; name = name->next_name) {
        for (size_t i = 0; i < name->claims.count; i++) {
            const struct claim *claim = &name->claims.items[i];

            if (!claim->partial)
                wanted[claim->digest.kind] = true;
            else if (claim->end <= size && !VEC_PUSH(&pass->sums, (struct sum){.claim = *claim}))
                return false;
        }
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
        if (!sum->hasher)
            return false;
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

static int read_all(struct pass *pass, struct source *source, struct descriptor *descriptor,
                    uint8_t *bytes, struct error *error)
{
    struct store *store = source->store;
    struct file_state *record = source->record;
    uint64_t size = pass->proof->identity.size, offset = 0;

    posix_fadvise(descriptor->fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    do {
        size_t length = (size_t)min_u64(PASS_BYTES, size - offset);

        if (store->cancelled)
            return fail_code(error, ECANCELED, "its check was cancelled");
        if (descriptor_read(store, descriptor, offset, length, bytes, error) < 0)
            return -1;
        if (!feed_sums(pass, bytes, offset, length) || !feed_blocks(pass, bytes, offset, length))
            return fail_code(error, ENOMEM, "cannot be hashed: OpenSSL failed, or memory ran out");
        offset += length;
        record->progress = offset;
        store->bytes_done += length;
    } while (offset < size);
    return 0;
}

struct proof *hash_pass(struct source *source, struct descriptor *descriptor,
                        struct measure *measure, struct error *error)
{
    const struct file_state *record = source->record;
    struct pass pass = {.proof = proof_new(&descriptor->identity)};
    uint8_t *bytes = aligned_alloc(4096, PASS_BYTES);
    struct digest unused;
    int result;

    if (pass.proof && measure)
        pass.table = malloc((size_t)pass.proof->blocks * SHA256_BYTES + 1);
    if (!pass.proof || !bytes || (measure && !pass.table) ||
        !plan_sums(&pass, record->leader, measure != NULL))
        result = fail_memory(error);
    else
        result = read_all(&pass, source, descriptor, bytes, error);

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
