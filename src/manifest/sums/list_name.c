#include "manifest/sums/list_name.h"

#include <stdio.h>
#include <string.h>

#include "manifest/entry.h"
#include "util/path.h"
#include "util/text.h"

#define LIST_WORDS                                                                                 \
    "sum sums hash hashes hashsum hashsums checksum checksums chksum cksum cksums checklist "      \
    "digest digests sha shasum shasums"
#define LIST_EXTENSIONS "txt text csv tsv md lst list chk log out asc yml yaml"

static size_t first_word(const char *name)
{
    return strcspn(name, ".");
}

enum digest_kind list_name_algorithm(const char *name)
{
    const char *extension = path_extension(name);
    enum digest_kind kind = digest_kind_named(extension, strlen(extension));

    return kind != DIGEST_NONE ? kind : digest_kind_named(name, first_word(name));
}

bool list_name_is_unsupported(const char *name)
{
    return is_one_of(name, UNSUPPORTED_DIGESTS) ||
           is_one_of(path_extension(name), UNSUPPORTED_DIGESTS);
}

static bool is_surely_list(const char *name)
{
    const char *extension = path_extension(name);

    if (digest_kind_named(extension, strlen(extension)) != DIGEST_NONE ||
        list_name_is_unsupported(name) || is_one_of(extension, "checksum checksums") ||
        ends_with_any_case(name, "checklist.chk"))
        return true;
    if (*extension && !is_one_of(extension, "txt"))
        return false;
    return list_name_algorithm(name) != DIGEST_NONE ||
           is_one_of(plain_text(name, first_word(name)).text, "checksum checksums shasums") ||
           has_any_of(name, "sha256sum md5sum sha512sum shasums");
}

static bool has_list_word(const char *name)
{
    const char *extension = path_extension(name);

    if (*extension && !is_one_of(extension, LIST_EXTENSIONS " " LIST_WORDS))
        return false;
    for (size_t length; *name; name += length + (name[length] != '\0')) {
        length = strcspn(name, " ._-()");
        struct key word = plain_text(name, length), with_size = plain_text(name, first_word(name));

        if (is_one_of(word.text, LIST_WORDS) || kind_of_key(&with_size) != DIGEST_NONE ||
            kind_of_key(&word) != DIGEST_NONE || ends_with(word.text, "sums") ||
            ends_with(word.text, "hashes"))
            return true;
    }
    return false;
}

enum list_likeness list_name_likeness(const char *name)
{
    if (is_surely_list(name))
        return NAME_SURE;
    if (!has_list_word(name))
        return NAME_UNLIKE;
    return is_one_of(plain_text(name, first_word(name)).text, LIST_WORDS) ? NAME_IS_WORD
                                                                          : NAME_HAS_WORD;
}

void list_name_stem(const char *name, char stem[NAME_MAX + 1])
{
    size_t length = strlen(name) - (ends_with_any_case(name, ".txt") ? strlen(".txt") : 0);
    const char *dot = memrchr(name, '.', length);

    snprintf(stem, NAME_MAX + 1, "%.*s", dot ? (int)(dot - name) : 0, name);
}
