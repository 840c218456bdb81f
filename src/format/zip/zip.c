/* Finds a zip's directory from its end, and reads it. */
#include "format/zip/zip.h"

#include <stdlib.h>

#include "format/bounds.h"
#include "format/format.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    END_BYTES = 22,
    COMMENT_BYTES_MAX = 65535,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    ENTRY_BYTES = 46,
    EXTRA_ZIP64 = 1,
    FLAG_ENCRYPTED = 1,
    DEFLATE_RATIO_MAX = 1032, /* 258 bytes from two bits */
};

#define DAMAGED "has a damaged zip directory; " DOWNLOAD_AGAIN

struct directory {
    uint64_t count;
    uint64_t size;
    uint64_t start;
    uint64_t end; /* where the records that describe it begin */
};

bool zip_sniff(const uint8_t *head, size_t length)
{
    return length >= 4 && (memcmp(head, "PK\3\4", 4) == 0 || memcmp(head, "PK\5\6", 4) == 0);
}

const char *zip_first_name(const uint8_t *head, size_t length, size_t *name_length)
{
    *name_length = length >= ZIP_LOCAL_BYTES ? load_le16(head + 26) : 0;
    if (range_fits(ZIP_LOCAL_BYTES, *name_length, length))
        return (const char *)head + ZIP_LOCAL_BYTES;
    *name_length = 0;
    return "";
}

bool zip_first_name_has(const uint8_t *head, size_t length, const char *text)
{
    size_t name_length;
    const char *name = zip_first_name(head, length, &name_length);

    return memmem(name, name_length, text, strlen(text)) != NULL;
}

/* Looks in the last "span" bytes for the last end record whose comment fits in the file. */
static bool search_end(struct cursor *cursor, uint64_t span, struct directory *directory)
{
    struct buf tail = {0};
    uint64_t start = cursor->end - min_u64(span, cursor->end);
    bool found = false;

    cursor_seek(cursor, start);
    if (!cursor_append(cursor, &tail, cursor->end - start))
        buf_truncate(&tail, 0);
    for (size_t left = END_BYTES; left <= tail.length && !found; left++) {
        const char *record = tail.data + tail.length - left;

        found = memcmp(record, "PK\5\6", 4) == 0 && load_le16(record + 20) <= left - END_BYTES;
        *directory = (struct directory){load_le16(record + 10), load_le32(record + 12),
                                        load_le32(record + 16), cursor->end - left};
    }
    buf_free(&tail);
    return found;
}

static void read_zip64_end(struct cursor *cursor, struct directory *directory)
{
    if (directory->end < LOCATOR_BYTES)
        return;
    cursor->end = directory->end;
    cursor_seek(cursor, directory->end - LOCATOR_BYTES);
    const uint8_t *locator = cursor_take(cursor, LOCATOR_BYTES);
    if (!locator || memcmp(locator, "PK\6\7", 4) != 0)
        return;
    uint64_t start = load_le64(locator + 8);

    cursor_seek(cursor, start);
    const uint8_t *record = cursor_take(cursor, END64_BYTES);
    if (!record)
        return;
    /* If the record does not reach the locator, the offsets are not this file's. */
    if (memcmp(record, "PK\6\6", 4) != 0 ||
        load_le64(record + 4) != directory->end - LOCATOR_BYTES - start - 12)
        cursor_refuse(cursor, "is damaged, or is several zips joined, as a .distcp file is");
    *directory = (struct directory){load_le64(record + 32), load_le64(record + 40),
                                    load_le64(record + 48), start};
}

static int find_directory(struct zip *zip, struct cursor *cursor, struct directory *directory)
{
    if (!search_end(cursor, END_BYTES, directory) &&
        !search_end(cursor, END_BYTES + COMMENT_BYTES_MAX, directory)) {
        zip->cut = !cursor->failed;
        return cursor_fail(cursor, "is cut short: its zip directory is missing; " DOWNLOAD_AGAIN);
    }
    read_zip64_end(cursor, directory);
    if (directory->start > directory->end || directory->size != directory->end - directory->start)
        return cursor_fail(cursor, DAMAGED);
    if (directory->count > ZIP_ENTRIES_MAX)
        return cursor_fail(cursor, "has more than the limit of %s zip members",
                           grouped(ZIP_ENTRIES_MAX).text);
    if (directory->size > HEADER_BYTES_MAX)
        return cursor_fail(cursor, "has a zip directory larger than the limit of %s",
                           human_size(HEADER_BYTES_MAX).text);
    return cursor_status(cursor);
}

/* The zip64 field holds, in this order, just those numbers that overflowed. */
static void read_extra(struct cursor *cursor, uint64_t length, struct zip_entry *entry)
{
    uint64_t *const numbers[] = {&entry->size, &entry->packed, &entry->header};
    const uint8_t *extra = cursor_take(cursor, (size_t)length);

    while (extra && length >= 4) {
        uint64_t size = min_u64(load_le16(extra + 2), length - 4), used = 0;

        for (size_t i = 0; load_le16(extra) == EXTRA_ZIP64 && i < COUNT_OF(numbers); i++) {
            if (*numbers[i] == UINT32_MAX && used + 8 <= size) {
                *numbers[i] = load_le64(extra + 4 + used);
                used += 8;
            }
        }
        extra += 4 + size;
        length -= 4 + size;
    }
}

static void read_entry(struct zip *zip, struct cursor *cursor)
{
    const uint8_t *record = cursor_take(cursor, ENTRY_BYTES);

    if (!record || memcmp(record, "PK\1\2", 4) != 0) {
        cursor_refuse(cursor, DAMAGED);
        return;
    }
    struct zip_entry entry = {
        .flags = load_le16(record + 8),
        .method = load_le16(record + 10),
        .crc = load_le32(record + 16),
        .packed = load_le32(record + 20),
        .size = load_le32(record + 24),
        .name_length = load_le16(record + 28),
        .header = load_le32(record + 42),
    };
    uint16_t extra = load_le16(record + 30), comment = load_le16(record + 32);
    const uint8_t *name = cursor_take(cursor, entry.name_length);

    entry.name = name ? arena_text(&zip->names, (const char *)name, entry.name_length) : NULL;
    read_extra(cursor, extra, &entry);
    cursor_skip(cursor, comment);
    if (!entry.name || !VEC_PUSH(&zip->entries, entry))
        cursor_out_of_memory(cursor);
}

static int compare_headers(const void *left, const void *right)
{
    const struct zip_entry *a = left, *b = right;

    return (a->header > b->header) - (a->header < b->header);
}

/* No member may reach into the next, which also rules out many members made of the same bytes. */
static void set_limits(struct zip *zip, uint64_t start, uint64_t limit)
{
    VEC_SORT(&zip->entries, compare_headers);
    for (size_t i = zip->entries.count; i-- > 0;) {
        struct zip_entry *entry = &zip->entries.items[i];

        entry->limit = start + limit;
        limit = min_u64(limit, entry->header);
        entry->header = start + limit;
    }
}

struct within {
    const struct zip *zip;
    uint64_t start;
};

/* A zip's own offsets count from its start. */
static int fetch_within(void *context, uint64_t offset, size_t length, void *out,
                        struct error *error)
{
    const struct within *within = context;

    return within->zip->fetch(within->zip->context, within->start + offset, length, out, error);
}

static int read_directory(struct zip *zip, uint64_t start, uint64_t end, struct error *error)
{
    struct within within = {zip, start};
    struct cursor cursor = cursor_over(fetch_within, &within, 0, end - start, error);
    struct directory directory = {0};

    cursor.overrun = DAMAGED;
    if (find_directory(zip, &cursor, &directory) == 0) {
        cursor.position = directory.start;
        cursor.end = directory.end;
        while (!cursor.failed && cursor.position < cursor.end &&
               zip->entries.count < ZIP_ENTRIES_MAX)
            read_entry(zip, &cursor);
        /* Some writers let the 16-bit count wrap. */
        if (cursor.position != cursor.end ||
            (uint16_t)zip->entries.count != (uint16_t)directory.count)
            cursor_refuse(&cursor, DAMAGED);
        set_limits(zip, start, directory.start);
    }
    cursor_close(&cursor);
    return cursor_status(&cursor);
}

int zip_open(struct zip *zip, struct source *source, uint64_t start, uint64_t end,
             struct error *error)
{
    *zip = (struct zip){.source = source, .fetch = fetch_header, .context = source};
    return read_directory(zip, start, end, error);
}

int zip_open_over(struct zip *zip, struct source *source, cursor_fetch fetch, void *context,
                  uint64_t size, struct error *error)
{
    *zip = (struct zip){.source = source, .fetch = fetch, .context = context};
    return read_directory(zip, 0, size, error);
}

void zip_close(struct zip *zip)
{
    arena_free(&zip->names);
    free(zip->entries.items);
    *zip = (struct zip){0};
}

const char *zip_fault(const struct zip_entry *entry)
{
    uint64_t head = (uint64_t)ZIP_LOCAL_BYTES + entry->name_length;

    if (entry->flags & FLAG_ENCRYPTED)
        return "is encrypted";
    if (entry->method != ZIP_STORED && entry->method != ZIP_DEFLATED)
        return "is compressed by a method other than deflate, which is not supported";
    if (!range_fits(entry->header, head, entry->limit) ||
        !range_fits(entry->header + head, entry->packed, entry->limit))
        return "runs past its place in the zip";
    if (entry->method == ZIP_STORED ? entry->size != entry->packed
                                    : entry->size / DEFLATE_RATIO_MAX > entry->packed)
        return "has a size that its bytes in the zip cannot give";
    if (!expansion_allowed(entry->packed, entry->size))
        return "is deflated past " EXPANSION_LIMIT_TEXT;
    return NULL;
}
