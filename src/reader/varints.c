/* Protobuf varints as fixed-size integers. Preparing notes where each group of them starts. */
#include "reader/layout.h"
#include "reader/support.h"
#include "util/checked.h"
#include "util/text.h"

enum {
    GROUP = 4096,
    INPUT_BYTES = 16 * 1024,
    VARINT_BITS_MAX = 70, /* ten bytes of seven */
};

struct varints {
    struct unit_reader units;
    const struct reader *packed;
    const char *name;
    struct survey *survey;
    uint64_t count;
    uint64_t *starts;
};

struct scanner {
    const struct varints *varints;
    struct read_ctx *ctx;
    uint64_t offset; /* of the next byte */
    const uint8_t *next;
    size_t left;
    uint8_t input[INPUT_BYTES];
};

static struct scanner *scanner_push(const struct varints *varints, struct read_ctx *ctx,
                                    uint64_t offset)
{
    struct scanner *scanner = read_ctx_push(ctx, sizeof *scanner);

    if (scanner) {
        scanner->varints = varints;
        scanner->ctx = ctx;
        scanner->offset = offset;
        scanner->left = 0;
    }
    return scanner;
}

static int too_few(const struct varints *varints, struct error *error)
{
    return fail(error, "%s: holds fewer than the %s numbers that its shape needs", varints->name,
                grouped(varints->count).text);
}

static int refill(struct scanner *scanner, struct error *error)
{
    const struct reader *packed = scanner->varints->packed;

    if (scanner->offset >= packed->size)
        return too_few(scanner->varints, error);
    scanner->left = (size_t)min_u64(INPUT_BYTES, packed->size - scanner->offset);
    scanner->next = scanner->input;
    return reader_read(packed, scanner->ctx, scanner->offset, scanner->left, scanner->input, error);
}

static int scan(struct scanner *scanner, uint64_t *value, struct error *error)
{
    *value = 0;
    for (unsigned shift = 0; shift < VARINT_BITS_MAX; shift += 7) {
        if (scanner->left == 0 && refill(scanner, error) < 0)
            return -1;
        uint8_t byte = *scanner->next++;
        scanner->left--;
        scanner->offset++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return 0;
    }
    return fail(error, "%s: holds a number of more than ten bytes", scanner->varints->name);
}

static int varints_fill(const struct reader *self, struct read_ctx *ctx, uint64_t first,
                        size_t count, uint8_t *out, struct error *error)
{
    const struct varints *varints = (const struct varints *)self;
    size_t unit = varints->units.unit_bytes;
    int result = 0;

    if (varints->count > varints->packed->size)
        return too_few(varints, error);
    if (!varints->survey->passed)
        return fail_code(error, EIO, "%s: was read before it was checked", varints->name);
    struct scanner *scanner = scanner_push(varints, ctx, varints->starts[first / GROUP]);
    if (!scanner)
        return fail_memory(error);
    for (uint64_t i = first - first % GROUP; result == 0 && i < first + count; i++) {
        uint64_t value;

        result = scan(scanner, &value, error);
        if (i >= first)
            memcpy(out + (i - first) * unit, &value, unit);
    }
    read_ctx_pop(ctx);
    return result;
}

static int survey_varints(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    const struct varints *varints = (const struct varints *)self;
    int result = 0;

    if (varints->count > varints->packed->size)
        return too_few(varints, error);
    struct scanner *scanner = scanner_push(varints, ctx, 0);
    if (!scanner)
        return fail_memory(error);
    for (uint64_t i = 0; result == 0 && i < varints->count; i++) {
        uint64_t value;

        if (i % GROUP == 0)
            varints->starts[i / GROUP] = scanner->offset;
        result = scan(scanner, &value, error);
    }
    if (result == 0 && scanner->offset < varints->packed->size)
        result = fail(error, "%s: holds more than the %s numbers that its shape needs",
                      varints->name, grouped(varints->count).text);
    read_ctx_pop(ctx);
    return result;
}

static int varints_prepare(const struct reader *self, struct read_ctx *ctx, struct error *error)
{
    const struct varints *varints = (const struct varints *)self;

    return survey_once(varints->survey, survey_varints, self, ctx, error);
}

static int varints_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    const struct reader *packed = ((const struct varints *)self)->packed;

    (void)offset, (void)length;
    return visit(context, packed, 0, packed->size, error);
}

const struct reader *reader_varints(struct arena *arena, const struct reader *packed,
                                    uint64_t count, size_t element_bytes, const char *name)
{
    static const struct reader_ops ops = {
        .read = unit_read,
        .parts = varints_parts,
        .prepare = varints_prepare,
    };

    if (!packed || !name || element_bytes > sizeof(uint64_t))
        return NULL;
    /* A number takes at least a byte, so the table is sized by the file and not by its word. */
    size_t groups = (size_t)divide_up(min_u64(count, packed->size), GROUP);
    struct varints varints = {
        .units = {{&ops, count * element_bytes}, varints_fill, (uint32_t)element_bytes, 8 * GROUP},
        .packed = packed,
        .name = arena_string(arena, name),
        .survey = survey_new(arena),
        .count = count,
        .starts = arena_array(arena, groups, sizeof *varints.starts),
    };
    if (!varints.name || !varints.survey || !varints.starts)
        return NULL;
    return arena_copy(arena, &varints, sizeof varints);
}
