/* Checking everything, and readings beyond a verdict: where a failed file is damaged, and what a
 * seal is to record. */
#include <stdlib.h>
#include <string.h>

#include "source/ahead/ahead.h"
#include "util/checked.h"
#include "verify/file_state.h"

/* What the file should hold, block by block. */
static struct proof *reference(struct file_state *state)
{
    struct identity identity = {.size = state->size_claim ? state->size_claim->size
                                                          : state->identity.size};
    struct error error;
    struct fact fact;
    struct proof *proof = state->table.seal ? sealed_proof(state, &identity, &error) : NULL;

    if (!proof && state->digest_claim && fact_of_claim(state->digest_claim, &fact))
        proof = receipt_search(state->ledger->receipts, &fact);
    if (!proof && state->table.seal && fact_of_table(state->table.digest, &fact))
        proof = receipt_search(state->ledger->receipts, &fact);
    return proof;
}

static bool add_damage(range_list *damage, uint64_t start, uint64_t end)
{
    if (damage->count > 0 && damage->items[damage->count - 1].end == start) {
        damage->items[damage->count - 1].end = end;
        return true;
    }
    return VEC_PUSH(damage, (struct byte_range){start, end});
}

static bool compare_blocks(struct source *source, range_list *damage)
{
    struct file_state *state = source->state;
    struct proof *proof = reference(state);
    uint8_t *bytes = malloc(BLOCK_BYTES);
    struct tagger tagger = {0};
    struct outlook outlook = {.end = source->found.size, .checking = true};
    bool known = proof && bytes;

    for (uint64_t block = 0; known && block < proof->blocks; block++) {
        uint64_t start = block * BLOCK_BYTES;
        size_t length = proof_block_length(proof, block);
        struct error error;
        int same = start + length <= source->found.size &&
                           ahead_read(state->version, outlook, start, length, bytes, &error) == 0
                       ? proof_matches(proof, &tagger, block, bytes)
                       : 0;

        known = same > 0 || (same == 0 && add_damage(damage, start, start + length));
    }
    tagger_free(&tagger);
    free(bytes);
    proof_release(proof);
    return known;
}

static int compare_ranges(const void *a, const void *b)
{
    uint64_t x = ((const struct byte_range *)a)->start, y = ((const struct byte_range *)b)->start;

    return (x > y) - (x < y);
}

bool source_find_damage(struct source *source, range_list *damage)
{
    if (!source->present || !source_state(source) || !checksums_list_damage(source->state, damage))
        return false;
    VEC_SORT(damage, compare_ranges);
    return damage->count > 0 || compare_blocks(source, damage);
}

bool source_is_being_written(struct source *source)
{
    const struct file_state *state = source->present ? source_state(source) : NULL;

    return state && version_is_being_written(state->version);
}

/* Hands the store what the checks found wrong with a seal. */
static void take_problems(struct store *store, const need_list *needs)
{
    lock_acquire(&store->ledger->lock);
    for (size_t i = 0; i < needs->count; i++)
        problems_merge(&store->problems, &needs->items[i].source->state->problems);
    lock_release(&store->ledger->lock);
}

int store_check_all(struct store *store, struct error *error)
{
    state_list states = {0};
    need_list needs = {0};
    int result = 0;

    for (size_t i = 0; i < store->sources.count && result == 0; i++) {
        struct source *source = store->sources.items[i];
        struct source_status status;

        source_status(source, &status);
        if (!status.claimed && status.state != STATE_PENDING)
            continue;
        struct file_state *state = source_state(source);
        result = state && VEC_PUSH(&states, state)
                     ? need_add(&needs, source, NEED_FILE, 0, 0, error)
                     : fail_memory(error);
        if (result == 0 && state->hashed && !state->judged &&
            (LIST_FIRST(&state->inode->states) == state || state->by_blocks))
            store->ledger->bytes_due += source->found.size;
    }
    if (result == 0) {
        states_judge(&states, store->ledger->options.log, error);
        if (shards_check(&needs, store->ledger->options.log, error) < 0 && error->code == ENOMEM)
            result = -1;
        take_problems(store, &needs);
    }
    free(states.items);
    free(needs.items);
    return result;
}

void store_progress(const struct store *store, uint64_t *done, uint64_t *total)
{
    *done = store->ledger->bytes_done;
    *total = max_u64(store->ledger->bytes_due, *done);
}

struct measuring {
    struct measure *measures;
    struct measure **same_as; /* for each, an earlier name of the same file, or NULL */
    struct measure **next_name;
};

static int check_claims(const struct file_state *state, const struct proof *proof,
                        struct error *error)
{
    if (claims_fit_size(state, false, error) < 0 || claims_agree(state, error) < 0)
        return -1;
    return claims_hold(state, proof, error);
}

/* The names of one file are measured once, against the claims on them all. */
static int measure_file(const struct measuring *job, size_t index, struct error *error)
{
    struct measure *measure = &job->measures[index];
    struct file_state *state = measure->source->state;

    if (state->refusal || !state->version)
        return fail(error, "%s", state->refusal ? state->refusal : "is missing");
    int pointer = state_is_pointer(state, error);
    if (pointer > 0)
        return fail(error, "is a Git LFS pointer; run \"git lfs pull\", or exclude= it");
    struct proof *proof = pointer == 0 ? hash_pass(state, measure, error) : NULL;
    int result = proof ? 0 : -1;
    for (const struct measure *name = measure; name && result == 0;
         name = job->next_name[name - job->measures])
        result = check_claims(name->source->state, proof, error);
    proof_release(proof);
    version_rest(state->version);
    return result;
}

static int measure_one(void *context, size_t index, struct error *error)
{
    const struct measuring *job = context;

    if (job->same_as[index] || measure_file(job, index, error) == 0)
        return 0;
    return fail_within(error, "%s", job->measures[index].source->path);
}

static int find_twins(struct store *store, struct measuring *job, size_t count, struct error *error)
{
    struct map first = {0};
    int result = 0;

    for (size_t i = 0; i < count && result == 0; i++) {
        struct source *source = job->measures[i].source;
        const struct file_state *state = source_state(source);

        if (!state) {
            result = fail_memory(error);
            break;
        }
        /* Claims on ranges come last, and only a pass for their own name computes them. */
        if (source->present &&
            (state->claims.count == 0 || !state->claims.items[state->claims.count - 1].partial))
            job->same_as[i] = map_get(&first, &source->found, sizeof source->found);
        if (job->same_as[i]) {
            struct measure **next = &job->next_name[job->same_as[i] - job->measures];

            job->next_name[i] = *next;
            *next = &job->measures[i];
            continue;
        }
        store->ledger->bytes_due += source->found.size;
        if (!map_put(&first, &source->found, sizeof source->found, &job->measures[i]))
            result = fail_memory(error);
    }
    map_free(&first);
    return result;
}

static int copy_measure(struct measure *to, const struct measure *from, struct error *error)
{
    size_t size = (size_t)divide_up(from->size, BLOCK_BYTES) * SHA256_BYTES;

    to->size = from->size;
    memcpy(to->digests, from->digests, sizeof to->digests);
    to->table = malloc(size + 1);
    if (!to->table)
        return fail_memory(error);
    memcpy(to->table, from->table, size);
    return 0;
}

/* A file that was written to since it was found may have been hashed half old and half new. */
static int check_unchanged(const struct source *source, struct error *error)
{
    struct file_info now;

    if (path_unchanged(source->store->ledger->volume, source->path, &source->found, &now, error) ==
        0)
        return 0;
    return error->code == ESTALE
               ? fail(error,
                      "%s: changed while it was read; seal it once it is whole, or exclude= it",
                      source->path)
               : fail_within(error, "%s", source->path);
}

int store_measure(struct store *store, struct measure *measures, size_t count, struct error *error)
{
    struct measuring job = {.measures = measures,
                            .same_as = calloc(count + 1, sizeof(void *)),
                            .next_name = calloc(count + 1, sizeof(void *))};
    int result =
        job.same_as && job.next_name ? find_twins(store, &job, count, error) : fail_memory(error);

    if (result == 0)
        result = check_in_parallel(count, measure_one, &job, NULL, error);
    for (size_t i = 0; i < count && result == 0; i++) {
        result = check_unchanged(measures[i].source, error);
        if (result == 0 && job.same_as[i])
            result = copy_measure(&measures[i], job.same_as[i], error);
    }
    free(job.same_as);
    free(job.next_name);
    return result;
}
