/* Claims: collecting them, and comparing them with each other and with a file. */
#include <string.h>

#include "util/text.h"
#include "verify/internal.h"

enum {
    WHOLE_CLAIMS_MAX = 64,
    CLAIMS_MAX = 65536
};

static bool same_statement(const struct claim *a, const struct claim *b)
{
    return a->has_size == b->has_size && a->size == b->size && a->trusted == b->trusted &&
           digest_equal(&a->digest, &b->digest);
}

/* Claims on the whole file come first, so that they can be compared in pairs. */
static size_t whole_claims(const struct file_state *record)
{
    size_t count = 0;

    while (count < record->claims.count && !record->claims.items[count].partial)
        count++;
    return count;
}

int source_claim(struct source *source, const struct claim *claim, struct error *error)
{
    struct file_state *record = source_state_of(source);

    if (!record)
        return fail_memory(error);
    size_t whole = whole_claims(record);
    for (size_t i = 0; i < whole && !claim->partial; i++) {
        if (record->claims.items[i].origin == claim->origin &&
            same_statement(&record->claims.items[i], claim))
            return 0;
    }
    if (record->claims.count == CLAIMS_MAX || (!claim->partial && whole == WHOLE_CLAIMS_MAX)) {
        source->refusal = "has more claims than the limit; list it fewer times";
        return 0;
    }
    if (!VEC_PUSH(&record->claims, *claim))
        return fail_memory(error);
    if (!claim->partial) {
        record->claims.items[record->claims.count - 1] = record->claims.items[whole];
        record->claims.items[whole] = *claim;
    }
    return 0;
}

int source_seal(struct source *source, struct source *seal, uint64_t offset,
                const uint8_t table[SHA256_BYTES], bool trusted, struct error *error)
{
    struct file_state *record = source_state_of(source);

    if (!record)
        return fail_memory(error);
    if (record->seal || (source->store->options.trusted_only && !trusted))
        return 0;
    record->seal = seal;
    record->table_offset = offset;
    memcpy(record->table_digest, table, SHA256_BYTES);
    return 0;
}

int claims_agree(const struct file_state *record, struct error *error)
{
    size_t whole = whole_claims(record);

    for (size_t i = 0; i < whole; i++) {
        for (size_t j = 0; j < i; j++) {
            const struct claim *a = &record->claims.items[j], *b = &record->claims.items[i];
            bool sizes = a->has_size && b->has_size && a->size != b->size;

            if (sizes ||
                (a->digest.kind == b->digest.kind && !digest_equal(&a->digest, &b->digest)))
                return fail(error,
                            "%s mismatch: %.200s and %.200s disagree on its %s; correct or remove "
                            "the stale one",
                            sizes ? "size" : "digest", a->origin, b->origin,
                            sizes ? "size" : digest_name(a->digest.kind));
        }
    }
    return 0;
}

int claims_fit_size(const struct file_state *record, uint64_t size, bool pointer,
                    struct error *error)
{
    const struct claim *claim = record->size_claim;

    if (!claim || claim->size == size)
        return 0;
    if (pointer)
        return fail(error,
                    "is a Git LFS pointer (%s bytes), not the %s-byte file that %.200s lists; run "
                    "\"git lfs pull\"",
                    grouped(size).text, grouped(claim->size).text, claim->origin);
    return fail(error, "is too %s: %s bytes, where %.200s lists %s; download it again",
                size < claim->size ? "short" : "long", grouped(size).text, claim->origin,
                grouped(claim->size).text);
}

static int mismatch(const struct claim *claim, const struct proof *proof, struct error *error)
{
    const struct digest *found = &proof->digests[claim->digest.kind];
    const char *name = digest_name(claim->digest.kind);

    if (claim->partial)
        return fail(error,
                    "digest mismatch: bytes %s to %s do not have the %s that %.200s lists; "
                    "download it again",
                    grouped(claim->start).text, grouped(claim->end).text, name, claim->origin);
    return fail(error, "digest mismatch: its %s is %s, but %.200s lists %s; download it again",
                name, digest_hex(found).text, claim->origin, digest_hex(&claim->digest).text);
}

int claims_hold(const struct file_state *record, const struct proof *proof, struct error *error)
{
    for (size_t i = 0; i < record->claims.count; i++) {
        const struct claim *claim = &record->claims.items[i];
        struct fact fact;

        if (claim->digest.kind == DIGEST_NONE)
            continue;
        if (!fact_of_claim(claim, &fact))
            return fail_memory(error);
        if (!proof_has_fact(proof, &fact))
            return mismatch(claim, proof, error);
    }
    return 0;
}
