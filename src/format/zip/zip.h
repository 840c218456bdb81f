/* The zip container of PyTorch and NumPy: stored or deflated members, with zip64. */
#ifndef FORMAT_ZIP_ZIP_H
#define FORMAT_ZIP_ZIP_H

#include <zlib.h>

#include "format/cursor.h"
#include "reader/checksum.h"

enum {
    ZIP_STORED = 0,
    ZIP_DEFLATED = 8,
    ZIP_LOCAL_BYTES = 30, /* a local header, before its name and extra field */
};

struct zip_entry {
    const char *name; /* followed by a NUL */
    uint16_t name_length;
    uint16_t method;
    uint16_t flags;
    uint32_t crc;
    uint64_t size;
    uint64_t packed;
    uint64_t header;           /* where its local header is */
    uint64_t limit;            /* where the next one, or the directory, is */
    uint64_t start;            /* where its data is; 0 until a stream has been opened on it */
    const struct reader *data; /* kept by zip_reader */
};

struct zip {
    struct source *source;
    cursor_fetch fetch; /* reads its headers */
    void *context;
    bool cut; /* it could not be opened, for lack of its end */
    struct arena names;
    VEC(struct zip_entry) entries; /* in the order of their data */
};

bool zip_sniff(const uint8_t *head, size_t length);
/* The name of the first member, which is empty if it does not lie within these bytes. */
const char *zip_first_name(const uint8_t *head, size_t length, size_t *name_length);
bool zip_first_name_has(const uint8_t *head, size_t length, const char *text);
/*
 * Reads the directory alone, of a zip that is [start, end) of a file. The entries' places count
 * from the start of the file. Close the zip whatever happens.
 */
int zip_open(struct zip *zip, struct source *source, uint64_t start, uint64_t end,
             struct error *error);
/*
 * The same for a zip of "size" bytes that fetch gives, which lies in the source in some other way.
 * Before zip_reader, the caller finds the start of the entry, and sets its data from that.
 */
int zip_open_over(struct zip *zip, struct source *source, cursor_fetch fetch, void *context,
                  uint64_t size, struct error *error);
void zip_close(struct zip *zip);

/* Why a member cannot be read, as in "is encrypted", or NULL. */
const char *zip_fault(const struct zip_entry *entry);

/* The CRC-32 of a member that lies within this range of its file. */
struct checksum zip_checksum(const struct zip_entry *entry, uint64_t offset, uint64_t length);
/*
 * The content of a member with no fault. Its local header is read, and its CRC-32 checked, when it
 * is first opened.
 */
const struct reader *zip_reader(struct arena *arena, const struct zip *zip,
                                struct zip_entry *entry);

/* Reads the content of a member that is part of the header. It must not be moved or skipped in. */
struct zip_stream {
    struct cursor cursor;

    struct cursor packed;
    const struct zip_entry *entry;
    const struct zip *zip;
    z_stream inflater;
    bool inflating;
    uint32_t crc;
    uint64_t fetched;
};

/* A failure shows in stream->cursor. Close the stream whatever happens. */
void zip_stream_open(struct zip_stream *stream, const struct zip *zip, struct zip_entry *entry,
                     struct error *error);
/* Whether all of the member has been read, and differs from its CRC-32. */
bool zip_stream_damaged(const struct zip_stream *stream);
void zip_stream_close(struct zip_stream *stream);
/* Reads the local header alone, which sets entry->start. */
int zip_find_start(const struct zip *zip, struct zip_entry *entry, struct error *error);

#endif
