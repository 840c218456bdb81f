#include "format/unsupported.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#include "source/lfs.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

/* What downloaders add to a name until the file is whole, and what compressors add. */
#define PARTIAL_EXTENSIONS "incomplete part partial crdownload download opdownload"
#define PACKED_EXTENSIONS "gz bz2 xz zst lz4 7z rar"

static bool is_byte_cut(const char *name)
{
    return strcasestr(name, ".gguf-split-") ||
           (strcasestr(name, ".gguf.") &&
            name_fits(path_extension(name), "part#of#", (uint64_t[2]){0}));
}

struct file_name {
    char text[NAME_MAX + 1];
};

static struct file_name without_extension(const char *name)
{
    struct file_name inner;

    snprintf(inner.text, sizeof inner.text, "%.*s", (int)(path_extension(name) - 1 - name), name);
    return inner;
}

/* Whether it is a weight file's name with one of these extensions added. */
static bool wraps_weights(const char *name, const char *extensions)
{
    const char *extension = path_extension(name);

    if (!*extension || !is_one_of(extension, extensions))
        return false;
    struct file_name inner = without_extension(name);
    return format_promised(inner.text) ||
           (is_one_of(extension, PARTIAL_EXTENSIONS) && ends_with(inner.text, ".bin"));
}

bool unsupported_name(const char *name)
{
    return is_byte_cut(name) || wraps_weights(name, PARTIAL_EXTENSIONS " " PACKED_EXTENSIONS);
}

int unsupported_by_name(struct parse *parse)
{
    const char *name = parse->name;

    if (is_byte_cut(name))
        return fail(parse->error,
                    "is a byte cut of a GGUF file, not a split GGUF; join the parts with cat");
    /* What is left over from getting a file that is now there does no harm. */
    if (parse_has_beside(parse, without_extension(name).text))
        return 0;
    if (wraps_weights(name, PACKED_EXTENSIONS))
        return fail(parse->error, "is compressed (%s); unpack it",
                    ends_with(name, ".gz") ? "gzip" : path_extension(name));
    return fail_unfinished(parse, "is an incomplete download; let it finish, or start it again");
}

/* In any encoding that extends ASCII. */
static bool is_text(const uint8_t *head, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (head[i] < ' ' && !isspace(head[i]))
            return false;
    }
    return true;
}

static bool is_web_page(const uint8_t *head, size_t length)
{
    size_t at = head_has_at(head, length, 0, "\xef\xbb\xbf") ? 3 : 0;

    while (at < length && isspace(head[at]))
        at++;
    return at + 3 < length && head[at] == '<' &&
           (isalpha(head[at + 1]) || strchr("!?", head[at + 1])) &&
           head_mentions(head, length, ">") && is_text(head, length);
}

/* Git without symbolic links, zip tools and SMB leave a link's target in place of the link. */
static bool is_link_as_text(const uint8_t *head, size_t length)
{
    if (head_has_at(head, length, 0, "XSym\n") || head_has_at(head, length, 0, "IntxLNK"))
        return true;
    if (length == HEAD_BYTES || !is_text(head, length))
        return false;
    return head_mentions(head, length, "../blobs/") || head_mentions(head, length, "..\\blobs\\") ||
           head_mentions(head, length, "annex/objects/");
}

static bool is_zeros(const uint8_t *head, size_t length)
{
    return head[0] == 0 && memcmp(head, head + 1, length - 1) == 0;
}

/* What to say of a compressed file or an archive, or NULL. */
static const char *describe_archive(const uint8_t *head, size_t length)
{
    static const struct {
        const char *magic;
        const char *text;
    } archives[] = {
        {"\x1f\x8b\x08", "is compressed with gzip; unpack it"},
        {"BZh", "is compressed with bzip2; unpack it"},
        {"\3757zXZ", "is compressed with xz; unpack it"},
        {"\x28\xb5\x2f\xfd", "is compressed with zstd; unpack it"},
        {"\x04\x22\x4d\x18", "is compressed with lz4; unpack it"},
        {"7z\xbc\xaf\x27\x1c", "is a 7-Zip archive; unpack it"},
        {"Rar!\x1a\x07", "is a RAR archive; unpack it"},
        {"PK\3\4", "is a zip, but not one that torch.save, Keras or NumPy wrote; unpack it"},
    };

    for (size_t i = 0; i < COUNT_OF(archives); i++) {
        if (head_has_at(head, length, 0, archives[i].magic))
            return archives[i].text;
    }
    return NULL;
}

/* What lies where the weights should be, when they never arrived. */
static int refuse_stand_in(struct parse *parse, const uint8_t *head, size_t length)
{
    const struct format *promised = format_promised(parse->name);
    uint64_t size = parse->end - parse->start;

    if (lfs_is_pointer(head, length, size))
        return fail_unfinished(
            parse, "is a Git LFS pointer (%s bytes), not the weights; run \"git lfs pull\"",
            grouped(size).text);
    if (is_link_as_text(head, length))
        return fail_unfinished(parse,
                               "is a symbolic link that was copied as text, not the weights; "
                               "copy the model again, following its links");
    if (is_web_page(head, length))
        return fail_unfinished(parse, "is a web page, not %s; " DOWNLOAD_AGAIN,
                               promised ? promised->promise : "the weights");
    if (length == 0 && (promised || strstr(parse->name, "model")))
        return fail_unfinished(parse, "is empty; " DOWNLOAD_AGAIN);
    return 0;
}

int unsupported_by_content(struct parse *parse, const uint8_t *head, size_t length)
{
    const struct format *promised = format_promised(parse->name);
    const char *archive = describe_archive(head, length);

    if (foreign_refuse(parse, head, length) < 0)
        return -1;
    if (archive && promised)
        return fail(parse->error, "%s", archive);
    if (!parse->ambiguous && refuse_stand_in(parse, head, length) < 0)
        return -1;
    /* Python keeps lists of folders in .pth files. */
    if (!promised || (is_text(head, length) && ends_with(parse->name, ".pth"))) {
        parse->remark = archive ? archive : parse->remark;
        return 0;
    }
    /* A server's short excuse, a start too short to tell, or room that was never filled. */
    if (length < HEAD_BYTES || is_zeros(head, length))
        return fail_unfinished(parse, "is not %s: %s; " DOWNLOAD_AGAIN, promised->promise,
                               length < HEAD_BYTES ? "it is only a few bytes long"
                                                   : "it starts with zeros");
    return fail(parse->error,
                "is not %s, and does not start like any format that weightfs reads; if the program "
                "that wrote it can load it, save the weights as safetensors",
                promised->promise);
}
