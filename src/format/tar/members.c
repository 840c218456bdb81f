#include "format/tar/members.h"

#include <stddef.h>
#include <string.h>

#include "format/format.h"
#include "util/text.h"

#define DAMAGED "is damaged: its tar header at byte %s is malformed; " DOWNLOAD_AGAIN

enum {
    TAR_BLOCK = 512,
    TAR_PRELUDES_MAX = 8, /* long names and pax records before one member */
};

struct header {
    char name[100];
    char permissions[24];
    char size[12];
    char time[12];
    char checksum[8];
    char type;
    char link[100];
    char magic[8];
    char owners[80];
    char prefix[155]; /* GNU keeps other things here, and has a magic of its own */
    char unused[12];
};

_Static_assert(sizeof(struct header) == TAR_BLOCK, "a header is one block");

/* What the preludes of a member have said of it. */
struct overrides {
    bool path;
    bool size;
    bool sparse;
};

bool tar_sniff(const uint8_t *head, size_t length)
{
    return length >= TAR_BLOCK && memcmp(head + offsetof(struct header, magic), "ustar", 5) == 0;
}

/* Octal, or if the top bit is set, as GNU writes sizes from 8 GiB, base 256. */
static uint64_t number_in(const char *field, size_t length)
{
    uint64_t value = 0;
    size_t at = 0;

    if (field[0] & 0x80) {
        for (at = 1; at < length; at++)
            value = value << 8 | (uint8_t)field[at];
        return value;
    }
    while (at < length && field[at] == ' ')
        at++;
    for (; at < length && field[at] >= '0' && field[at] <= '7'; at++)
        value = value * 8 + (uint64_t)(field[at] - '0');
    return value;
}

/* False at the block of zeros that ends the archive, or if the cursor has failed. */
static bool read_header(struct cursor *cursor, struct header *header)
{
    uint64_t sum = 0;

    if (!cursor_read(cursor, header, sizeof *header) ||
        memcmp(header, &(struct header){0}, sizeof *header) == 0)
        return false;
    uint64_t expected = number_in(header->checksum, sizeof header->checksum);

    memset(header->checksum, ' ', sizeof header->checksum);
    for (size_t i = 0; i < sizeof *header; i++)
        sum += ((const uint8_t *)header)[i];
    if (sum != expected)
        cursor_refuse(cursor, DAMAGED, grouped(cursor->position - TAR_BLOCK).text);
    return !cursor->failed;
}

static void set_path(struct tar_member *member, const char *text, size_t room)
{
    buf_truncate(&member->path, 0);
    buf_add(&member->path, text, strnlen(text, room));
}

static bool is_key(const char *key, const char *end, const char *name)
{
    return (size_t)(end - key) == strlen(name) && memcmp(key, name, strlen(name)) == 0;
}

/* Each record is "LENGTH KEY=VALUE\n". False if one is malformed. */
static bool read_pax(const char *at, size_t left, struct tar_member *member, struct overrides *said)
{
    for (uint64_t length = 0; left > 0 && *at; at += length, left -= (size_t)length) {
        const char *space = memchr(at, ' ', left);

        if (!space || !parse_u64(at, (size_t)(space - at), &length) || length > left)
            return false;
        const char *key = space + 1, *equals = memchr(at, '=', (size_t)length);
        if (!equals || at[length - 1] != '\n')
            return false;
        size_t size = (size_t)(at + length - equals) - 2;

        if (is_key(key, equals, "path") || is_key(key, equals, "GNU.sparse.name")) {
            set_path(member, equals + 1, size);
            said->path = true;
        } else if (is_key(key, equals, "size")) {
            if (!parse_u64(equals + 1, size, &member->size))
                return false;
            said->size = true;
        }
        said->sparse |= memmem(key, (size_t)(equals - key), "GNU.sparse.", 11) != NULL;
    }
    return true;
}

static void skip_padding(struct cursor *cursor, uint64_t size)
{
    cursor_skip(cursor, (TAR_BLOCK - size % TAR_BLOCK) % TAR_BLOCK);
}

static void read_prelude(struct cursor *cursor, const struct header *header,
                         struct tar_member *member, struct overrides *said)
{
    uint64_t size = number_in(header->size, sizeof header->size), start = cursor->position;

    if (size > CURSOR_TAKE_MAX)
        cursor_refuse(cursor, "has a tar header larger than the limit of %s",
                      human_size(CURSOR_TAKE_MAX).text);
    const char *text = (const char *)cursor_take(cursor, (size_t)size);
    if (text && header->type == 'L') {
        set_path(member, text, (size_t)size);
        said->path = true;
    }
    if (text && header->type == 'x' && !read_pax(text, (size_t)size, member, said))
        cursor_refuse(cursor, DAMAGED, grouped(start).text);
    skip_padding(cursor, size);
}

/* GNU's map of a sparse file goes on in further blocks, each of which says if it is the last. */
static void skip_sparse_map(struct cursor *cursor, const struct header *header)
{
    enum {
        FLAG_IN_HEADER = 482,
        FLAG_IN_BLOCK = 504
    };

    for (bool more = ((const uint8_t *)header)[FLAG_IN_HEADER]; more;) {
        const uint8_t *block = cursor_take(cursor, TAR_BLOCK);

        more = block && block[FLAG_IN_BLOCK];
    }
}

static void describe(const struct header *header, struct overrides said, struct tar_member *member)
{
    if (!said.path) {
        bool prefixed = memcmp(header->magic, "ustar", sizeof "ustar") == 0 && header->prefix[0];

        set_path(member, header->prefix, prefixed ? sizeof header->prefix : 0);
        buf_puts(&member->path, prefixed ? "/" : "");
        buf_add(&member->path, header->name, strnlen(header->name, sizeof header->name));
    }
    if (!said.size)
        member->size = number_in(header->size, sizeof header->size);
    /* Links, devices and folders have no data, whatever their size. */
    if (header->type >= '1' && header->type <= '6')
        member->size = 0;
    if (said.sparse || header->type == 'S')
        member->kind = TAR_SPARSE;
    else
        member->kind = !header->type || strchr("07", header->type) ? TAR_FILE : TAR_OTHER;
}

bool tar_next(struct cursor *cursor, struct tar_member *member)
{
    struct overrides said = {0};
    struct header header;

    for (int preludes = 0; read_header(cursor, &header); preludes++) {
        if (preludes > TAR_PRELUDES_MAX)
            cursor_refuse(cursor, DAMAGED, grouped(cursor->position - TAR_BLOCK).text);
        if (header.type && strchr("LKxg", header.type)) {
            read_prelude(cursor, &header, member, &said);
            continue;
        }
        describe(&header, said, member);
        if (header.type == 'S')
            skip_sparse_map(cursor, &header);
        if (member->path.failed)
            cursor_out_of_memory(cursor);
        member->start = cursor->position;
        cursor_skip(cursor, member->size);
        skip_padding(cursor, member->size);
        return !cursor->failed;
    }
    return false;
}
