#include "verify/spool.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "util/checked.h"
#include "util/file.h"
#include "util/lock.h"
#include "verify/proof.h"

struct spool {
    int fd;
    struct proof *secret; /* of no file: only its key is used */
    size_t slots;
    struct lock lock;
    size_t taken;
    uint8_t *in_use; /* for each slot */
};

struct spooled {
    struct spool *spool;
    size_t slot;
    size_t length;
    uint8_t tags[][TAG_BYTES];
};

/* Not by O_TMPFILE, which NFS and the overlays of containers lack. */
static int open_nameless(int folder, uint64_t serial)
{
    char name[48];

    snprintf(name, sizeof name, DRAFT_PREFIX "%016" PRIx64, serial);
    int fd = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        unlinkat(folder, name, 0);
    return fd;
}

struct spool *spool_new(int folder, uint64_t limit)
{
    struct statvfs disk;
    struct spool *spool = fstatvfs(folder, &disk) == 0 ? malloc(sizeof *spool) : NULL;

    if (!spool)
        return NULL;
    limit = min_u64(limit, (uint64_t)disk.f_bavail * disk.f_frsize / 2);
    *spool = (struct spool){.fd = -1,
                            .secret = proof_new(&(struct identity){0}),
                            .slots = (size_t)(limit / SPOOL_SLOT_BYTES),
                            .lock = LOCK_INIT(LOCK_LEAF)};
    if (spool->secret && spool->slots && (spool->in_use = calloc(spool->slots, 1)) &&
        (spool->fd = open_nameless(folder, spool->secret->serial)) >= 0)
        return spool;
    spool_free(spool);
    return NULL;
}

void spool_free(struct spool *spool)
{
    if (!spool)
        return;
    if (spool->fd >= 0)
        close(spool->fd);
    proof_release(spool->secret);
    free(spool->in_use);
    free(spool);
}

uint64_t spool_capacity(const struct spool *spool)
{
    return (uint64_t)spool->slots * SPOOL_SLOT_BYTES;
}

/* The first that is free, so that the file stays short. */
static bool take_slot(struct spool *spool, size_t *slot)
{
    lock_acquire(&spool->lock);
    uint8_t *vacant = memchr(spool->in_use, 0, spool->slots);
    if (vacant) {
        *vacant = 1;
        *slot = (size_t)(vacant - spool->in_use);
        spool->taken++;
    }
    lock_release(&spool->lock);
    return vacant;
}

void spool_drop(struct spooled *spooled)
{
    struct spool *spool = spooled->spool;

    lock_acquire(&spool->lock);
    spool->in_use[spooled->slot] = 0;
    if (--spool->taken == 0)
        (void)!ftruncate(spool->fd, 0); /* which only gives the space back */
    lock_release(&spool->lock);
    free(spooled);
}

static uint64_t place_of(const struct spooled *spooled, size_t offset)
{
    return (uint64_t)spooled->slot * SPOOL_SLOT_BYTES + offset;
}

static bool tag_at(const struct spooled *spooled, struct tagger *tagger, size_t offset,
                   const uint8_t *block, uint8_t tag[TAG_BYTES])
{
    return tag_bytes(tagger, spooled->spool->secret, place_of(spooled, offset), block,
                     (size_t)min_u64(SPOOL_BLOCK_BYTES, spooled->length - offset), tag);
}

struct spooled *spool_write(struct spool *spool, const uint8_t *bytes, size_t length)
{
    struct spooled *spooled =
        malloc(sizeof *spooled + (size_t)divide_up(length, SPOOL_BLOCK_BYTES) * TAG_BYTES);
    struct tagger tagger = {0};

    if (!spooled || !take_slot(spool, &spooled->slot)) {
        free(spooled);
        return NULL;
    }
    spooled->spool = spool;
    spooled->length = length;
    bool kept = pwrite(spool->fd, bytes, length, (off_t)place_of(spooled, 0)) == (ssize_t)length;
    for (size_t at = 0; kept && at < length; at += SPOOL_BLOCK_BYTES)
        kept = tag_at(spooled, &tagger, at, bytes + at, spooled->tags[at / SPOOL_BLOCK_BYTES]);
    tagger_free(&tagger);
    if (!kept)
        spool_drop(spooled);
    return kept ? spooled : NULL;
}

/* The range starts with a block, and ends with one. */
static bool read_blocks(const struct spooled *spooled, struct tagger *tagger, size_t offset,
                        size_t length, uint8_t *out)
{
    bool same =
        read_at(spooled->spool->fd, out, length, place_of(spooled, offset)) == (ssize_t)length;
    uint8_t tag[TAG_BYTES];

    for (size_t at = 0; same && at < length; at += SPOOL_BLOCK_BYTES)
        same = tag_at(spooled, tagger, offset + at, out + at, tag) &&
               !CRYPTO_memcmp(tag, spooled->tags[(offset + at) / SPOOL_BLOCK_BYTES], TAG_BYTES);
    return same;
}

bool spool_read(const struct spooled *spooled, size_t offset, size_t length, uint8_t *out)
{
    uint8_t block[SPOOL_BLOCK_BYTES];
    struct tagger tagger = {0};
    bool same = true;

    for (size_t step; same && length > 0; offset += step, out += step, length -= step) {
        size_t skip = offset % sizeof block, start = offset - skip;

        if (skip == 0 && length >= sizeof block) {
            step = length - length % sizeof block;
            same = read_blocks(spooled, &tagger, offset, step, out);
        } else {
            step = (size_t)min_u64(length, sizeof block - skip);
            same = read_blocks(spooled, &tagger, start,
                               (size_t)min_u64(sizeof block, spooled->length - start), block);
            memcpy(out, block + skip, step);
        }
    }
    tagger_free(&tagger);
    return same;
}
