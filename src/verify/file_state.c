/* The end of discovery: from the claims, how each source is to be checked. */
#include <stdlib.h>
#include <string.h>

#include "util/file.h"
#include "verify/internal.h"

static bool has_digest(const struct file_state *record)
{
    for (size_t i = 0; record && i < record->claims.count; i++) {
        if (record->claims.items[i].digest.kind != DIGEST_NONE)
            return true;
    }
    return false;
}

/* A name with no digest of its own takes its twin's claims, but not the trust in them. */
static int inherit(struct source *source, const struct file_state *twin, struct error *error)
{
    for (size_t i = 0; i < twin->claims.count; i++) {
        struct claim claim = twin->claims.items[i];

        claim.trusted = false;
        if (source_claim(source, &claim, error) < 0)
            return -1;
    }
    if (!twin->seal)
        return 0;
    return source_seal(source, twin->seal, twin->table_offset, twin->table_digest, false, error);
}

/* Chains the names of one file, so that one pass serves them all. */
static int group_names(struct store *store, struct error *error)
{
    struct map leaders = {0};
    int result = 0;

    for (size_t i = 0; i < store->all.count && result == 0; i++) {
        struct source *source = store->all.items[i];

        if (source->present && has_digest(source->record) &&
            !map_get(&leaders, &source->found, sizeof source->found) &&
            !map_put(&leaders, &source->found, sizeof source->found, source->record))
            result = fail_memory(error);
    }
    for (size_t i = 0; i < store->all.count && result == 0; i++) {
        struct source *source = store->all.items[i];
        struct file_state *leader = map_get(&leaders, &source->found, sizeof source->found);

        if (!leader || leader == source->record)
            continue;
        if (!has_digest(source->record))
            result = inherit(source, leader, error);
        struct file_state *record = source->record;
        if (result == 0 && record) {
            record->leader = leader;
            record->next_name = leader->next_name;
            leader->next_name = record;
        }
    }
    map_free(&leaders);
    return result;
}

/* Whether the seal answers for a claim: it records that kind of digest, and claims must agree. */
static bool seal_covers(const struct file_state *record, const struct claim *claim, bool recheck)
{
    if (claim->digest.kind == DIGEST_NONE || claim->origin == record->seal->path)
        return true;
    for (size_t i = 0; i < record->claims.count && !claim->partial && !recheck; i++) {
        const struct claim *own = &record->claims.items[i];

        if (own->origin == record->seal->path && own->digest.kind == claim->digest.kind)
            return true;
    }
    return false;
}

static void plan_check(const struct store_options *options, struct file_state *record)
{
    if (options->verify == VERIFY_OFF)
        return;
    record->by_blocks = record->seal != NULL;
    for (size_t i = 0; i < record->claims.count; i++) {
        const struct claim *claim = &record->claims.items[i];
        bool strong = digest_is_strong(claim->digest.kind);

        if (claim->has_size && (!record->size_claim || claim->trusted))
            record->size_claim = claim;
        if (claim->digest.kind == DIGEST_NONE)
            continue;
        record->hashed = true;
        if (options->trusted_only ? claim->trusted && strong : strong || !record->digest_claim)
            record->digest_claim = claim;
        if (record->by_blocks)
            record->by_blocks = seal_covers(record, claim, options->recheck);
    }
    if (record->digest_claim)
        record->state = STATE_PENDING;
}

/* Whether stat alone shows that a check would fail. */
static bool plainly_bad(const struct source *source)
{
    const struct file_state *record = source->record;
    struct error error;

    if (!source->present || source->refusal)
        return true;
    return record && source->store->options.verify != VERIFY_OFF &&
           (claims_agree(record, &error) < 0 ||
            claims_fit_size(record, source->found.size, false, &error) < 0);
}

/* Receipts are kept out of SOURCE, which is never written to. */
static void open_receipts(struct store *store)
{
    struct error error;

    if (lies_within(store->options.cache, store->root)) {
        store_log(store, "%s: lies in SOURCE, so no receipts are kept; give cache= another folder",
                  store->options.cache);
        return;
    }
    store->receipts = receipts_open(store->options.cache, &error);
    if (!store->receipts)
        store_log(store, "%s; no receipts are kept", error.text);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp((*(struct source *const *)a)->path, (*(struct source *const *)b)->path);
}

int store_settle(struct store *store, struct error *error)
{
    bool hashed = false;

    if (group_names(store, error) < 0)
        return -1;
    for (size_t i = 0; i < store->all.count; i++) {
        struct source *source = store->all.items[i];
        struct file_state *record = source->record;

        if (record)
            plan_check(&store->options, record);
        hashed |= record && record->hashed;
        if (source->shown && !VEC_PUSH(&store->shown, source))
            return fail_memory(error);
    }
    VEC_SORT(&store->shown, compare_paths);
    if (hashed && store->options.cache)
        open_receipts(store);
    for (size_t i = 0; i < store->shown.count; i++) {
        struct source *source = store->shown.items[i];

        if (plainly_bad(source) && source_judge(source, true, error) < 0 && error->code == ENOMEM)
            return -1;
    }
    return 0;
}
