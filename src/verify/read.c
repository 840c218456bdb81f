/* Reads. For a file with a digest, each block is compared with its proof before it is returned. */
#include <stdlib.h>
#include <string.h>

#include "util/checked.h"
#include "verify/internal.h"

enum {
    RUN_BLOCKS = 4 /* read at once, so that they are still in the processor's cache when checked */
};

struct reading {
    struct source *source;
    struct store_io *io;
    struct proof *proof;
    struct descriptor *descriptor;
};

struct store_io *store_io_new(void)
{
    return calloc(1, sizeof(struct store_io));
}

void store_io_free(struct store_io *io)
{
    if (!io)
        return;
    tagger_free(&io->tagger);
    free(io->edge);
    free(io);
}

/* length is that of whole blocks from "first" on. */
static int read_blocks(const struct reading *r, uint64_t first, size_t length, uint8_t *out,
                       struct error *error)
{
    if (descriptor_read(r->source->store, r->descriptor, first * BLOCK_BYTES, length, out, error) <
        0) {
        if (error->code != EINVAL)
            return fail_within(error, "%s", r->source->path);
        source_report_bad_block(r->source, r->proof, first + (length - 1) / BLOCK_BYTES, error);
        return -1;
    }
    for (size_t at = 0; at < length; at += BLOCK_BYTES) {
        uint64_t block = first + at / BLOCK_BYTES;
        int same = proof_matches(r->proof, &r->io->tagger, block, out + at);

        if (same < 0)
            return fail_memory(error);
        if (same == 0) {
            source_report_bad_block(r->source, r->proof, block, error);
            return -1;
        }
    }
    return 0;
}

static int load_edge(const struct reading *r, uint64_t block, struct error *error)
{
    struct store_io *io = r->io;

    if (io->edge_serial == r->proof->serial && io->edge_block == block)
        return 0;
    if (!io->edge && !(io->edge = aligned_alloc(4096, BLOCK_BYTES)))
        return fail_memory(error);
    io->edge_serial = 0;
    if (read_blocks(r, block, proof_block_length(r->proof, block), io->edge, error) < 0)
        return -1;
    io->edge_serial = r->proof->serial;
    io->edge_block = block;
    return 0;
}

static int read_checked(const struct reading *r, uint64_t offset, size_t length, uint8_t *out,
                        struct error *error)
{
    if (!range_fits(offset, length, r->proof->identity.size))
        return fail(error, "%s: a read goes past its end", r->source->path);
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
            memcpy(out, r->io->edge + skip, step);
        }
        offset += step;
        out += step;
        length -= step;
    }
    return 0;
}

int source_read(struct source *source, struct store_io *io, uint64_t offset, size_t length,
                void *out, struct error *error)
{
    struct store *store = source->store;
    const struct file_state *record = source->record;
    struct reading r = {.source = source, .io = io};
    struct identity judged = {0};

    if (store->cancelled)
        return fail_code(error, ECANCELED, "the read was cancelled");
    pthread_mutex_lock(&store->lock);
    int result = source_usable(source, error);
    if (result == 0) {
        r.proof = proof_hold(record->proof);
        judged = record->identity;
    }
    pthread_mutex_unlock(&store->lock);
    if (result < 0)
        return -1;

    r.descriptor = descriptor_get(source, error);
    if (r.descriptor && r.proof)
        result = read_checked(&r, offset, length, out, error);
    else if (r.descriptor && !identity_same_content(&r.descriptor->identity, &judged))
        result = fail(error, "%s: has changed since it was opened; open it again", source->path);
    else if (!r.descriptor || descriptor_read(store, r.descriptor, offset, length, out, error) < 0)
        result = fail_within(error, "%s", source->path);
    if (r.descriptor)
        descriptor_put(store, r.descriptor);
    proof_release(r.proof);
    return result;
}
