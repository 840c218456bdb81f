/* Turns an input into a file of the model folder. */
#include "harness.h"

#include <dirent.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "reader/checksum.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/text.h"
#include "verify/digest.h"

struct slot {
    char *path;
    struct buf original;
};

static struct {
    const char *folder;
    const char *cache;
    const char *mode;
    VEC(struct slot) slots;
    size_t tensors;
} setup;

static void add_slot(const char *path)
{
    struct slot slot = {.path = strdup(path)};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);

    REQUIRE(slot.path && size >= 0 && buf_extend(&slot.original, (size_t)size));
    REQUIRE(read_at(fd, slot.original.data, (size_t)size, 0) == size);
    close(fd);
    REQUIRE(VEC_PUSH(&setup.slots, slot));
}

static void write_file(const char *path, const struct buf *content)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    REQUIRE(!content->failed && fd >= 0 && write_all(fd, content->data, content->length) == 0);
    close(fd);
}

/* Empties the cache. With "keep", what was in it becomes the files that inputs replace. */
static void empty_cache(bool keep)
{
    DIR *folder = opendir(setup.cache);

    REQUIRE(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct buf path = {0};

        buf_printf(&path, "%s/%s", setup.cache, entry->d_name);
        if (keep && ends_with(entry->d_name, ".receipt"))
            add_slot(buf_text(&path));
        unlinkat(dirfd(folder), entry->d_name, 0);
        buf_free(&path);
    }
    closedir(folder);
}

static void set_up(void)
{
    const char *files = getenv("FUZZ_FILES");

    setup.folder = getenv("FUZZ_FOLDER");
    setup.mode = getenv("FUZZ_MODE");
    REQUIRE(files && setup.folder && setup.mode);
    if (starts_with(setup.mode, "remote:"))
        return;
    if (strcmp(setup.mode, "receipt") == 0) {
        setup.cache = files;
        fuzz_explore(setup.folder, setup.cache);
        empty_cache(true);
    } else {
        char *list = strdup(files);

        for (char *rest = list; rest;)
            add_slot(strsep(&rest, "\n"));
        free(list);
    }
    REQUIRE(setup.slots.count > 0);
}

static void splice_into(struct buf *file, const struct buf *original, const uint8_t *data,
                        size_t size)
{
    char *rest;
    size_t at = strtoul(setup.mode + strlen("splice:"), &rest, 10),
           room = strtoul(rest + 1, NULL, 10);

    REQUIRE(range_fits(at, room, original->length));
    size = (size_t)min_u64(size, room);
    buf_add(file, original->data, at);
    buf_add(file, data, size);
    buf_fill(file, ' ', room - size);
    buf_add(file, original->data + at + room, original->length - at - room);
}

static void wrap_payload(struct buf *file, const uint8_t *data, size_t size)
{
    buf_puts(file, "{\"dsseEnvelope\": {\"payload\": \"");
    char *text = buf_extend(file, (size + 2) / 3 * 4);
    REQUIRE(text);
    EVP_EncodeBlock((unsigned char *)text, data, (int)size);
    buf_puts(file, "\"}}");
}

static void mend_seal(struct buf *file)
{
    char *end = memmem(buf_text(file), file->length, "\nend ", 5), digits[2 * SHA256_BYTES + 1];
    uint8_t digest[SHA256_BYTES];

    if (!end || !range_fits((size_t)(end - file->data) + 5, 2 * SHA256_BYTES, file->length))
        return;
    REQUIRE(sha256(file->data, (size_t)(end + 1 - file->data), digest));
    hex_encode(digest, sizeof digest, digits);
    memcpy(end + 5, digits, 2 * SHA256_BYTES);
}

static void mend_crcs(struct buf *file, size_t slot)
{
    for (char *rest = (char *)strchr(setup.mode, ':'); *rest;) {
        size_t number = strtoul(rest + 1, &rest, 10);
        size_t at = strtoul(rest + 1, &rest, 10);
        size_t size = strtoul(rest + 1, &rest, 10);

        if (number != slot || !range_fits(at, size + sizeof(uint32_t), file->length))
            continue;
        uint32_t crc = crc32c(0, file->data + at, size);
        if (starts_with(setup.mode, "masked:"))
            crc = (crc >> 15 | crc << 17) + 0xa282ead8u;
        memcpy(file->data + at + size, &crc, sizeof crc);
    }
}

static void mend_tar(struct buf *file)
{
    enum {
        BLOCK = 512,
        CHECKSUM_AT = 148,
        CHECKSUM_BYTES = 8,
        MAGIC_AT = 257
    };

    for (size_t at = 0; range_fits(at, BLOCK, file->length); at += BLOCK) {
        char *header = file->data + at;
        unsigned sum = 0;

        if (!starts_with(header + MAGIC_AT, "ustar"))
            continue;
        memset(header + CHECKSUM_AT, ' ', CHECKSUM_BYTES);
        for (size_t i = 0; i < BLOCK; i++)
            sum += (uint8_t)header[i];
        snprintf(header + CHECKSUM_AT, CHECKSUM_BYTES, "%06o", sum & 0777777);
    }
}

/* An input whose last byte is odd leaves the checksum wrong. */
static void mend_receipt(struct buf *file, const struct buf *original)
{
    uint8_t *bytes = (uint8_t *)file->data;
    bool mend = file->length > SHA256_BYTES && bytes[file->length - 1] % 2 == 0;

    for (size_t i = 0; i < file->length && i < original->length; i++)
        bytes[i] ^= (uint8_t)original->data[i];
    if (mend)
        REQUIRE(sha256(bytes, file->length - SHA256_BYTES, bytes + file->length - SHA256_BYTES));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buf file = {0};

    if (!setup.folder)
        set_up();
    if (starts_with(setup.mode, "remote:")) {
        setup.tensors = fuzz_remote(setup.mode + strlen("remote:"), data, size);
        return 0;
    }
    const struct slot *slot = setup.slots.items;
    if (setup.slots.count > 1 && size > 0) {
        slot += *data++ % setup.slots.count;
        size--;
    }
    if (starts_with(setup.mode, "splice:"))
        splice_into(&file, &slot->original, data, size);
    else if (strcmp(setup.mode, "payload") == 0)
        wrap_payload(&file, data, size);
    else
        buf_add(&file, data, size);
    if (strcmp(setup.mode, "seal") == 0)
        mend_seal(&file);
    if (starts_with(setup.mode, "crc32c:") || starts_with(setup.mode, "masked:"))
        mend_crcs(&file, (size_t)(slot - setup.slots.items));
    if (strcmp(setup.mode, "tar") == 0)
        mend_tar(&file);
    if (setup.cache)
        mend_receipt(&file, &slot->original);
    write_file(slot->path, &file);
    buf_free(&file);

    setup.tensors = fuzz_explore(setup.folder, setup.cache);
    if (setup.cache) {
        empty_cache(false);
    } else if (setup.slots.count > 1) {
        write_file(slot->path, &slot->original);
    }
    return 0;
}

size_t fuzz_last_tensors(void)
{
    return setup.tensors;
}
