#include "reader/checksum.h"

#include <zlib.h>

#include "reader/support.h"
#include "util/checked.h"

#define CASTAGNOLI_REFLECTED 0x82f63b78u

enum {
    PASS_BYTES = 4 * BLOCK_BYTES
};

/* effects[n][b] is what the byte b does to the checksum when n bytes follow it. */
static uint32_t effects[8][256];

static void fill_effects(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t sum = byte;

        for (size_t after = 0; after < COUNT_OF(effects); after++) {
            for (int bit = 0; bit < 8; bit++)
                sum = sum >> 1 ^ (sum & 1 ? CASTAGNOLI_REFLECTED : 0);
            effects[after][byte] = sum;
        }
    }
}

uint32_t crc32c(uint32_t sum, const void *bytes, size_t length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const uint8_t *at = bytes;

    pthread_once(&once, fill_effects);
    sum = ~sum;
    for (; length >= 8; at += 8, length -= 8) {
        uint32_t first = load_le32(at) ^ sum;

        sum = effects[3][at[4]] ^ effects[2][at[5]] ^ effects[1][at[6]] ^ effects[0][at[7]] ^
              effects[7][first & 255] ^ effects[6][first >> 8 & 255] ^
              effects[5][first >> 16 & 255] ^ effects[4][first >> 24];
    }
    for (; length > 0; at++, length--)
        sum = sum >> 8 ^ effects[0][(sum ^ *at) & 255];
    return ~sum;
}

uint32_t crc32_zip(uint32_t sum, const void *bytes, size_t length)
{
    return (uint32_t)crc32_z(sum, bytes, length);
}

struct checksummed {
    struct reader reader;
    const struct reader *inner;
    checksum_fn checksum;
    uint32_t expected;
    const char *complaint;
    struct survey *survey;
};

static const struct checksummed *checksummed_of(const struct reader *reader)
{
    return (const struct checksummed *)reader;
}

static int survey_checksum(const struct reader *reader, struct read_ctx *ctx, struct error *error)
{
    const struct checksummed *self = checksummed_of(reader);
    uint8_t *room = read_ctx_push(ctx, PASS_BYTES);
    uint32_t sum = 0;
    int result = 0;

    if (!room)
        return fail_memory(error);
    for (uint64_t done = 0; done < reader->size && result == 0; done += PASS_BYTES) {
        size_t step = (size_t)min_u64(reader->size - done, PASS_BYTES);

        result = reader_read(self->inner, ctx, done, step, room, error);
        if (result == 0)
            sum = self->checksum(sum, room, step);
    }
    read_ctx_pop(ctx);
    return result < 0 || sum == self->expected ? result : fail(error, "%s", self->complaint);
}

static int checksummed_prepare(const struct reader *reader, struct read_ctx *ctx,
                               struct error *error)
{
    const struct checksummed *self = checksummed_of(reader);

    return survey_once(self->survey, survey_checksum, reader, ctx, error);
}

static int checksummed_read(const struct reader *reader, struct read_ctx *ctx, uint64_t offset,
                            size_t length, uint8_t *out, struct error *error)
{
    return reader_read(checksummed_of(reader)->inner, ctx, offset, length, out, error);
}

static int checksummed_parts(const struct reader *reader, uint64_t offset, uint64_t length,
                             reader_visit visit, void *context, struct error *error)
{
    (void)offset, (void)length;
    return visit(context, checksummed_of(reader)->inner, 0, reader->size, error);
}

static enum locate_result checksummed_locate(const struct reader *reader, enum locate_mode mode,
                                             struct place *place)
{
    return reader_locate(checksummed_of(reader)->inner, mode, place);
}

const struct reader *reader_checksummed(struct arena *arena, const struct reader *inner,
                                        checksum_fn checksum, uint32_t expected,
                                        const char *complaint)
{
    static const struct reader_ops ops = {
        .read = checksummed_read,
        .parts = checksummed_parts,
        .prepare = checksummed_prepare,
        .locate = checksummed_locate,
    };

    if (!inner)
        return NULL;
    struct checksummed self = {
        .reader = {&ops, inner->size},
        .inner = inner,
        .checksum = checksum,
        .expected = expected,
        .complaint = arena_string(arena, complaint),
        .survey = survey_new(arena),
    };
    return self.complaint && self.survey ? arena_copy(arena, &self, sizeof self) : NULL;
}
