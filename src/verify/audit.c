/* Readings beyond a verdict: where a failed file is damaged, and what a seal is to record. */
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "util/parallel.h"
#include "verify/internal.h"

static bool vouches_for(const struct proof *proof, void *context)
{
    const struct file_state *record = context;
    struct fact fact;

    if (record->digest_claim && fact_of_claim(record->digest_claim, &fact) &&
        proof_has_fact(proof, &fact))
        return true;
    return record->seal && fact_of_table(record->table_digest, &fact) &&
           proof_has_fact(proof, &fact);
}

/* What the file should hold, block by block. */
static struct proof *reference(struct source *source)
{
    struct file_state *record = source->record;
    struct identity identity = {.size = record->size_claim ? record->size_claim->size
                                                           : source->found.size};
    struct error error;
    struct proof *proof = record->seal ? sealed_proof(source, &identity, &error) : NULL;

    return proof ? proof : receipt_search(source->store->receipts, vouches_for, record);
}

static bool add_damage(range_list *damage, uint64_t start, uint64_t end)
{
    if (damage->count > 0 && damage->items[damage->count - 1].end == start) {
        damage->items[damage->count - 1].end = end;
        return true;
    }
    return VEC_PUSH(damage, (struct byte_range){start, end});
}

bool source_find_damage(struct source *source, range_list *damage)
{
    struct proof *proof = source->record && source->present ? reference(source) : NULL;
    uint8_t *bytes = malloc(BLOCK_BYTES);
    struct tagger tagger = {0};
    bool known = proof && bytes;

    for (uint64_t block = 0; known && block < proof->blocks; block++) {
        uint64_t start = block * BLOCK_BYTES;
        size_t length = proof_block_length(proof, block);
        struct error error;
        int same = start + length <= source->found.size &&
                           source_read_unverified(source, start, length, bytes, &error) == 0
                       ? proof_matches(proof, &tagger, block, bytes)
                       : 0;

        known = same > 0 || (same == 0 && add_damage(damage, start, start + length));
    }
    tagger_free(&tagger);
    free(bytes);
    proof_release(proof);
    return known;
}

struct measuring {
    struct measure *measures;
    struct measure **same_as; /* for each, an earlier name of the same file, or NULL */
    atomic_bool failed;
    struct error error; /* the first */
};

/* The names of one file are measured once, against the claims on them all. */
static int measure_file(struct measure *measure, struct error *error)
{
    struct source *source = measure->source;
    struct store *store = source->store;
    struct descriptor *descriptor = descriptor_renew(source, error);

    if (!descriptor)
        return -1;
    const struct file_state *record = source->record;
    int pointer = descriptor_is_pointer(store, descriptor, error);
    struct proof *proof = pointer == 0 ? hash_pass(source, descriptor, measure, error) : NULL;
    int result = proof ? 0 : -1;

    descriptor_put(store, descriptor);
    if (pointer > 0)
        return fail(error, "is a Git LFS pointer; run \"git lfs pull\", or exclude= it");
    for (const struct file_state *name = record->leader; name && result == 0;
         name = name->next_name) {
        if (claims_fit_size(name, measure->size, false, error) < 0 ||
            claims_agree(name, error) < 0 || claims_hold(name, proof, error) < 0)
            result = -1;
    }
    proof_release(proof);
    return result;
}

static void measure_one(void *context, size_t index, size_t worker)
{
    struct measuring *job = context;
    struct measure *measure = &job->measures[index];
    struct error error;

    (void)worker;
    if (job->failed || job->same_as[index] || measure_file(measure, &error) == 0)
        return;
    error_prefix(&error, "%s", measure->source->path);
    if (!atomic_exchange(&job->failed, true))
        job->error = error;
}

static int find_twins(struct store *store, struct measuring *job, size_t count, struct error *error)
{
    struct map first = {0};
    int result = 0;

    for (size_t i = 0; i < count && result == 0; i++) {
        struct source *source = job->measures[i].source;

        if (source->present)
            job->same_as[i] = map_get(&first, &source->found, sizeof source->found);
        if (job->same_as[i])
            continue;
        store->bytes_due += source->found.size;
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

int store_measure(struct store *store, struct measure *measures, size_t count, struct error *error)
{
    struct measuring job = {.measures = measures, .same_as = calloc(count + 1, sizeof(void *))};
    int result = job.same_as ? find_twins(store, &job, count, error) : fail_memory(error);

    if (result == 0)
        parallel_for(count, processor_count(), measure_one, &job);
    if (job.failed) {
        *error = job.error;
        result = -1;
    }
    for (size_t i = 0; i < count && result == 0; i++) {
        if (job.same_as[i])
            result = copy_measure(&measures[i], job.same_as[i], error);
    }
    free(job.same_as);
    return result;
}
