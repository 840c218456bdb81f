/* Making a file's state: from the claims on it, how it is to be checked. */
#include "verify/file_state.h"

#include <stdlib.h>
#include <string.h>

/* Whether the seal answers for a claim: it records that kind of digest, and claims must agree. */
static bool seal_covers(const struct file_state *state, const struct claim *claim, bool recheck)
{
    if (strcmp(claim->origin, state->table.path) == 0)
        return true;
    for (size_t i = 0; i < state->claims.count && !claim->partial && !recheck; i++) {
        const struct claim *own = &state->claims.items[i];

        if (own->digest.kind == claim->digest.kind && strcmp(own->origin, state->table.path) == 0)
            return true;
    }
    return false;
}

static void plan_check(const struct store_options *options, struct file_state *state)
{
    uint64_t reach = 0; /* of the digests of ranges that follow each other */

    state->state = STATE_UNHASHED;
    if (options->verify == VERIFY_OFF)
        return;
    state->by_blocks = state->table.seal != NULL;
    for (size_t i = 0; i < state->claims.count; i++) {
        const struct claim *claim = &state->claims.items[i];
        bool strong = digest_is_strong(claim->digest.kind);

        if (claim->has_size && (!state->size_claim || claim->trusted))
            state->size_claim = claim;
        if (claim->digest.kind == DIGEST_NONE)
            continue;
        state->hashed = true;
        reach = claim->partial && claim->start == reach ? claim->end : reach;
        state->covered |= !claim->partial || reach == state->identity.size;
        if (options->trusted_only ? claim->trusted && strong : strong || !state->digest_claim)
            state->digest_claim = claim;
        if (state->by_blocks)
            state->by_blocks = seal_covers(state, claim, options->recheck);
    }
    if (state->digest_claim)
        state->state = STATE_PENDING;
}

/* The stores that made the claims may go before the state does. */
static bool keep_texts(struct file_state *state, const struct source *source)
{
    struct arena *arena = &state->arena;
    const char *original = NULL, *copy = NULL;

    for (size_t i = 0; i < state->claims.count; i++) {
        struct claim *claim = &state->claims.items[i];

        if (claim->origin != original && !(copy = arena_string(arena, original = claim->origin)))
            return false;
        claim->origin = copy;
    }
    return (state->path = arena_string(arena, source->path)) &&
           (!source->link || (state->link = arena_string(arena, source->link))) &&
           (!state->refusal || (state->refusal = arena_string(arena, state->refusal))) &&
           (!state->table.seal || (state->table.path = arena_string(arena, state->table.path)));
}

/* Under the ledger's lock. Takes over the claims. */
static struct file_state *state_new(const struct source *source, struct claim_set *set,
                                    struct dropped_states *dropped)
{
    struct ledger *ledger = source->store->ledger;
    struct file_state *state = malloc(sizeof *state);

    if (!state)
        return NULL;
    *state = (struct file_state){
        .ledger = ledger,
        .refusal = set->overclaimed ? "has more claims than the limit; list it fewer times"
                                    : source->refusal,
        .identity = source->found,
        .version =
            source->present ? version_new(ledger->volume, source->path, &source->found) : NULL,
        .claims = set->list,
        .stamp = set->stamp,
        .table = set->table,
        .references = 1,
    };
    set->list = (claim_list){0};
    version_hold(state->table.seal);
    bool made = keep_texts(state, source) && (state->version || !source->present);
    if (made)
        plan_check(ledger->options.store, state);
    made = made && shards_plan(state);
    state->exempt =
        !state->digest_claim && ledger->options.exempt(ledger->options.context, source->path,
                                                       source->present && source->found.size == 0);
    if (made && state->hashed && (made = (state->inode = inode_hold(ledger, &source->found)))) {
        LIST_INSERT_HEAD(&state->inode->states, state, in_list);
    }
    if (!made)
        state_drop(state, dropped);
    return made ? state : NULL;
}

static struct file_state *hold_locked(struct source *source, struct dropped_states *dropped)
{
    struct ledger *ledger = source->store->ledger;
    struct ledger_entry *entry =
        source->entry ? source->entry : map_find(&ledger->entries, source->path);
    struct file_state *state = source->state ? source->state : entry ? entry->state : NULL;
    struct claim_set set = {0};

    if (state && identity_equal(&state->identity, &source->found)) {
        state->references++;
    } else if ((state = claims_gather(source, &set) ? state_new(source, &set, dropped) : NULL)) {
        /* One that is kept costs memory until its file changes, so it must have something to say.
         */
        bool keep = !source->store->stale && (source->entry || state->stamp);

        if (keep && (entry = entry_get(ledger, source->path))) {
            state_drop(entry->state, dropped);
            entry->state = state;
            state->references++;
        }
    }
    if (state)
        state->shown |= source->shown || (entry && entry->shown);
    free(set.list.items);
    return state;
}

struct file_state *source_state_hold(struct source *source)
{
    struct dropped_states dropped = {0};

    lock_acquire(&source->store->ledger->lock);
    struct file_state *state = hold_locked(source, &dropped);
    lock_release(&source->store->ledger->lock);
    states_free(&dropped);
    return state;
}

struct file_state *source_state(struct source *source)
{
    struct dropped_states dropped = {0};

    if (source->state)
        return source->state;
    lock_acquire(&source->store->ledger->lock);
    if (!source->state)
        source->state = hold_locked(source, &dropped);
    lock_release(&source->store->ledger->lock);
    states_free(&dropped);
    return source->state;
}

void state_drop(struct file_state *state, struct dropped_states *dropped)
{
    if (!state)
        return;
    lock_assert_held(&state->ledger->lock);
    if (--state->references > 0)
        return;
    if (state->inode) {
        LIST_REMOVE(state, in_list);
        inode_release(state->ledger, state->inode);
    }
    LIST_INSERT_HEAD(dropped, state, in_list);
}

/* Closing a file can block, so this is done outside the lock. */
void states_free(struct dropped_states *dropped)
{
    for (struct file_state *state; (state = LIST_FIRST(dropped));) {
        LIST_REMOVE(state, in_list);
        version_release(state->version);
        version_release(state->table.seal);
        proof_release(state->proof);
        shards_release(state->shards);
        problems_free(&state->problems);
        checksums_free(state);
        free(state->claims.items);
        state->ledger->text_bytes -= state->reason ? strlen(state->reason) : 0;
        free(state->reason);
        arena_free(&state->arena);
        free(state);
    }
}

void state_release(struct file_state *state)
{
    struct dropped_states dropped = {0};

    if (!state)
        return;
    struct ledger *ledger = state->ledger;
    lock_acquire(&ledger->lock);
    state_drop(state, &dropped);
    lock_release(&ledger->lock);
    states_free(&dropped);
}
