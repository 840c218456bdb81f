/*
 * Fetched blocks on disk, shared by every weightfs of this user.
 *
 * The format is fixed. Numbers are 64-bit and little-endian, and the files are:
 *
 *   KEY-N  The Nth 2 MiB of a file, sparse: 512 checksums, then 512 blocks of 4 KiB. KEY is that of
 *          entry_key, in hexadecimal. A checksum is the block's XXH3, seeded with the first 8 bytes
 *          of KEY plus the block's offset, with its lowest bit set; 0 marks an absent block.
 *   KEY    A Hub listing for use offline, after its XXH3.
 *   usage  An upper bound on the space taken, and its complement. Writers lock it with flock.
 *
 * Each block has a checksum that covers its place too, and it counts only while that matches. So
 * readers need no lock, and no kill, crash or full disk leaves anything to be repaired.
 */
#ifndef SOURCE_REMOTE_FETCH_CACHE_H
#define SOURCE_REMOTE_FETCH_CACHE_H

#include "source/remote/fetch/call.h"
#include "source/remote/fetch/listing.h"

enum {
    CACHE_BLOCK_BYTES = 4096,
    CACHE_SEGMENT_BYTES = 2 << 20,
};

struct cache;

struct disk_key {
    uint8_t name[OBJECT_KEY_BYTES];
};

/* NULL, after a note, if the folder cannot be used. It lasts until the program ends. */
struct cache *cache_open(struct call *call, const char *folder, uint64_t limit);
/* The descriptor of the one folder that it writes in. */
int cache_folder(const struct cache *cache);
/* How many bytes of files are sure to stay. 0 for NULL. */
uint64_t cache_room(const struct cache *cache);

/* These two take whole blocks of one segment. A file's last block is as short as it is. */

/* Returns how many bytes at the start of the range were there and sound. */
size_t cache_read(struct cache *cache, const struct disk_key *key, uint64_t offset, uint8_t *out,
                  size_t length);
/* A failure costs only a note, the first time. */
bool cache_write(struct cache *cache, struct call *call, const struct disk_key *key,
                 uint64_t offset, const uint8_t *bytes, size_t length);

/* Lets the caller read, unchecked, what one segment holds from the start of any range. */
size_t cache_send(struct cache *cache, struct call *call, const struct disk_key *key,
                  uint64_t offset, uint64_t end);

/* The first block of [first, end) that is held, or that is not; else end. */
uint64_t disk_cache_find(struct cache *cache, const struct disk_key *key, uint64_t first,
                         uint64_t end, bool held);
/* Drops at least these bytes. */
void cache_forget(struct cache *cache, const struct disk_key *key, uint64_t first, uint64_t end);

/* A small document, under any name. cache_load is false if it is absent or damaged. */
void cache_save(struct cache *cache, const char *name, const struct buf *text);
bool cache_load(struct cache *cache, const char *name, struct buf *text, time_t *saved);

#endif
