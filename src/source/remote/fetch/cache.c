#include "source/remote/fetch/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "source/remote/fetch/quota.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/text.h"

enum {
    SEGMENT_BLOCKS = CACHE_SEGMENT_BYTES / CACHE_BLOCK_BYTES,
    /* A segment's file starts with a checksum for each block, 0 for one that it does not hold. */
    TABLE_BYTES = SEGMENT_BLOCKS * sizeof(uint64_t),
};

struct cache {
    struct cache_folder folder;
    time_t opened;
    struct quota quota;
    atomic_flag complained;
};

struct file_name {
    char text[2 * OBJECT_KEY_BYTES + 24];
};

struct cache *cache_open(struct call *call, const char *folder, uint64_t limit)
{
    struct cache *cache = calloc(1, sizeof *cache);

    if (cache && cache_folder_open(&cache->folder, folder) == 0) {
        cache->opened = time(NULL);
        quota_init(&cache->quota, &cache->folder, limit);
        return cache;
    }
    call_note(call, "%s: %s, so nothing that is fetched will be kept", folder,
              errno == EPERM ? "is not yours alone to write in" : strerror(errno));
    free(cache);
    return NULL;
}

int cache_folder(const struct cache *cache)
{
    return cache->folder.fd;
}

uint64_t cache_room(const struct cache *cache)
{
    uint64_t kept = cache ? quota_kept(&cache->quota) : 0;

    return kept - min_u64(kept, divide_up(kept, CACHE_SEGMENT_BYTES + TABLE_BYTES) * TABLE_BYTES);
}

static struct file_name segment_name(const struct disk_key *key, uint64_t offset)
{
    struct file_name name;
    const size_t digits = 2 * sizeof key->name;

    hex_encode(key->name, sizeof key->name, name.text);
    snprintf(name.text + digits, sizeof name.text - digits, "-%" PRIu64,
             offset / CACHE_SEGMENT_BYTES);
    return name;
}

static int open_file(const struct cache *cache, const char *name)
{
    return openat(cache->folder.fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
}

static size_t block_in_segment(uint64_t offset)
{
    return (size_t)(offset % CACHE_SEGMENT_BYTES / CACHE_BLOCK_BYTES);
}

static uint64_t data_place(uint64_t offset)
{
    return TABLE_BYTES + offset % CACHE_SEGMENT_BYTES;
}

/* Of the block at bytes, where length bytes are left. Never 0. */
static uint64_t checksum(const struct disk_key *key, uint64_t offset, const uint8_t *bytes,
                         size_t length)
{
    return XXH3_64bits_withSeed(bytes, (size_t)min_u64(length, CACHE_BLOCK_BYTES),
                                load_le64(key->name) + offset) |
           1;
}

static void read_table(int fd, uint64_t table[SEGMENT_BLOCKS])
{
    if (fd < 0 || read_at(fd, table, TABLE_BYTES, 0) != TABLE_BYTES)
        memset(table, 0, TABLE_BYTES);
}

static bool write_at(int fd, const void *bytes, size_t length, uint64_t offset)
{
    return lseek(fd, (off_t)offset, SEEK_SET) >= 0 && write_all(fd, bytes, length) == 0;
}

/* Marks the blocks of a range as not held. */
static void strike_out(struct cache *cache, const char *name, uint64_t offset, size_t length)
{
    static const uint64_t none[SEGMENT_BLOCKS];
    int fd = cache_folder_write(&cache->folder, name);

    if (fd < 0)
        return;
    write_at(fd, none, (size_t)divide_up(length, CACHE_BLOCK_BYTES) * sizeof *none,
             block_in_segment(offset) * sizeof *none);
    close(fd);
}

/*
 * The oldest go first, and only the first use by each mount makes a file younger. What has been
 * checked and then read must not outlast what has been checked and is still to be read.
 */
static void note_use(const struct cache *cache, int fd)
{
    struct stat status;

    if (fstat(fd, &status) == 0 && status.st_mtime < cache->opened)
        futimens(fd, NULL);
}

size_t cache_read(struct cache *cache, const struct disk_key *key, uint64_t offset, uint8_t *out,
                  size_t length)
{
    struct file_name name = segment_name(key, offset);
    int fd = open_file(cache, name.text);
    uint64_t table[SEGMENT_BLOCKS];
    const uint64_t *sums = table + block_in_segment(offset);
    size_t held = 0, sound = 0;

    if (fd < 0)
        return 0;
    read_table(fd, table);
    while (held < length && sums[held / CACHE_BLOCK_BYTES] != 0)
        held = (size_t)min_u64(held + CACHE_BLOCK_BYTES, length);
    if (held > 0 && read_at(fd, out, held, data_place(offset)) == (ssize_t)held) {
        while (sound < held && sums[sound / CACHE_BLOCK_BYTES] ==
                                   checksum(key, offset + sound, out + sound, held - sound))
            sound = (size_t)min_u64(sound + CACHE_BLOCK_BYTES, held);
    }
    if (sound < held) /* damage seldom stops at one block */
        strike_out(cache, name.text, offset + sound, held - sound);
    else if (held > 0)
        note_use(cache, fd);
    close(fd);
    return sound;
}

size_t cache_send(struct cache *cache, struct call *call, const struct disk_key *key,
                  uint64_t offset, uint64_t end)
{
    int fd = open_file(cache, segment_name(key, offset).text);
    uint64_t table[SEGMENT_BLOCKS];
    size_t first = block_in_segment(offset), past = first;
    uint64_t base = offset - offset % CACHE_SEGMENT_BYTES;

    read_table(fd, table);
    while (past < SEGMENT_BLOCKS && table[past] != 0)
        past++;
    while (first > 0 && table[first - 1] != 0)
        first--;
    struct held held = {base + first * CACHE_BLOCK_BYTES, base + past * CACHE_BLOCK_BYTES,
                        data_place(first * CACHE_BLOCK_BYTES)};
    size_t length = (size_t)(max_u64(min_u64(end, held.end), offset) - offset);
    if (length > 0) {
        call_send_file(call, fd, held, length);
        note_use(cache, fd);
    }
    if (fd >= 0)
        close(fd);
    return length;
}

bool cache_write(struct cache *cache, struct call *call, const struct disk_key *key,
                 uint64_t offset, const uint8_t *bytes, size_t length)
{
    uint64_t sums[SEGMENT_BLOCKS];
    size_t count = 0;

    for (size_t at = 0; at < length; at += CACHE_BLOCK_BYTES)
        sums[count++] = checksum(key, offset + at, bytes + at, length - at);
    int code = quota_enter(&cache->quota, TABLE_BYTES + count * CACHE_BLOCK_BYTES);
    if (code == 0) {
        int fd = cache_folder_write(&cache->folder, segment_name(key, offset).text);

        if (fd < 0 || !write_at(fd, bytes, length, data_place(offset)) ||
            !write_at(fd, sums, count * sizeof *sums, block_in_segment(offset) * sizeof *sums))
            code = errno;
        if (fd >= 0)
            close(fd);
        quota_leave(&cache->quota);
    }
    if (code != 0 && code != E2BIG && call->channel != NO_CHANNEL &&
        !atomic_flag_test_and_set(&cache->complained))
        call_note(call, "cannot write to the cache (%s); what is not kept will be fetched again",
                  strerror(code));
    return code == 0;
}

uint64_t disk_cache_find(struct cache *cache, const struct disk_key *key, uint64_t first,
                         uint64_t end, bool held)
{
    uint64_t table[SEGMENT_BLOCKS];

    for (uint64_t at = first; at < end; at += CACHE_BLOCK_BYTES) {
        if (at == first || block_in_segment(at) == 0) {
            int fd = open_file(cache, segment_name(key, at).text);

            read_table(fd, table);
            if (fd >= 0)
                close(fd);
        }
        if ((table[block_in_segment(at)] != 0) == held)
            return at;
    }
    return end;
}

void cache_forget(struct cache *cache, const struct disk_key *key, uint64_t first, uint64_t end)
{
    for (uint64_t at = first - first % CACHE_SEGMENT_BYTES; at < end; at += CACHE_SEGMENT_BYTES)
        cache_folder_remove(&cache->folder, segment_name(key, at).text);
}

static struct file_name document_name(const char *name)
{
    uint8_t hash[SHA256_DIGEST_LENGTH] = {0};
    struct file_name file;

    SHA256((const uint8_t *)name, strlen(name), hash);
    hex_encode(hash, OBJECT_KEY_BYTES, file.text);
    return file;
}

static uint64_t document_checksum(const char *name, const struct buf *text)
{
    return XXH3_64bits_withSeed(text->data, text->length, XXH3_64bits(name, strlen(name)));
}

void cache_save(struct cache *cache, const char *name, const struct buf *text)
{
    uint64_t sum = document_checksum(name, text);
    struct draft draft;

    if (text->failed || quota_enter(&cache->quota, text->length + CACHE_BLOCK_BYTES) != 0)
        return;
    if (draft_open(&draft, cache->folder.fd, 0600) == 0) {
        if (write_all(draft.fd, &sum, sizeof sum) == 0 &&
            write_all(draft.fd, text->data, text->length) == 0)
            draft_commit(&draft, document_name(name).text, DRAFT_REPLACE);
        else
            draft_discard(&draft);
    }
    quota_leave(&cache->quota);
}

bool cache_load(struct cache *cache, const char *name, struct buf *text, time_t *saved)
{
    int fd = open_file(cache, document_name(name).text);
    struct stat status;
    uint64_t sum;

    if (fd < 0)
        return false;
    bool sound = fstat(fd, &status) == 0 && status.st_size > (off_t)sizeof sum &&
                 status.st_size <= LISTING_BYTES_MAX &&
                 read_at(fd, &sum, sizeof sum, 0) == (ssize_t)sizeof sum &&
                 buf_extend(text, (size_t)status.st_size - sizeof sum) &&
                 read_at(fd, text->data, text->length, sizeof sum) == (ssize_t)text->length &&
                 sum == document_checksum(name, text);
    close(fd);
    *saved = sound ? status.st_mtime : 0;
    return sound;
}
