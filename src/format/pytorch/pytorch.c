/* PyTorch's two containers: a zip round a pickle, and the bare pickles of versions before 1.6. */
#include "format/pytorch/pytorch.h"

#include "util/checked.h"
#include "util/text.h"

#define LEGACY_MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
#define LEGACY_MAGIC_AS_TEXT "L119547037146038801333356L\n" /* in protocol 1 */

enum {
    LEGACY_MAGIC_WITHIN = 24, /* it follows PROTO and perhaps FRAME */
    LEGACY_VERSION = 1001,
};

static enum file_role role(const char *name)
{
    /* Much else is called .bin. */
    if (ends_with(name, ".bin"))
        return strstr(name, "pytorch_model") || starts_with(name, "adapter_model") ? ROLE_WEIGHTS
                                                                                   : ROLE_NONE;
    return ends_with_any_case(name, ".pth.tar") || ends_with_any_case(name, ".pt.tar")
               ? ROLE_WEIGHTS
               : ROLE_NONE;
}

/* Whether PyTorch would start a zip with this member. An archive of data can be slow to list. */
static bool starts_as_checkpoint(const uint8_t *head, size_t length)
{
    static const char *const firsts[] = {"/data.pkl", "/version",   "/data/0", "/code/__torch__",
                                         "/extra/",   "/byteorder", "/.data/", "/.format_version"};
    size_t name_length;
    const char *name = zip_first_name(head, length, &name_length);
    const char *inner = memchr(name, '/', name_length);

    for (size_t i = 0; inner && i < COUNT_OF(firsts); i++) {
        if (strlen(firsts[i]) <= name_length - (size_t)(inner - name) &&
            memcmp(inner, firsts[i], strlen(firsts[i])) == 0)
            return true;
    }
    return false;
}

static bool sniff(const struct parse *parse, const uint8_t *head, size_t length)
{
    if (zip_sniff(head, length))
        return !parse->ambiguous || starts_as_checkpoint(head, length);
    if (head_has_at(head, length, 0, LEGACY_MAGIC_AS_TEXT))
        return true;
    return length > 0 && head[0] == 0x80 &&
           head_mentions(head, (size_t)min_u64(length, LEGACY_MAGIC_WITHIN), LEGACY_MAGIC);
}

/* The top folder has the name that the file was saved under, which it may have lost since. */
static const struct zip_entry *find_pickle(const struct zip *zip)
{
    for (size_t i = 0; i < zip->entries.count; i++) {
        const struct zip_entry *entry = &zip->entries.items[i];
        const char *slash = strchr(entry->name, '/');

        if (slash && strcmp(slash, "/data.pkl") == 0 && strlen(entry->name) == entry->name_length)
            return entry;
    }
    return NULL;
}

static int index_members(struct torch *torch, const struct zip_entry *pickle)
{
    size_t folder = pickle->name_length - strlen("data.pkl");

    for (size_t i = 0; i < torch->zip.entries.count; i++) {
        struct zip_entry *entry = &torch->zip.entries.items[i];

        if (entry->name_length < folder || memcmp(entry->name, pickle->name, folder) != 0)
            continue;
        size_t before = torch->members.count;
        if (!map_put(&torch->members, entry->name + folder, entry->name_length - folder, entry))
            return fail_memory(torch->parse->error);
        if (torch->members.count == before)
            return fail(torch->parse->error, "is damaged: its zip has two members named %s",
                        entry->name);
    }
    return 0;
}

static int read_byte_order(struct torch *torch)
{
    struct zip_entry *entry = torch_member(torch, "byteorder");
    struct zip_stream stream;
    char order[8] = "";

    if (!entry)
        return 0;
    zip_stream_open(&stream, &torch->zip, entry, torch->parse->error);
    cursor_read(&stream.cursor, order, (size_t)min_u64(entry->size, sizeof order - 1));
    torch->big_endian = strcmp(order, "big") == 0;
    if (!torch->big_endian && strcmp(order, "little") != 0)
        cursor_refuse(&stream.cursor, "is damaged: its byteorder is neither little nor big");
    zip_stream_close(&stream);
    return cursor_status(&stream.cursor);
}

static struct value *read_zipped_pickle(struct torch *torch)
{
    struct zip_entry *entry = torch_member(torch, "data.pkl");
    struct zip_stream stream;

    if (entry->size > HEADER_BYTES_MAX)
        return fail_null(torch->parse->error,
                         "has a pickle of %s bytes, larger than the limit of %s",
                         grouped(entry->size).text, human_size(HEADER_BYTES_MAX).text);
    zip_stream_open(&stream, &torch->zip, entry, torch->parse->error);
    struct value *root = pickle_read(&torch->pickle, &stream.cursor);
    torch->pickle_damaged = root && zip_stream_damaged(&stream);
    zip_stream_close(&stream);
    return root;
}

struct value *torch_read_zip(struct torch *torch)
{
    const struct zip_entry *pickle = find_pickle(&torch->zip);

    if (!pickle)
        error_set(torch->parse->error, EINVAL,
                  "is a zip with no data.pkl in its top folder, so not a checkpoint "
                  "that torch.save wrote");
    if (!pickle || index_members(torch, pickle) < 0 || read_byte_order(torch) < 0)
        return NULL;
    torch->scripted = torch_member(torch, "constants.pkl") != NULL;
    return read_zipped_pickle(torch);
}

static int add_contents(struct torch *torch, struct value *root)
{
    torch_metadata(torch->parse, root);
    return torch_walk(torch, root) < 0 ? -1 : torch_name_leftovers(torch, root);
}

static int parse_zip(struct torch *torch)
{
    struct parse *parse = torch->parse;

    if (zip_open(&torch->zip, parse->source, parse->start, parse->end, parse->error) < 0)
        return -1;
    if (format_promised(parse->name) != parse->format && !find_pickle(&torch->zip))
        return parse_pass_over(parse, NULL);
    struct value *root = torch_read_zip(torch);
    if (!root || add_contents(torch, root) < 0)
        return -1;
    if (parse->tensors->count == parse->first_tensor && torch_member(torch, "constants/0"))
        return fail(parse->error, "is a frozen TorchScript module, whose weights have no names; "
                                  "use the module from before torch.jit.freeze");
    if (torch->pickle_damaged)
        return parse_distrust(parse,
                              "has a pickle that differs from its CRC-32, so names and shapes may "
                              "be wrong; " DOWNLOAD_AGAIN);
    return 0;
}

/* Five pickles: a magic number, a version, facts about the writer, the object, and storage keys. */
static int parse_legacy(struct torch *torch, struct cursor *cursor)
{
    uint64_t version = 0;

    pickle_read(&torch->pickle, cursor);
    if (!value_u64(pickle_read(&torch->pickle, cursor), &version) || version != LEGACY_VERSION)
        return cursor_fail(cursor, "has an unknown version of PyTorch's legacy layout");
    pickle_read(&torch->pickle, cursor);
    struct value *root = pickle_read(&torch->pickle, cursor);
    const struct value *keys = pickle_read(&torch->pickle, cursor);

    if (!root || !value_is(keys, VALUE_LIST))
        return cursor_fail(cursor, "is damaged: it has no list of storages");
    if (torch_place_storages(torch, keys, cursor->position) < 0)
        return -1;
    return add_contents(torch, root);
}

void torch_close(struct torch *torch)
{
    pickle_free(&torch->pickle);
    zip_close(&torch->zip);
    map_free(&torch->members);
    map_free(&torch->placed);
    map_free(&torch->used);
    map_free(&torch->arrays);
    map_free(&torch->script);
    buf_free(&torch->key);
}

static int parse_pytorch(struct parse *parse)
{
    struct torch torch = {.parse = parse};
    struct cursor cursor =
        cursor_open_header(parse->source, parse->start, parse->end, parse->error);
    int result = -1;

    if (cursor_number(&cursor, 1) == 'P') {
        result = parse_zip(&torch);
    } else if (!cursor.failed) {
        cursor_seek(&cursor, parse->start);
        result = parse_legacy(&torch, &cursor);
    }
    parse->unfinished = torch.zip.cut || (cursor.overran && cursor.end == parse->end);
    cursor_close(&cursor);
    torch_close(&torch);
    return result;
}

const struct format format_pytorch = {
    .name = "pytorch",
    .rank = 3,
    .extensions = "pt pth ckpt ptl",
    .role = role,
    .promise = "a PyTorch checkpoint",
    .long_extension = "pth.tar",
    .shard_extension = "bin",
    .nests = true,
    .sniff = sniff,
    .parse = parse_pytorch,
};
