/* Weight files inside a plain tar, as in NeMo's .nemo. Each is a range for its own parser. */
#include <stdlib.h>
#include <string.h>

#include "format/bounds.h"
#include "format/entry.h"
#include "format/tar/members.h"
#include "util/map.h"
#include "util/path.h"
#include "util/text.h"

enum {
    /* Data sets come in tars too, and must not make a mount slow. */
    TAR_MEMBERS_MAX = 4096,
    TAR_MEMBERS_BEFORE_WEIGHTS = 256,
};

/* A member with a name that is given to weights. */
struct candidate {
    const char *path;
    const char *stem;    /* its path without extension or shard number, with dots for slashes */
    unsigned *with_stem; /* how many members have it */
    uint64_t start;
    uint64_t size;
    bool sparse;
    size_t first_tensor;
    size_t end_tensor;
};

struct archive {
    struct parse *parse;
    bool promised; /* by its name, to hold weights */
    bool early_pytorch;
    const struct format *folder_format; /* of a folder in it that is one checkpoint */
    VEC(struct candidate *) candidates;
    struct map by_path;
    struct map by_stem; /* to such a count */
    struct arena scratch;
};

static bool is_gzip(const uint8_t *head, size_t length)
{
    return length >= 2 && head[0] == 0x1f && head[1] == 0x8b;
}

static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    return tar_sniff(head, length) ||
           (is_gzip(head, length) && is_one_of(path_extension(parse->name), "nemo"));
}

static const char *stem_of(struct arena *arena, const char *path)
{
    const char *name = path_name(path);
    struct name_parts parts;
    char *stem = format_split_name(arena, name, &parts)
                     ? arena_printf(arena, "%.*s%s", (int)(name - path), path, parts.stem)
                     : NULL;

    for (char *slash = stem; slash && (slash = strchr(slash, '/'));)
        *slash = '.';
    return stem;
}

/* False when memory runs out. */
static bool count_stem(struct archive *archive, struct candidate *candidate)
{
    unsigned *count = map_find(&archive->by_stem, candidate->stem);

    if (!count && (!(count = arena_alloc(&archive->scratch, sizeof *count)) ||
                   !map_add(&archive->by_stem, candidate->stem, count)))
        return false;
    ++*count;
    candidate->with_stem = count;
    return true;
}

/* As when the archive is unpacked, a later member replaces one of the same path. */
static bool add_candidate(struct archive *archive, const char *path,
                          const struct tar_member *member)
{
    struct arena *scratch = &archive->scratch;
    struct candidate *candidate = map_find(&archive->by_path, path);

    if (!candidate) {
        candidate = arena_alloc(scratch, sizeof *candidate);
        if (!candidate || !(candidate->path = arena_string(scratch, path)) ||
            !(candidate->stem = stem_of(scratch, candidate->path)) ||
            !count_stem(archive, candidate) ||
            !map_add(&archive->by_path, candidate->path, candidate) ||
            !VEC_PUSH(&archive->candidates, candidate))
            return false;
    }
    candidate->start = member->start;
    candidate->size = member->size;
    candidate->sparse = member->kind == TAR_SPARSE;
    return true;
}

/* False when memory runs out. */
static bool consider(struct archive *archive, const struct tar_member *member)
{
    const char *path = buf_text(&member->path), *name = path_name(path);
    enum file_role role = format_role(name);

    if (member->kind == TAR_OTHER)
        return true;
    while (path[0] == '/' || starts_with(path, "./"))
        path++;
    archive->early_pytorch |= strcmp(path, "storages") == 0;
    if (!archive->folder_format)
        archive->folder_format = format_folder_marked_by(name);
    return (role != ROLE_WEIGHTS && role != ROLE_AMBIGUOUS) || add_candidate(archive, path, member);
}

/* Returns 1, 0 if the archive is not one of weights, or -1. */
static int find_candidates(struct archive *archive)
{
    struct parse *parse = archive->parse;
    struct cursor cursor = cursor_open(parse->source, parse->start, parse->end, parse->error);
    struct tar_member member = {0};
    bool hopeless = false;

    cursor.overrun = "is cut short: the tar archive has no end; " DOWNLOAD_AGAIN;
    for (size_t count = 1; !hopeless && tar_next(&cursor, &member); count++) {
        if (!consider(archive, &member))
            cursor_out_of_memory(&cursor);
        hopeless =
            !archive->promised &&
            count > (archive->candidates.count ? TAR_MEMBERS_MAX : TAR_MEMBERS_BEFORE_WEIGHTS);
        if (archive->promised && count > TAR_MEMBERS_MAX)
            cursor_refuse(&cursor, "has more than the limit of %s tar members",
                          grouped(TAR_MEMBERS_MAX).text);
    }
    /* The member that the archive ends in may be the one that tells what it is. */
    if (cursor.overran && !consider(archive, &member))
        parse->error->code = ENOMEM;
    cursor_close(&cursor);
    buf_free(&member.path);
    if (cursor.failed && parse->error->code != EINVAL)
        return -1;
    if (hopeless || (!archive->promised && !archive->folder_format && !archive->candidates.count))
        return 0;
    parse->unfinished = cursor.overran;
    return cursor.failed ? -1 : 1;
}

/* A member that cannot be read leaves the others. */
static int parse_member(struct archive *archive, struct candidate *candidate)
{
    struct parse *parse = archive->parse;
    struct parse member =
        parse_of_member(parse, path_name(candidate->path), candidate->start, candidate->size);
    struct error *error = parse->error;

    candidate->first_tensor = parse->tensors->count;
    int result = candidate->sparse
                     ? fail(error, "is stored sparse, which is not supported; unpack it")
                     : format_parse_binary(&member);
    candidate->end_tensor = parse->tensors->count;
    if (parse->metadata.length == 0 && candidate->end_tensor > candidate->first_tensor) {
        buf_free(&parse->metadata);
        parse->metadata = member.metadata;
    } else {
        buf_free(&member.metadata);
    }
    if (result < 0 && error->code != EINVAL)
        return -1;
    parse->incomplete |= result < 0 || member.incomplete;
    if (result < 0)
        parse_report(parse, member.unfinished ? PROBLEM_UNFINISHED : PROBLEM_NOTE, "%.200s: %s",
                     candidate->path, error->text);
    if (parse->tensors->count - parse->first_tensor > TENSOR_COUNT_MAX)
        return fail(error, "has more than the limit of %s tensors", grouped(TENSOR_COUNT_MAX).text);
    return 0;
}

/* Whether the members that gave tensors are more than one file, or the shards of one. */
static bool holds_several(const struct archive *archive)
{
    const struct candidate *first = NULL;
    struct shard_number shard;

    for (size_t i = 0; i < archive->candidates.count; i++) {
        const struct candidate *next = archive->candidates.items[i];

        if (next->end_tensor == next->first_tensor)
            continue;
        if (first && (strcmp(first->stem, next->stem) != 0 ||
                      strcmp(path_extension(first->path), path_extension(next->path)) != 0 ||
                      !find_shard_number(path_name(next->path), &shard)))
            return true;
        first = next;
    }
    return false;
}

static int prefix_names(struct archive *archive, const struct candidate *candidate)
{
    struct parse *parse = archive->parse;
    size_t prefix = strlen(candidate->stem) + 1;

    for (size_t i = candidate->first_tensor; i < candidate->end_tensor; i++) {
        struct tensor *tensor = &parse->tensors->items[i];
        size_t length = prefix + tensor->name_length;

        parse->name_bytes += length;
        if (length > TENSOR_NAME_MAX || parse->name_bytes > NAME_BYTES_MAX)
            return fail(parse->error, "has tensor names longer than the limit");
        char *name = arena_alloc(parse->arena, length + 1);
        if (!name)
            return fail_memory(parse->error);
        memcpy(name, candidate->stem, prefix - 1);
        name[prefix - 1] = '.';
        memcpy(name + prefix, tensor->name, tensor->name_length);
        tensor->name = name;
        tensor->name_length = (uint32_t)length;
    }
    return 0;
}

/* A member named as one of N shards needs the others. */
static void report_lost_shards(struct archive *archive)
{
    for (size_t i = 0; i < archive->candidates.count; i++) {
        const struct candidate *candidate = archive->candidates.items[i];
        struct shard_number shard;

        if (candidate->end_tensor > candidate->first_tensor &&
            find_shard_number(path_name(candidate->path), &shard) &&
            *candidate->with_stem < shard.total) {
            archive->parse->incomplete = true;
            parse_problem(archive->parse, "holds only %u of the %u shards of %.200s",
                          *candidate->with_stem, shard.total, candidate->stem);
            return;
        }
    }
}

static int parse_members(struct archive *archive)
{
    struct parse *parse = archive->parse;

    if (archive->folder_format)
        return fail(parse->error,
                    "holds a checkpoint that is a folder (%s), which is not supported within a "
                    "tar; unpack it",
                    archive->folder_format->name);
    for (size_t i = 0; i < archive->candidates.count; i++) {
        if (parse_member(archive, archive->candidates.items[i]) < 0)
            return -1;
    }
    report_lost_shards(archive);
    for (size_t i = 0, count = holds_several(archive) ? archive->candidates.count : 0; i < count;
         i++) {
        if (prefix_names(archive, archive->candidates.items[i]) < 0)
            return -1;
    }
    if (parse->tensors->count > parse->first_tensor || parse->incomplete)
        return 0;
    if (archive->early_pytorch)
        return fail(parse->error, "is a tar archive, as the earliest PyTorch wrote, which is not "
                                  "supported; load it and save it again");
    if (archive->promised)
        return fail(parse->error, "is a tar archive that holds no weight file");
    return parse_pass_over(parse, NULL);
}

static int parse_tar(struct parse *parse)
{
    struct archive archive = {parse, .promised = format_promised(parse->name) != NULL};
    uint8_t magic[2];

    if (source_read_header(parse->source, parse->start, sizeof magic, magic, parse->error) < 0)
        return -1;
    if (is_gzip(magic, sizeof magic))
        return fail(parse->error,
                    "is a compressed tar, as older NeMo wrote, which is not supported; "
                    "unpack it with \"tar xf\"");
    int result = find_candidates(&archive);
    if (result == 0)
        parse_pass_over(parse, NULL);
    if (result > 0)
        result = parse_members(&archive);
    free(archive.candidates.items);
    map_free(&archive.by_path);
    map_free(&archive.by_stem);
    arena_free(&archive.scratch);
    return result;
}

const struct format format_tar = {
    .name = "tar",
    .rank = 123,
    .extensions = "nemo",
    .promise = "a NeMo archive",
    .sniff = sniff,
    .parse = parse_tar,
};
