/* The state of a source as users see it. */
#include <string.h>

#include "util/checked.h"
#include "verify/file_state.h"

const char *state_name(enum source_state state)
{
    static const char *const names[] = {"pending", "verified", "failed",
                                        "missing", "streamed", "unhashed"};

    return names[state];
}

static const char *unhashed_reason(const struct file_state *state)
{
    const struct store_options *options = state->ledger->options.store;

    if (options->verify == VERIFY_OFF)
        return state->claims.count ? "not checked, since verify=off" : "";
    if (state->exempt)
        return "the signature leaves it out";
    if (options->trusted_only)
        return "the trusted manifest has no SHA-256 or stronger digest for it";
    return options->verify == VERIFY_REQUIRE ? "has no digest, and verify=require" : "";
}

static uint64_t served_size(const struct file_state *state)
{
    return state->size_claim ? state->size_claim->size : state->identity.size;
}

static void describe(const struct file_state *state, struct source_status *status)
{
    const struct proof *proof = state->proof;
    const char *reason = state->state == STATE_UNHASHED ? unhashed_reason(state) : "";

    *status = (struct source_status){
        .state = state->gone                                            ? STATE_MISSING
                 : state->header_changed || state->checksums.failed > 0 ? STATE_FAILED
                                                                        : state->state,
        .checksums_held = state->checksums.held,
        .checksums_failed = state->checksums.failed,
        .checking = state->checking,
        .size = served_size(state),
        .passes = state->passes,
        .claimed = state->claims.count > 0,
        .hashed = state->digest_claim != NULL,
        .exempt = state->exempt,
        .origin = state->digest_claim ? state->digest_claim->origin : NULL,
        .method = state->digest_claim ? state->method : NULL,
    };
    if (state->checking)
        status->checked_bytes = state->progress;
    else if (proof && proof->states)
        status->checked_bytes = min_u64(proof->tagged * BLOCK_BYTES, status->size);
    else if (status->state == STATE_VERIFIED)
        status->checked_bytes = status->size;
    reason = state->gone ? "is missing" : state->reason ? state->reason : reason;
    memcpy(status->reason, reason, strnlen(reason, sizeof status->reason - 1));
}

void source_status(struct source *source, struct source_status *status)
{
    struct ledger *ledger = source->store->ledger;
    struct file_state *state = source_state_hold(source);

    if (!state) {
        *status = (struct source_status){.state = STATE_PENDING, .reason = "out of memory"};
        return;
    }
    state_judge_if_plainly_bad(state);
    lock_acquire(&ledger->lock);
    /* The origin is in the state. One with no claim is not worth keeping for a million files. */
    bool kept = !source->state && state->claims.count > 0;
    if (kept)
        source->state = state;
    describe(state, status);
    status->header_unchecked =
        source->notes && source->notes->compared < source->notes->headers.count;
    lock_release(&ledger->lock);
    state_release(kept ? NULL : state);
}

void source_give_problems(struct source *source, struct problems *into)
{
    lock_acquire(&source->store->ledger->lock);
    if (source->state)
        problems_merge(into, &source->state->problems);
    lock_release(&source->store->ledger->lock);
}

bool source_vouched_for(struct source *source)
{
    struct file_state *state = source_state_hold(source);
    bool vouched = state && state->digest_claim;

    state_release(state);
    return vouched;
}

bool source_is_exempt(struct source *source)
{
    const struct ledger_options *options = &source->store->ledger->options;

    return !source_vouched_for(source) && options->exempt(options->context, source->path, false);
}

bool source_stamp_equal(const struct source_stamp *a, const struct source_stamp *b)
{
    return identity_equal(&a->identity, &b->identity) && a->claims == b->claims;
}

int source_facts(struct source *source, struct source_facts *facts, struct error *error)
{
    struct file_state *state = source_state_hold(source);

    if (!state)
        return fail_memory(error);
    *facts = (struct source_facts){{state->identity, state->stamp},
                                   served_size(state),
                                   !state->version || served_size(state) != state->identity.size,
                                   state->digest_claim != NULL};
    state_release(state);
    return 0;
}

bool source_is_whole(struct source *source)
{
    struct ledger *ledger = source->store->ledger;
    struct file_state *state = source->present ? source_state_hold(source) : NULL;

    if (!state)
        return false;
    state_judge_if_plainly_bad(state);
    lock_acquire(&ledger->lock);
    bool whole = state->state != STATE_FAILED && state->checksums.failed == 0;
    lock_release(&ledger->lock);
    whole = whole && source_fits(source) && !version_is_being_written(state->version);
    state_release(state);
    return whole;
}

bool needs_have_failed(const need_list *needs)
{
    struct source_status status;

    for (size_t i = 0; i < needs->count; i++) {
        source_status(needs->items[i].source, &status);
        if (status.state == STATE_FAILED || status.state == STATE_MISSING ||
            (*status.reason &&
             needs->items[i].source->store->ledger->options.store->verify != VERIFY_OFF))
            return true;
    }
    return false;
}

bool source_path_readable_by(const struct source *source, const struct visitor *visitor)
{
    return path_readable_by(source->store->ledger->volume, source->path, source->present, visitor);
}

bool source_readable_by(struct source *source, const struct visitor *visitor)
{
    const struct file_state *state = source->state;

    return state && state->version && version_readable_by(state->version, visitor);
}
