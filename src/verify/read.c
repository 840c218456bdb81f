/* Reads. For a file with a digest, each block is compared with its proof before it is returned. */
#include "verify/read.h"

#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "verify/check.h"
#include "verify/expect.h"
#include "verify/file_state.h"

enum {
    RUN_BLOCKS = 4 /* read at once, so that they are still in the processor's cache when checked */
};

struct store_io {
    struct tagger tagger;
    bool allow_unchecked;
    const need_list *expected;
    struct edge *edge; /* the last that it read */
    unsigned stalls;
};

/* A block that has passed its check, and was read for a part of it. */
struct edge {
    _Alignas(64) uint8_t bytes[BLOCK_BYTES];
    uint64_t serial; /* of its proof; 0 if it holds nothing */
    uint64_t block;
};

struct checked_read {
    struct file_state *state;
    struct store_io *io;
    struct proof *proof;
    struct outlook outlook;
};

struct store_io *store_io_new(void)
{
    return calloc(1, sizeof(struct store_io));
}

void store_io_allow_unchecked(struct store_io *io, bool allow)
{
    io->allow_unchecked = allow;
}

void store_io_expect(struct store_io *io, const need_list *needs)
{
    io->expected = needs;
}

void store_io_imitate(struct store_io *io, const struct store_io *model)
{
    io->allow_unchecked = model->allow_unchecked;
    io->expected = model->expected;
}

bool source_reads_dearly(const struct source *source)
{
    const struct file_state *state = source->state;

    return source_reads_blocks(source) ||
           (state && state->version && ahead_is_slow(state->version));
}

unsigned store_io_take_stalls(struct store_io *io)
{
    unsigned stalls = io->stalls;

    io->stalls = 0;
    return stalls;
}

int need_prefetch(const struct need *need)
{
    const struct file_state *state = need->source->state;

    return state && state->version ? ahead_prefetch(state->version, need->offset, need->length) : 0;
}

void store_io_free(struct store_io *io)
{
    if (!io)
        return;
    tagger_free(&io->tagger);
    free(io->edge);
    free(io);
}

static bool lies_before(const struct need *need, const struct source *source, enum need_kind kind,
                        uint64_t offset)
{
    if (need->source != source)
        return strcmp(need->source->path, source->path) < 0;
    return need->kind != kind ? need->kind < kind : need->offset + need->length <= offset;
}

/* The tensor that a read is part of; the file, if that cannot be told. */
static struct outlook expected_range(const need_list *needs, const struct source *source,
                                     uint64_t offset)
{
    for (enum need_kind kind = NEED_DATA; kind <= NEED_PIECE; kind++) {
        const struct need *low = needs->items, *end = low + needs->count;

        for (const struct need *high = end; low < high;) {
            const struct need *middle = low + (high - low) / 2;

            if (lies_before(middle, source, kind, offset))
                low = middle + 1;
            else
                high = middle;
        }
        if (low < end && low->source == source && low->kind == kind)
            return (struct outlook){.start = low->offset, .end = low->offset + low->length};
    }
    return (struct outlook){.end = source->found.size};
}

/* length is that of whole blocks from "first" on. */
static int read_blocks(const struct checked_read *r, uint64_t first, size_t length, uint8_t *out,
                       struct error *error)
{
    if (ahead_read(r->state->version, r->outlook, first * BLOCK_BYTES, length, out, error) < 0) {
        if (error->code != EINVAL)
            return fail_within(error, "%s", r->state->path);
        state_report_bad_block(r->state, r->proof, first + (length - 1) / BLOCK_BYTES, error);
        return -1;
    }
    for (size_t at = 0; at < length; at += BLOCK_BYTES) {
        uint64_t block = first + at / BLOCK_BYTES;
        int same = proof_matches(r->proof, &r->io->tagger, block, out + at);

        if (same == 0 && state_refetch(r->state, block * BLOCK_BYTES, BLOCK_BYTES)) {
            ahead_forget(r->state->version);
            if (version_read(r->state->version, block * BLOCK_BYTES,
                             proof_block_length(r->proof, block), out + at, error) < 0)
                return fail_within(error, "%s", r->state->path);
            same = proof_matches(r->proof, &r->io->tagger, block, out + at);
        }
        if (same < 0)
            return fail_memory(error);
        if (same == 0) {
            state_report_bad_block(r->state, r->proof, block, error);
            return -1;
        }
    }
    return 0;
}

static bool edge_holds(const struct edge *edge, const struct proof *proof, uint64_t block)
{
    return edge && edge->serial == proof->serial && edge->block == block;
}

/* Where a block waits for the read that wants the rest of it, which any thread may serve. */
static struct edge *_Atomic *edge_place(const struct checked_read *r, uint64_t block)
{
    return &r->state->ledger->edges[(r->proof->serial / 2 + block) % EDGES_MAX];
}

static int load_edge(const struct checked_read *r, uint64_t block, struct error *error)
{
    struct store_io *io = r->io;

    if (edge_holds(io->edge, r->proof, block))
        return 0;
    struct edge *waiting = atomic_exchange(edge_place(r, block), NULL);
    if (edge_holds(waiting, r->proof, block)) {
        free(io->edge);
        io->edge = waiting;
        return 0;
    }
    if (waiting)
        free(atomic_exchange(edge_place(r, block), waiting));
    if (!io->edge && !(io->edge = aligned_alloc(_Alignof(struct edge), sizeof(struct edge))))
        return fail_memory(error);
    io->edge->serial = 0;
    if (read_blocks(r, block, proof_block_length(r->proof, block), io->edge->bytes, error) < 0)
        return -1;
    io->edge->serial = r->proof->serial;
    io->edge->block = block;
    return 0;
}

static int read_checked(const struct checked_read *r, uint64_t offset, size_t length, uint8_t *out,
                        struct error *error)
{
    bool long_read = length >= BLOCK_BYTES;

    if (!range_fits(offset, length, r->proof->identity.size))
        return fail(error, "%s: a read goes past its end", r->state->path);
    while (length > 0) {
        uint64_t block = offset / BLOCK_BYTES;
        size_t skip = (size_t)(offset % BLOCK_BYTES), step;

        if (skip == 0 && length >= BLOCK_BYTES) {
            step = (size_t)min_u64(length / BLOCK_BYTES, RUN_BLOCKS) * BLOCK_BYTES;
            if (read_blocks(r, block, step, out, error) < 0)
                return -1;
        } else {
            step = (size_t)min_u64(length, BLOCK_BYTES - skip);
            if (load_edge(r, block, error) < 0)
                return -1;
            memcpy(out, r->io->edge->bytes + skip, step);
            if (skip == 0 && long_read) {
                free(atomic_exchange(edge_place(r, block), r->io->edge));
                r->io->edge = NULL;
            }
        }
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
}

static int check_deferred(struct source *source, struct error *error)
{
    struct need need = {source, NEED_PIECE, 0, 0};

    if (needs_check(&(need_list){&need, 1, 1}, error) < 0)
        return -1;
    source->deferred = false;
    return 0;
}

int source_read(struct source *source, struct store_io *io, uint64_t offset, size_t length,
                void *out, struct error *error)
{
    struct ledger *ledger = source->store->ledger;
    struct checked_read r = {.state = source->state, .io = io};

    if (ledger->cancelled)
        return fail_code(error, ECANCELED, "the read was cancelled");
    if (!r.state && io->allow_unchecked)
        return source_read_header(source, offset, length, out, error) < 0
                   ? fail_within(error, "%s", source->path)
                   : 0;
    if (!r.state)
        return fail(error, "%s: has not been checked", source->path);
    if (source->deferred && !io->allow_unchecked && check_deferred(source, error) < 0)
        return -1;
    lock_acquire(&ledger->lock);
    int result = state_usable(r.state, error);
    bool unchecked = io->allow_unchecked && !r.state->judged;
    bool streamed = r.state->state == STATE_STREAMED;
    r.proof = proof_hold(r.state->proof);
    lock_release(&ledger->lock);
    if (io->expected && io->expected->count > 0) {
        r.outlook = expected_range(io->expected, source, offset);
        r.outlook.stalls = &io->stalls;
    }
    r.outlook.unguarded = !r.proof;
    if (unchecked)
        result = source_read_header(source, offset, length, out, error) < 0
                     ? fail_within(error, "%s", source->path)
                     : 0;
    else if (result == 0 && r.proof)
        result = read_checked(&r, offset, length, out, error);
    else if (result == 0 && ahead_read(r.state->version, r.outlook, offset, length, out, error) < 0)
        result = fail_within(error, "%s", source->path);
    else if (result == 0 && streamed)
        result = state_follow_stream(r.state, error);
    if (result == 0 && !unchecked)
        ahead_served(r.state->version, offset, length);
    proof_release(r.proof);
    return result;
}

void sources_fetch_headers(const source_list *sources, header_measure measure)
{
    VEC(struct version *) versions = {0};

    for (size_t i = 0; i < sources->count; i++) {
        struct source *source = sources->items[i];
        struct ledger *ledger = source->store->ledger;

        lock_acquire(&ledger->lock);
        struct version *version =
            source->present && !source->refusal ? source_version(source) : NULL;
        lock_release(&ledger->lock);
        if (version && !VEC_PUSH(&versions, version))
            break;
    }
    ahead_fetch_headers(versions.items, versions.count, measure);
    free(versions.items);
}
