/*
 * A proof's receipt is a struct head, the facts, the tags, and the SHA-256 of all that. One of
 * checksums is a struct checksum for each, appended as it holds; a damaged one matches none.
 */
#include "verify/receipt.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "util/arena.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/map.h"
#include "util/text.h"

#define MAGIC "weightfs-rcpt-1\n"
#define SUFFIX ".receipt"
#define RETIRED_SUFFIX ".old" SUFFIX
#define CHECKSUMS_SUFFIX ".checksums-1"
#define CACHE_BYTES_MAX ((uint64_t)512 << 20)

enum {
    FACTS_MAX = 1 << 20,
    DISK_BLOCK = 4096, /* the least that a receipt is counted as, which bounds their number */
    DRAFT_SECONDS_MAX = 3600,
    NAME_BYTES = 64,
};

struct receipts {
    int folder;
    atomic_int_fast64_t room; /* what may be written before the folder is measured again */

    /* For receipt_search, which one thread uses. */
    bool indexed;
    struct map by_fact; /* to a name */
    struct arena arena;
};

/* The device is left out of the identity: it differs between boots and between NFS clients. */
struct head {
    char magic[16];
    uint64_t inode;
    uint64_t size;
    uint64_t modified;
    uint64_t changed;
    uint32_t block_bytes;
    uint32_t facts;
    uint8_t key[TAG_KEY_BYTES];
};

struct stored {
    char name[NAME_BYTES];
    uint64_t used;
    uint64_t size;
};

typedef VEC(struct stored) stored_list;

struct receipts *receipts_open(const char *folder, struct error *error)
{
    struct receipts *receipts = NULL;
    struct stat status;
    int fd = make_folders(folder, 0700) < 0 ? -1 : open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &status) < 0)
        error_set_errno(error, "%s", folder);
    else if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
        error_set(error, EPERM, "%s: is ignored, since other users can write to it", folder);
    else if (!(receipts = calloc(1, sizeof *receipts)))
        error_set(error, ENOMEM, "out of memory");
    if (receipts)
        receipts->folder = fd;
    else if (fd >= 0)
        close(fd);
    return receipts;
}

void receipts_close(struct receipts *receipts)
{
    if (!receipts)
        return;
    close(receipts->folder);
    map_free(&receipts->by_fact);
    arena_free(&receipts->arena);
    free(receipts);
}

int receipts_folder(const struct receipts *receipts)
{
    return receipts ? receipts->folder : -1;
}

static bool name_for(const struct identity *identity, const char *suffix, char name[NAME_BYTES])
{
    uint64_t fields[] = {identity->inode, identity->size, identity->modified, identity->changed};
    uint8_t digest[SHA256_BYTES];
    char digits[33];

    if (!sha256(fields, sizeof fields, digest))
        return false;
    hex_encode(digest, 16, digits);
    snprintf(name, NAME_BYTES, "%s%s", digits, suffix);
    return true;
}

static bool checksum(const struct head *head, const struct proof *proof, struct digest *digest)
{
    struct hasher *hasher = hasher_new(DIGEST_SHA256, 0);

    hasher_add(hasher, head, sizeof *head);
    hasher_add(hasher, proof->facts.items, proof->facts.count * sizeof(struct fact));
    hasher_add(hasher, proof->tags, (size_t)proof->blocks * TAG_BYTES);
    return hasher_finish(hasher, digest);
}

static uint64_t stored_size(const struct head *head)
{
    return sizeof *head + (uint64_t)head->facts * sizeof(struct fact) +
           divide_up(head->size, BLOCK_BYTES) * TAG_BYTES + SHA256_BYTES;
}

static bool read_part(int fd, void *bytes, size_t length, uint64_t *offset)
{
    *offset += length;
    return read_at(fd, bytes, length, *offset - length) == (ssize_t)length;
}

/* Anyone who could read the key could forge blocks, so a receipt that is not private is void. */
static bool is_private(int fd, struct stat *status)
{
    return fstat(fd, status) == 0 && S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
           !(status->st_mode & (S_IRWXG | S_IRWXO));
}

static bool read_head(int fd, struct head *head, uint64_t *offset)
{
    struct stat status;

    return is_private(fd, &status) && read_part(fd, head, sizeof *head, offset) &&
           memcmp(head->magic, MAGIC, sizeof head->magic) == 0 &&
           head->block_bytes == BLOCK_BYTES && head->facts > 0 && head->facts <= FACTS_MAX &&
           stored_size(head) == (uint64_t)status.st_size && stored_size(head) <= CACHE_BYTES_MAX;
}

static struct proof *read_receipt(struct receipts *receipts, const char *name,
                                  bool (*wanted)(const struct proof *, void *), void *context)
{
    int fd = openat(receipts->folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct proof *proof = NULL;
    struct head head;
    struct digest found;
    uint8_t recorded[SHA256_BYTES];
    uint64_t offset = 0;

    if (fd < 0)
        return NULL;
    if (!read_head(fd, &head, &offset))
        goto damaged;
    proof = proof_new(&(struct identity){0, head.inode, head.size, head.modified, head.changed});
    if (!proof || !(proof->facts.items = calloc(head.facts, sizeof(struct fact))))
        goto unwanted;
    proof->facts.count = proof->facts.capacity = head.facts;
    memcpy(proof->key, head.key, sizeof proof->key);
    if (!read_part(fd, proof->facts.items, head.facts * sizeof(struct fact), &offset) ||
        !wanted(proof, context) ||
        !read_part(fd, proof->tags, (size_t)proof->blocks * TAG_BYTES, &offset) ||
        !read_part(fd, recorded, sizeof recorded, &offset) || !checksum(&head, proof, &found))
        goto unwanted;
    if (memcmp(found.bytes, recorded, sizeof recorded) != 0)
        goto damaged;
    futimens(fd, NULL);
    close(fd);
    return proof;

damaged:
    unlinkat(receipts->folder, name, 0);
unwanted:
    proof_release(proof);
    close(fd);
    return NULL;
}

static bool is_of_file(const struct proof *proof, void *context)
{
    return identity_equal(&proof->identity, context);
}

struct proof *receipt_load(struct receipts *receipts, const struct identity *identity)
{
    struct identity anywhere = *identity;
    char name[NAME_BYTES];

    anywhere.device = 0;
    if (!receipts || !name_for(identity, SUFFIX, name))
        return NULL;
    struct proof *proof = read_receipt(receipts, name, is_of_file, &anywhere);
    if (proof)
        proof->identity = *identity;
    return proof;
}

/* Also deletes the drafts of writers that were killed. Other files are never touched. */
static void list_receipts(struct receipts *receipts, stored_list *list)
{
    int fd = openat(receipts->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);

    if (!dir) {
        if (fd >= 0)
            close(fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(dir));) {
        const char *name = entry->d_name;
        bool draft = starts_with(name, DRAFT_PREFIX);
        struct stat status;

        if ((!draft && !ends_with(name, SUFFIX) && !ends_with(name, CHECKSUMS_SUFFIX)) ||
            strlen(name) >= NAME_BYTES || fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        struct stored stored = {.used = identity_of(&status).modified,
                                .size = max_u64((uint64_t)status.st_size, DISK_BLOCK)};
        memcpy(stored.name, name, strlen(name) + 1);
        if (draft && time(NULL) - status.st_mtime > DRAFT_SECONDS_MAX)
            unlinkat(fd, name, 0);
        if (!draft && !VEC_PUSH(list, stored))
            break;
    }
    closedir(dir);
}

static int latest_first(const void *a, const void *b)
{
    uint64_t x = ((const struct stored *)a)->used, y = ((const struct stored *)b)->used;

    return (x < y) - (x > y);
}

/* Leaves a sixteenth spare, so that the folder is not listed for every receipt. */
static void make_room(struct receipts *receipts, uint64_t size)
{
    const uint64_t spare = CACHE_BYTES_MAX / 16;
    stored_list list = {0};

    if (atomic_fetch_sub(&receipts->room, (int64_t)size) >= (int64_t)size)
        return;
    receipts->room = (int64_t)(size < spare ? spare - size : 0);
    list_receipts(receipts, &list);
    VEC_SORT(&list, latest_first);
    uint64_t total = max_u64(size, spare);
    for (size_t i = 0; i < list.count; i++) {
        if (list.items[i].size > CACHE_BYTES_MAX - total)
            unlinkat(receipts->folder, list.items[i].name, 0);
        else
            total += list.items[i].size;
    }
    free(list.items);
}

void receipt_save(struct receipts *receipts, const struct proof *proof)
{
    const struct identity *file = &proof->identity;
    struct head head = {.inode = file->inode,
                        .size = file->size,
                        .modified = file->modified,
                        .changed = file->changed,
                        .block_bytes = BLOCK_BYTES,
                        .facts = (uint32_t)proof->facts.count};
    char name[NAME_BYTES];
    struct digest digest;
    struct draft draft;

    memcpy(head.magic, MAGIC, sizeof head.magic);
    memcpy(head.key, proof->key, sizeof head.key);
    if (!receipts || stored_size(&head) > CACHE_BYTES_MAX || !name_for(file, SUFFIX, name) ||
        !checksum(&head, proof, &digest))
        return;
    make_room(receipts, max_u64(stored_size(&head), DISK_BLOCK));
    if (draft_open(&draft, receipts->folder, 0600) < 0)
        return;
    if (write_all(draft.fd, &head, sizeof head) < 0 ||
        write_all(draft.fd, proof->facts.items, head.facts * sizeof(struct fact)) < 0 ||
        write_all(draft.fd, proof->tags, (size_t)proof->blocks * TAG_BYTES) < 0 ||
        write_all(draft.fd, digest.bytes, SHA256_BYTES) < 0)
        draft_discard(&draft);
    else
        draft_commit(&draft, name, DRAFT_REPLACE);
}

void receipt_retire(struct receipts *receipts, const struct identity *identity)
{
    char name[NAME_BYTES], retired[NAME_BYTES];

    if (receipts && name_for(identity, SUFFIX, name) && name_for(identity, RETIRED_SUFFIX, retired))
        renameat(receipts->folder, name, receipts->folder, retired);
}

struct indexing {
    struct receipts *receipts;
    const char *name;
};

/* Wants nothing, so that no tags are read. */
static bool index_facts(const struct proof *proof, void *context)
{
    const struct indexing *job = context;
    struct arena *arena = &job->receipts->arena;
    char *name = arena_string(arena, job->name);
    const struct fact *facts =
        arena_copy(arena, proof->facts.items, proof->facts.count * sizeof *facts);

    for (size_t i = 0; name && facts && i < proof->facts.count; i++)
        map_put(&job->receipts->by_fact, &facts[i], sizeof *facts, name);
    return false;
}

static bool has_fact(const struct proof *proof, void *context)
{
    return proof_has_fact(proof, context);
}

struct proof *receipt_search(struct receipts *receipts, const struct fact *fact)
{
    stored_list list = {0};

    if (!receipts)
        return NULL;
    if (!receipts->indexed)
        list_receipts(receipts, &list);
    receipts->indexed = true;
    for (size_t i = 0; list.items && i < list.count; i++) {
        if (ends_with(list.items[i].name, SUFFIX))
            proof_release(read_receipt(receipts, list.items[i].name, index_facts,
                                       &(struct indexing){receipts, list.items[i].name}));
    }
    free(list.items);
    const char *name = map_get(&receipts->by_fact, fact, sizeof *fact);
    return name ? read_receipt(receipts, name, has_fact, (void *)fact) : NULL;
}

/* ---- Checksums ---- */

void receipt_drop_checksums(struct receipts *receipts, const struct identity *identity)
{
    char name[NAME_BYTES];

    if (receipts && name_for(identity, CHECKSUMS_SUFFIX, name))
        unlinkat(receipts->folder, name, 0);
}

/* -1 if there is none that can be used. */
static int open_checksums(struct receipts *receipts, const struct identity *identity, int flags,
                          size_t *size)
{
    char name[NAME_BYTES];
    struct stat status;
    int fd = receipts && name_for(identity, CHECKSUMS_SUFFIX, name)
                 ? openat(receipts->folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600)
                 : -1;

    if (fd < 0)
        return -1;
    if (is_private(fd, &status) &&
        (*size = (size_t)status.st_size) % sizeof(struct checksum) == 0 &&
        *size <= FACTS_MAX * sizeof(struct checksum))
        return fd;
    close(fd);
    receipt_drop_checksums(receipts, identity);
    return -1;
}

void receipt_load_checksums(struct receipts *receipts, const struct identity *identity,
                            checksum_list *held)
{
    size_t size;
    int fd = open_checksums(receipts, identity, O_RDONLY, &size);

    if (fd < 0)
        return;
    if ((held->items = malloc(size + 1)) && read_at(fd, held->items, size, 0) == (ssize_t)size)
        held->count = held->capacity = size / sizeof *held->items;
    futimens(fd, NULL);
    close(fd);
}

void receipt_add_checksum(struct receipts *receipts, const struct identity *identity,
                          const struct checksum *held)
{
    size_t size;
    int fd = open_checksums(receipts, identity, O_WRONLY | O_CREAT | O_APPEND, &size);

    if (fd < 0)
        return;
    write_all(fd, held, sizeof *held);
    close(fd);
    make_room(receipts, size == 0 ? DISK_BLOCK : sizeof *held);
}
