#include "verify/checksum.h"

#include <stdlib.h>
#include <string.h>

#include "source/ahead/ahead.h"
#include "util/text.h"
#include "verify/file_state.h"

enum {
    STATUS_BYTES = 48 /* what the counts add to a row of status.json */
};

struct record {
    struct checksum sum;
    const void *owner; /* NULL unless it is being summed */
    bool in_receipt;
    bool held;
    bool failed;
    bool refetched;
};

bool source_is_remote(const struct source *source)
{
    return !volume_backend(source->store->ledger->volume)->local;
}

bool source_fits(const struct source *source)
{
    lock_acquire(&source->store->ledger->lock);
    bool fits = source->present && (!source->notes || source->notes->extent <= source->found.size);
    lock_release(&source->store->ledger->lock);
    return fits;
}

bool source_needs_checksums(struct source *source)
{
    enum verify_mode mode = source->store->ledger->options.store->verify;

    if (mode == VERIFY_OFF)
        return false;
    const struct file_state *state = source_state(source);
    /* A streamed file is served before its digest can be checked. */
    return !state || !state->covered || (mode == VERIFY_STREAM && source_is_remote(source));
}

/* NULL when memory runs out. */
static struct record *record_of(struct file_state *state, const struct checksum *sum)
{
    struct record *record = map_get(&state->checksums.records, sum, sizeof *sum);

    lock_assert_held(&state->ledger->lock);
    if (record)
        return record;
    state->ledger->text_bytes += state->checksums.records.count == 0 ? STATUS_BYTES : 0;
    record = arena_copy(&state->arena, &(struct record){.sum = *sum}, sizeof *record);
    return record && map_put(&state->checksums.records, &record->sum, sizeof *sum, record) ? record
                                                                                           : NULL;
}

void checksums_free(struct file_state *state)
{
    state->ledger->text_bytes -= state->checksums.records.count > 0 ? STATUS_BYTES : 0;
    map_free(&state->checksums.records);
}

static void load_receipt(struct file_state *state)
{
    struct ledger *ledger = state->ledger;
    checksum_list held = {0};

    if (state->checksums.loaded)
        return;
    receipt_load_checksums(ledger->receipts, &state->identity, &held);
    lock_acquire(&ledger->lock);
    for (size_t i = 0; i < held.count && !state->checksums.loaded; i++) {
        struct record *record = record_of(state, &held.items[i]);

        if (!record || record->in_receipt)
            continue;
        record->in_receipt = true;
        record->held = !ledger->options.store->recheck;
        state->checksums.held += record->held;
    }
    state->checksums.loaded = true;
    lock_release(&ledger->lock);
    free(held.items);
}

static void describe_mismatch(const struct file_state *state, const struct checksum *sum,
                              struct error *error)
{
    error_set(error, EINVAL,
              "%.300s: is damaged: bytes %s to %s differ from their %s; download or copy it again",
              state->path, grouped(sum->offset).text, grouped(sum->offset + sum->length).text,
              sum->kind == CHECKSUM_CRC32C ? "CRC-32C" : "CRC-32");
}

enum checksum_turn checksum_claim(struct source *source, const struct checksum *sum,
                                  const void *owner, bool wait, struct error *error)
{
    struct ledger *ledger = source->store->ledger;
    struct file_state *state = source_state(source);
    enum checksum_turn turn = CHECKSUM_ERROR;

    if (state)
        load_receipt(state);
    lock_acquire(&ledger->lock);
    struct record *record = state ? record_of(state, sum) : NULL;
    while (record && wait && record->owner && record->owner != owner)
        lock_wait(&ledger->lock, &ledger->changed);
    if (!record) {
        (void)fail_memory(error);
    } else if (record->failed) {
        describe_mismatch(state, sum, error);
    } else if (record->held) {
        turn = CHECKSUM_HELD;
    } else {
        record->owner = record->owner ? record->owner : owner;
        turn = record->owner == owner ? CHECKSUM_OURS : CHECKSUM_THEIRS;
    }
    lock_release(&ledger->lock);
    return turn;
}

int checksum_read(struct source *source, uint64_t offset, size_t length, uint64_t end, void *out,
                  struct error *error)
{
    const struct file_state *state = source->state;
    struct outlook outlook = {.end = end, .checking = true, .unguarded = true};

    if (state->ledger->cancelled)
        return fail_code(error, ECANCELED, "the check was cancelled");
    if (state->refusal || !state->version)
        return fail(error, "%s: %s", state->path, state->refusal ? state->refusal : "is missing");
    state->ledger->bytes_done += length;
    return ahead_read(state->version, outlook, offset, length, out, error) < 0
               ? fail_within(error, "%s", state->path)
               : 0;
}

/* The file's other tensors stay in use, so its own verdict is left alone. */
static void mark_failed(struct file_state *state, struct record *record, const struct error *cause)
{
    const char *rest =
        starts_with(cause->text, state->path) ? cause->text + strlen(state->path) : "";

    lock_assert_held(&state->ledger->lock);
    record->failed = true;
    if (state->checksums.failed++ > 0)
        return;
    state->ledger->failures++;
    state_mark_failed(state, state->state, starts_with(rest, ": ") ? rest + 2 : cause->text);
}

int checksum_settle(struct source *source, const struct checksum *sum, const void *owner,
                    const uint32_t *found, struct error *error)
{
    struct file_state *state = source->state;
    struct ledger *ledger = source->store->ledger;
    bool held = found && *found == sum->value, mismatch = found && !held;

    lock_acquire(&ledger->lock);
    struct record *record = state ? map_get(&state->checksums.records, sum, sizeof *sum) : NULL;
    bool ours = record && record->owner == owner;
    lock_release(&ledger->lock);
    if (!ours)
        return 0;
    bool again = mismatch && !record->refetched && state_refetch(state, sum->offset, sum->length);
    if (mismatch) {
        record->refetched = true;
        ahead_forget(state->version);
        describe_mismatch(state, sum, error);
        receipt_drop_checksums(ledger->receipts, &state->identity);
    } else if (held && !record->in_receipt && sum->length >= BLOCK_BYTES) {
        /* A shorter one is summed as fast as its receipt is written. */
        receipt_add_checksum(ledger->receipts, &state->identity, sum);
    }
    lock_acquire(&ledger->lock);
    record->owner = NULL;
    record->held = held;
    state->checksums.held += held;
    if (again)
        error->code = EAGAIN;
    else if (mismatch)
        mark_failed(state, record, error);
    pthread_cond_broadcast(&ledger->changed);
    lock_release(&ledger->lock);
    return mismatch ? -1 : 0;
}

void checksum_note_damage(struct source *source, uint64_t offset, uint64_t length,
                          const struct error *cause)
{
    struct ledger *ledger = source->store->ledger;
    struct file_state *state = source_state(source);

    lock_acquire(&ledger->lock);
    struct record *record =
        state ? record_of(state, &(struct checksum){.offset = offset, .length = length}) : NULL;
    if (record && !record->failed)
        mark_failed(state, record, cause);
    lock_release(&ledger->lock);
}

bool checksums_list_damage(struct file_state *state, range_list *damage)
{
    const struct record *record;
    bool stored = true;

    lock_acquire(&state->ledger->lock);
    for (size_t at = 0; stored && (record = map_next(&state->checksums.records, &at));) {
        struct byte_range range = {record->sum.offset, record->sum.offset + record->sum.length};

        stored = !record->failed || VEC_PUSH(damage, range);
    }
    lock_release(&state->ledger->lock);
    return stored;
}
