/* The content of a zip's members: as readers for tensors, and as streams for headers. */
#include <stdatomic.h>

#include "format/format.h"
#include "format/zip/zip.h"
#include "reader/layout.h"
#include "util/checked.h"

/*
 * A member's bytes as they lie in the file. Only its local header says where they start, and
 * reading thousands of those, scattered over gigabytes, would make every mount slow.
 */
struct member {
    struct reader reader;
    struct source *source;
    uint64_t header;
    uint64_t limit;
    uint16_t name_length;
    uint16_t method;
    _Atomic uint64_t start; /* 0 until it has been prepared */
};

static struct member *member_of(const struct reader *reader)
{
    return (struct member *)reader;
}

static void describe(struct member *member, const struct zip *zip, const struct zip_entry *entry)
{
    member->reader.size = entry->packed;
    member->source = zip->source;
    member->header = entry->header;
    member->limit = entry->limit;
    member->name_length = entry->name_length;
    member->method = entry->method;
}

/* Where the data starts, or 0 if the local header is not the one that the directory describes. */
static uint64_t data_start(const struct member *member, const uint8_t local[ZIP_LOCAL_BYTES])
{
    uint64_t start = member->header + ZIP_LOCAL_BYTES + member->name_length + load_le16(local + 28);
    bool agrees = memcmp(local, "PK\3\4", 4) == 0 && load_le16(local + 8) == member->method &&
                  load_le16(local + 26) == member->name_length &&
                  range_fits(start, member->reader.size, member->limit);

    return agrees ? start : 0;
}

static int member_needs(const struct reader *self, uint64_t offset, uint64_t length,
                        need_list *needs, struct error *error)
{
    struct member *member = member_of(self);
    uint64_t start = member->start, header = member->header;

    /* A deflated member is inflated as soon as it has been found. */
    if (member->method == ZIP_DEFLATED)
        return need_add(needs, member->source, NEED_DATA, header, member->limit - header, error);
    if (need_add(needs, member->source, NEED_DATA, header, ZIP_LOCAL_BYTES, error) < 0)
        return -1;
    return start ? need_add(needs, member->source, NEED_DATA, start + offset, length, error) : 0;
}

static int member_prepare(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    struct member *member = member_of(self);
    uint8_t local[ZIP_LOCAL_BYTES];

    if (member->start)
        return 0;
    if (source_read(member->source, read_ctx_io(ctx), member->header, sizeof local, local, error) <
        0)
        return -1;
    uint64_t start = data_start(member, local);
    if (start == 0)
        return fail(error,
                    "%s: is damaged: a zip member is not where the directory says; " DOWNLOAD_AGAIN,
                    source_path(member->source));
    member->start = start;
    return 0;
}

static int member_read(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                       size_t length, uint8_t *out, struct error *error)
{
    struct member *member = member_of(self);

    if (member_prepare(self, ctx, error) < 0)
        return -1;
    return source_read(member->source, read_ctx_io(ctx), member->start + offset, length, out,
                       error);
}

static enum locate_result member_locate(const struct reader *self, enum locate_mode mode,
                                        struct place *place)
{
    struct member *member = member_of(self);
    uint8_t local[ZIP_LOCAL_BYTES];
    struct error error;

    *place = (struct place){member->source, member->start};
    if (place->offset == 0 && mode == LOCATE_UNVERIFIED) {
        if (source_read_unverified(member->source, member->header, sizeof local, local, &error) < 0)
            source_note_io_error(member->source, "the offsets of its tensors", &error);
        else
            place->offset = data_start(member, local);
    }
    return place->offset ? LOCATE_FOUND : LOCATE_LATER;
}

static const struct reader *packed_reader(struct arena *arena, const struct zip *zip,
                                          const struct zip_entry *entry)
{
    static const struct reader_ops ops = {.read = member_read,
                                          .needs = member_needs,
                                          .prepare = member_prepare,
                                          .locate = member_locate};

    if (entry->start)
        return reader_slice(arena, zip->source, entry->start, entry->packed);
    struct member *member = arena_alloc(arena, sizeof *member);
    if (!member)
        return NULL;
    member->reader.ops = &ops;
    describe(member, zip, entry);
    return &member->reader;
}

struct checksum zip_checksum(const struct zip_entry *entry, uint64_t offset, uint64_t length)
{
    /* torch.save writes 0 when it is told not to compute CRCs. */
    return (struct checksum){offset, length, entry->crc ? CHECKSUM_CRC32 : CHECKSUM_NONE,
                             entry->crc};
}

const struct reader *zip_reader(struct arena *arena, const struct zip *zip, struct zip_entry *entry)
{
    struct error name;

    if (entry->data)
        return entry->data;
    const struct reader *bytes = packed_reader(arena, zip, entry);
    if (entry->method == ZIP_DEFLATED) {
        error_set(&name, 0, "%s: %s", source_path(zip->source), entry->name);
        bytes = reader_inflate(arena, bytes, entry->size, name.text);
    }
    entry->data =
        reader_with_checksum(arena, bytes, zip->source,
                             zip_checksum(entry, entry->header, entry->limit - entry->header));
    return entry->data;
}

static int inflate_some(struct zip_stream *stream, size_t length, void *out, struct error *error)
{
    z_stream *inflater = &stream->inflater;

    inflater->next_out = out;
    inflater->avail_out = (uInt)length;
    while (inflater->avail_out > 0) {
        if (inflater->avail_in == 0 && stream->packed.position < stream->packed.end) {
            size_t available = 0;

            inflater->next_in = (Bytef *)cursor_take_some(&stream->packed, &available);
            inflater->avail_in = (uInt)available;
            if (!inflater->next_in)
                return -1;
        }
        int status = inflate(inflater, Z_NO_FLUSH);
        if (status == Z_MEM_ERROR)
            return fail_memory(error);
        if (status != Z_OK && inflater->avail_out > 0)
            return fail(error, "is damaged: %s does not inflate; " DOWNLOAD_AGAIN,
                        stream->entry->name);
    }
    return 0;
}

static int stream_fetch(void *context, uint64_t offset, size_t length, void *out,
                        struct error *error)
{
    struct zip_stream *stream = context;

    if ((stream->inflating
             ? inflate_some(stream, length, out, error)
             : stream->zip->fetch(stream->zip->context, offset, length, out, error)) < 0)
        return -1;
    stream->crc = crc32_zip(stream->crc, out, length);
    stream->fetched += length;
    return 0;
}

static void find_start(struct zip_stream *stream, const struct zip *zip, struct zip_entry *entry)
{
    struct cursor *packed = &stream->packed;
    const char *fault = zip_fault(entry);
    struct member member;

    if (fault)
        cursor_refuse(packed, "%s %s", entry->name, fault);
    describe(&member, zip, entry);
    const uint8_t *local = cursor_take(packed, ZIP_LOCAL_BYTES);
    entry->start = local ? data_start(&member, local) : 0;
    if (entry->start == 0)
        cursor_refuse(packed, "is damaged: %s is not where the zip directory says; " DOWNLOAD_AGAIN,
                      entry->name);
}

void zip_stream_open(struct zip_stream *stream, const struct zip *zip, struct zip_entry *entry,
                     struct error *error)
{
    struct cursor *packed = &stream->packed;

    *stream = (struct zip_stream){
        .packed = cursor_over(zip->fetch, zip->context, entry->header,
                              entry->header + ZIP_LOCAL_BYTES, error),
        .cursor = {.failed = true, .error = error},
        .entry = entry,
        .zip = zip,
    };
    find_start(stream, zip, entry);
    if (!packed->failed && entry->method == ZIP_DEFLATED) {
        stream->inflating = inflateInit2(&stream->inflater, -MAX_WBITS) == Z_OK;
        if (!stream->inflating)
            cursor_out_of_memory(packed);
    }
    if (packed->failed)
        return;
    packed->position = entry->start;
    packed->end = entry->start + min_u64(entry->packed, HEADER_BYTES_MAX);
    stream->cursor =
        cursor_over(stream_fetch, stream, entry->start, entry->start + entry->size, error);
    stream->cursor.overrun = "is damaged: a header runs past the end of its zip member";
}

bool zip_stream_damaged(const struct zip_stream *stream)
{
    const struct zip_entry *entry = stream->entry;

    return stream->fetched == entry->size && entry->crc != 0 && entry->crc != stream->crc;
}

void zip_stream_close(struct zip_stream *stream)
{
    if (stream->inflating)
        inflateEnd(&stream->inflater);
    cursor_close(&stream->packed);
    cursor_close(&stream->cursor);
}

int zip_find_start(const struct zip *zip, struct zip_entry *entry, struct error *error)
{
    struct zip_stream stream;

    zip_stream_open(&stream, zip, entry, error);
    zip_stream_close(&stream);
    return cursor_status(&stream.cursor);
}
