#include "manifest/seal.h"

#include <stdlib.h>
#include <string.h>

#include "manifest/kind.h"
#include "util/checked.h"
#include "util/file.h"
#include "util/path.h"
#include "util/text.h"

#define MAGIC "weightfs seal "
#define FIRST_LINE MAGIC "1\n"
#define OPENING FIRST_LINE "block-size 65536\n"
#define CLOSING "\nend "

enum {
    CLOSING_LINE_BYTES = 4 + 2 * SHA256_BYTES + 1
};

struct sealed_file {
    uint64_t size;
    uint8_t table[SHA256_BYTES];
    char *digests;
    char *path;
};

typedef VEC(struct sealed_file) sealed_list;

static uint64_t table_bytes(uint64_t size)
{
    return divide_up(size, BLOCK_BYTES) * SHA256_BYTES;
}

static void put_hex(struct buf *out, const uint8_t digest[SHA256_BYTES])
{
    char digits[2 * SHA256_BYTES + 1];

    hex_encode(digest, SHA256_BYTES, digits);
    buf_puts(out, digits);
}

static void put_file_line(struct buf *out, const struct measure *file,
                          const uint8_t table[SHA256_BYTES])
{
    char separator = ' ';

    buf_puts(out, "file ");
    buf_put_u64(out, file->size);
    buf_putc(out, ' ');
    put_hex(out, table);
    for (int kind = DIGEST_NONE + 1; kind <= DIGEST_BLAKE2B; kind++) {
        const struct digest *digest = &file->digests[kind];

        if (digest->kind == DIGEST_NONE)
            continue;
        buf_printf(out, "%c%s:%s", separator, digest_name(digest->kind), digest_hex(digest).text);
        separator = ',';
    }
    buf_putc(out, ' ');
    for (const char *at = source_path(file->source); *at; at++) {
        if ((uint8_t)*at < '!' || (uint8_t)*at > '~' || *at == '%')
            buf_printf(out, "%%%02X", (uint8_t)*at);
        else
            buf_putc(out, *at);
    }
    buf_putc(out, '\n');
}

static int too_large(struct error *error)
{
    return fail(error,
                "would list more files than a seal can, in its limit of %s bytes; use exclude=",
                grouped(MANIFEST_BYTES_MAX).text);
}

int seal_check_size(const struct measure *files, size_t count, struct error *error)
{
    struct measure blank = {.digests[DIGEST_SHA256].kind = DIGEST_SHA256};
    uint64_t bytes = strlen(OPENING) + CLOSING_LINE_BYTES;
    struct buf line = {0};

    for (size_t i = 0; i < count && bytes <= MANIFEST_BYTES_MAX; i++) {
        blank.source = files[i].source;
        blank.size = source_found_size(blank.source);
        buf_truncate(&line, 0);
        put_file_line(&line, &blank, blank.digests[DIGEST_SHA256].bytes);
        bytes += line.length;
    }
    int result = line.failed                  ? fail_memory(error)
                 : bytes > MANIFEST_BYTES_MAX ? too_large(error)
                                              : 0;
    buf_free(&line);
    return result;
}

static int put_bytes(int fd, struct hasher *hasher, const void *bytes, size_t length,
                     struct error *error)
{
    hasher_add(hasher, bytes, length);
    return write_all(fd, bytes, length) < 0 ? fail_errno(error, "cannot be written") : 0;
}

int seal_write(int fd, const struct measure *files, size_t count, struct digest *pin,
               struct error *error)
{
    struct hasher *hasher = hasher_new(DIGEST_SHA256, 0);
    uint8_t digest[SHA256_BYTES] = {0};
    struct buf header = {0};
    int result;

    buf_puts(&header, OPENING);
    for (size_t i = 0; i < count; i++) {
        header.failed |= !sha256(files[i].table, (size_t)table_bytes(files[i].size), digest);
        put_file_line(&header, &files[i], digest);
    }
    header.failed |= !sha256(header.data, header.length, digest);
    buf_puts(&header, "end ");
    put_hex(&header, digest);
    buf_putc(&header, '\n');
    if (header.failed)
        result = fail_memory(error);
    else if (header.length > MANIFEST_BYTES_MAX)
        result = too_large(error);
    else
        result = put_bytes(fd, hasher, header.data, header.length, error);
    for (size_t i = 0; i < count && result == 0; i++)
        result = put_bytes(fd, hasher, files[i].table, (size_t)table_bytes(files[i].size), error);
    buf_free(&header);
    return !hasher_finish(hasher, pin) && result == 0 ? fail_memory(error) : result;
}

/* Reads on until the closing line is in text, and gives the offset of that line. */
static int read_header(struct source *seal, struct buf *text, size_t *closing, struct error *error)
{
    uint64_t size = source_found_size(seal);

    for (;;) {
        const char *found =
            text->length ? memmem(text->data, text->length, CLOSING, strlen(CLOSING)) : NULL;

        *closing = found ? (size_t)(found + 1 - text->data) : 0;
        if (found && text->length - *closing >= CLOSING_LINE_BYTES)
            return 0;
        if (text->length == size)
            return fail(error, "it is cut short in its header");
        if (text->length >= MANIFEST_BYTES_MAX)
            return fail(error, "its header is past the limit of %s bytes",
                        grouped(MANIFEST_BYTES_MAX).text);
        size_t at = text->length, step = (size_t)min_u64(max_u64(at, 4096), size - at);
        char *bytes = buf_extend(text, step);
        if (!bytes)
            return fail_memory(error);
        if (source_read_header(seal, at, step, bytes, error) < 0)
            return -1;
    }
}

static bool decode_path(char *path)
{
    char *out = path;

    for (; *path; path++, out++) {
        uint8_t byte = (uint8_t)*path;

        if (byte == '%' && (!hex_decode(path + 1, &byte, 1) || byte == 0))
            return false;
        path += *path == '%' ? 2 : 0;
        *out = (char)byte;
    }
    *out = '\0';
    return true;
}

static bool parse_line(char *line, struct sealed_file *file)
{
    const char *word = strsep(&line, " "), *size = strsep(&line, " "), *table = strsep(&line, " ");

    file->digests = strsep(&line, " ");
    file->path = line;
    return line && *line && strcmp(word, "file") == 0 &&
           parse_u64(size, strlen(size), &file->size) && file->size <= INT64_MAX &&
           strlen(table) == 2 * SHA256_BYTES && hex_decode(table, file->table, SHA256_BYTES) &&
           strstr(file->digests, "sha256:") && decode_path(line);
}

static int parse_header(struct buf *text, size_t closing, uint64_t size, sealed_list *files,
                        struct error *error)
{
    uint8_t found[SHA256_BYTES], recorded[SHA256_BYTES];
    uint64_t expected = closing + CLOSING_LINE_BYTES;

    if (!sha256(text->data, closing, found))
        return fail_memory(error);
    if (!hex_decode(text->data + closing + 4, recorded, sizeof recorded) ||
        memcmp(found, recorded, sizeof found) != 0 || text->data[expected - 1] != '\n' ||
        !starts_with(text->data, OPENING) || memchr(text->data, '\0', closing))
        return fail(error, "its header does not have the digest that it records");
    text->data[closing] = '\0';
    for (char *rest = text->data + strlen(OPENING); rest && *rest;) {
        struct sealed_file file;

        if (!parse_line(strsep(&rest, "\n"), &file) ||
            !add_u64(expected, table_bytes(file.size), &expected))
            return fail(error, "line %zu is malformed", files->count + 3);
        if (!VEC_PUSH(files, file))
            return fail_memory(error);
    }
    if (size != expected)
        return fail(error, "it is %s bytes, where its header needs %s", grouped(size).text,
                    grouped(expected).text);
    return 0;
}

static int claim_file(struct manifest *manifest, const struct sealed_file *sealed, uint64_t offset,
                      struct error *error)
{
    struct source *file = manifest_file(manifest, sealed->path);
    struct claim claim = {.has_size = true, .size = sealed->size};

    for (char *rest = sealed->digests; rest;) {
        const char *digest = strsep(&rest, ",");

        if (!digest_parse(digest, strlen(digest), DIGEST_NONE, &claim.digest))
            return fail(error, "a digest of %.300s is malformed", sealed->path);
        if (manifest_claim(manifest, file, claim, error) < 0)
            return -1;
    }
    if (file == manifest->source)
        return 0;
    return source_seal(file, manifest->source, offset, sealed->table, manifest->trusted, error);
}

static int read_files(struct manifest *manifest, struct error *error)
{
    struct buf text = {0};
    sealed_list files = {0};
    size_t closing = 0;
    int result = read_header(manifest->source, &text, &closing, error);

    if (result == 0)
        result = parse_header(&text, closing, source_found_size(manifest->source), &files, error);
    for (size_t i = 0; i < files.count && result == 0; i++)
        result = manifest_announce(manifest, files.items[i].path, error);
    uint64_t offset = closing + CLOSING_LINE_BYTES;
    for (size_t i = 0; i < files.count && result == 0; i++) {
        result = claim_file(manifest, &files.items[i], offset, error);
        offset += table_bytes(files.items[i].size);
    }
    free(files.items);
    buf_free(&text);
    return result < 0 ? fail_within(error, "the seal is damaged") : 0;
}

static enum manifest_result read_seal(struct manifest *manifest, struct manifest_document *document,
                                      struct error *error)
{
    struct source *seal = manifest->source;
    char head[32] = "";
    size_t length = (size_t)min_u64(sizeof head - 1, source_found_size(seal));

    if (document->hint != HINT_SEAL && !manifest->trusted && !manifest->given)
        return MANIFEST_OTHER;
    if (source_read_unverified(seal, 0, length, head, error) < 0)
        return MANIFEST_FAILED;
    const char *version = head + strlen(MAGIC);
    size_t digits = starts_with(head, MAGIC) ? strspn(version, "0123456789") : 0;
    if (digits > 0 && version[digits] == '\n' && !starts_with(head, FIRST_LINE))
        return fail(error, "is a seal of version %.*s, which needs a later weightfs", (int)digits,
                    version);
    if (starts_with(head, MAGIC))
        return read_files(manifest, error);
    if (!ends_with(source_path(seal), SEAL_NAME))
        return MANIFEST_OTHER;
    return fail(error, "the seal is damaged: it does not start as a seal does; restore it");
}

static enum manifest_hint hint(const char *name)
{
    return is_one_of(path_extension(name), "seal") ? HINT_SEAL : HINT_NONE;
}

const struct manifest_kind seal_kind = {.form = FORM_BINARY, .hint = hint, .read = read_seal};
