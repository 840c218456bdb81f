/* Claims: collecting them, and comparing them with each other and with a file. */
#include <stdlib.h>
#include <string.h>

#include "util/text.h"
#include "verify/file_state.h"

enum {
    WHOLE_CLAIMS_MAX = 64,
    CLAIMS_MAX = 65536,
    GIT_FILE_BYTES_MAX = 16 << 20, /* the Hub keeps larger files out of git */
};

static bool same_claim(const struct claim *a, const struct claim *b)
{
    return a->has_size == b->has_size && a->size == b->size && a->trusted == b->trusted &&
           a->retracts == b->retracts && a->partial == b->partial && a->start == b->start &&
           a->end == b->end && digest_equal(&a->digest, &b->digest) &&
           strcmp(a->origin, b->origin) == 0;
}

static size_t whole_claims(const claim_list *claims)
{
    size_t count = 0;

    while (count < claims->count && !claims->items[count].partial)
        count++;
    return count;
}

/* Claims on the whole file come first, so that they can be compared in pairs. */
static bool add_claim(claim_list *claims, const struct claim *claim, bool *overclaimed)
{
    size_t whole = whole_claims(claims);

    for (size_t i = 0; i < whole && !claim->partial; i++) {
        if (same_claim(&claims->items[i], claim))
            return true;
    }
    if (claims->count == CLAIMS_MAX || (!claim->partial && whole == WHOLE_CLAIMS_MAX)) {
        *overclaimed = true;
        return true;
    }
    if (!VEC_PUSH(claims, *claim))
        return false;
    if (!claim->partial) {
        memmove(&claims->items[whole + 1], &claims->items[whole],
                (claims->count - 1 - whole) * sizeof *claim);
        claims->items[whole] = *claim;
    }
    return true;
}

/* A store that has been published is only ever parsed again, and then claims nothing new. */
int source_claim(struct source *source, const struct claim *claim, struct error *error)
{
    lock_acquire(&source->store->ledger->lock);
    struct notes *notes = source_notes(source);
    bool stored = notes && (source->store->published || source->store->withdrawn ||
                            add_claim(&notes->claims, claim, &notes->overclaimed));
    lock_release(&source->store->ledger->lock);
    return stored ? 0 : fail_memory(error);
}

int source_seal(struct source *source, struct source *seal, uint64_t offset,
                const uint8_t table[SHA256_BYTES], bool trusted, struct error *error)
{
    struct ledger *ledger = source->store->ledger;

    lock_acquire(&ledger->lock);
    struct version *version = source_version(seal);
    struct notes *notes = version ? source_notes(source) : NULL;
    if (notes && !notes->table.seal && (trusted || !ledger->options.store->trusted_only)) {
        notes->table =
            (struct seal_table){version_hold(version), seal->path, offset, .identity = seal->found};
        memcpy(notes->table.digest, table, SHA256_BYTES);
    }
    lock_release(&ledger->lock);
    return notes ? 0 : fail_memory(error);
}

bool claims_have_digest(const claim_list *claims)
{
    for (size_t i = 0; i < claims->count; i++) {
        if (claims->items[i].digest.kind != DIGEST_NONE)
            return true;
    }
    return false;
}

/* What is inherited from another name of the file comes without the trust in it. */
static bool gather_from(const struct source *from, bool inherited, struct claim_set *set)
{
    const struct notes *notes = from->notes;

    for (size_t i = 0; notes && i < notes->claims.count; i++) {
        struct claim claim = notes->claims.items[i];

        claim.trusted &= !inherited;
        if (!add_claim(&set->list, &claim, &set->overclaimed))
            return false;
    }
    if (notes && notes->table.seal && !set->table.seal &&
        !(inherited && from->store->ledger->options.store->trusted_only))
        set->table = notes->table;
    set->overclaimed |= notes && notes->overclaimed;
    return true;
}

static bool gather_implied(const struct source *source, struct claim_set *set)
{
    const struct ledger *ledger = source->store->ledger;
    const char *listed = source->listed_digest;
    struct claim claim = {0};

    if (ledger->options.claim_by_name(volume_root(ledger->volume), source->path, source->link,
                                      &claim) &&
        !add_claim(&set->list, &claim, &set->overclaimed))
        return false;
    claim = (struct claim){.origin = "the server's listing"};
    return !listed || !digest_parse(listed, strlen(listed), DIGEST_NONE, &claim.digest) ||
           add_claim(&set->list, &claim, &set->overclaimed);
}

static void drop_retracted(claim_list *claims)
{
    for (size_t i = 0; i < claims->count;) {
        struct claim retraction = claims->items[i++];
        size_t kept = 0;

        if (!retraction.retracts)
            continue;
        for (size_t j = 0; j < claims->count; j++) {
            const struct claim *claim = &claims->items[j];

            if (claim->trusted ||
                memcmp(claim->digest.bytes, retraction.digest.bytes, DIGEST_BYTES_MAX) != 0)
                claims->items[kept++] = *claim;
        }
        i = kept < claims->count ? 0 : i;
        claims->count = kept;
    }
}

/* It does not depend on the order of the claims. */
static uint64_t stamp_of(const struct claim_set *set)
{
    uint64_t stamp = set->overclaimed;

    for (size_t i = 0; i < set->list.count; i++) {
        const struct claim *claim = &set->list.items[i];
        uint64_t words[] = {claim->has_size,
                            claim->size,
                            claim->start,
                            claim->end,
                            claim->trusted,
                            claim->digest.kind,
                            hash_bytes(claim->digest.bytes, digest_size(claim->digest.kind)),
                            hash_bytes(claim->origin, strlen(claim->origin))};

        stamp += hash_bytes(words, sizeof words);
    }
    return stamp +
           (set->table.seal ? hash_bytes(&set->table.identity, sizeof set->table.identity) : 0);
}

bool claims_gather(const struct source *source, struct claim_set *set)
{
    const struct ledger *ledger = source->store->ledger;
    const struct ledger_entry *entry =
        source->entry ? source->entry : map_find(&ledger->entries, source->path);
    bool stored = true;

    lock_assert_held(&ledger->lock);
    for (const struct source *other = entry ? TAILQ_FIRST(&entry->sources) : NULL; other && stored;
         other = TAILQ_NEXT(other, in_entry))
        stored = !other->store->published || gather_from(other, false, set);
    stored = stored && gather_implied(source, set);
    const struct inode *inode = stored && source->present && !claims_have_digest(&set->list)
                                    ? map_get(&ledger->inodes, &source->found, sizeof source->found)
                                    : NULL;
    if (inode && !LIST_EMPTY(&inode->claimed))
        stored = gather_from(LIST_FIRST(&inode->claimed), true, set);
    drop_retracted(&set->list);
    for (size_t i = 0; i < set->list.count && source->found.size > GIT_FILE_BYTES_MAX; i++) {
        if (set->list.items[i].digest.kind == DIGEST_GIT_SHA256)
            set->list.items[i].digest.kind = DIGEST_SHA256;
    }
    set->stamp = stamp_of(set);
    return stored;
}

static void want_kinds(const claim_list *claims, bool wanted[DIGEST_KINDS])
{
    for (size_t i = 0; i < claims->count; i++)
        wanted[claims->items[i].digest.kind] |= !claims->items[i].partial;
}

void claims_want_kinds(const struct file_state *state, bool wanted[DIGEST_KINDS])
{
    struct ledger *ledger = state->ledger;

    lock_acquire(&ledger->lock);
    const struct inode *inode = map_get(&ledger->inodes, &state->identity, sizeof state->identity);
    const struct source *source;
    const struct file_state *name;
    if (inode) {
        LIST_FOREACH(source, &inode->claimed, notes->in_inode)
        want_kinds(&source->notes->claims, wanted);
        LIST_FOREACH(name, &inode->states, in_list)
        want_kinds(&name->claims, wanted);
    }
    lock_release(&ledger->lock);
    /* Either satisfies a claim of git's kind, and only small files have one. */
    wanted[DIGEST_GIT_SHA256] = false;
    want_kinds(&state->claims, wanted);
    wanted[DIGEST_SHA256] |= wanted[DIGEST_GIT_SHA256];
}

int claims_agree(const struct file_state *state, struct error *error)
{
    size_t whole = whole_claims(&state->claims);

    for (size_t i = 0; i < whole; i++) {
        for (size_t j = 0; j < i; j++) {
            const struct claim *a = &state->claims.items[j], *b = &state->claims.items[i];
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

int claims_fit_size(const struct file_state *state, bool pointer, struct error *error)
{
    const struct claim *claim = state->size_claim;
    uint64_t size = state->identity.size;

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

int claim_mismatch(const struct claim *claim, const struct proof *proof, struct error *error)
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

int claims_hold(const struct file_state *state, const struct proof *proof, struct error *error)
{
    for (size_t i = 0; i < state->claims.count; i++) {
        const struct claim *claim = &state->claims.items[i];
        struct claim plain = *claim;
        struct fact fact, plain_fact;

        if (claim->digest.kind == DIGEST_NONE)
            continue;
        if (plain.digest.kind == DIGEST_GIT_SHA256)
            plain.digest.kind = DIGEST_SHA256;
        if (!fact_of_claim(claim, &fact) || !fact_of_claim(&plain, &plain_fact))
            return fail_memory(error);
        if (!proof_has_fact(proof, &fact) && !proof_has_fact(proof, &plain_fact))
            return claim_mismatch(claim, proof, error);
    }
    return 0;
}
