/* A checkpoint's file name, taken apart. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "format/names.h"
#include "format/unsupported.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define DIGITS "0123456789"

enum {
    SHARD_DIGITS_MAX = 6,
    SAMPLE_DIGITS_MIN = 4,
    RANK_UNKNOWN = 1000,
    STEMS_MAX = 16, /* in one list */
    PLACES_PER_RANK = 2 * STEMS_MAX + 1,
};

#define AMBIGUOUS_EXTENSIONS                                                                       \
    "tar th t7 model params weights pkl pickle jit zip torch torchscript pyt mdl checkpoint "      \
    "chkpt wts weight state hd5 hdf flax jax mpk p pk dill sav pb lite tfl engine plan"

/* What Hugging Face's libraries call a folder's weights, in whichever format, best first. */
#define USUAL_STEMS "model pytorch_model diffusion_pytorch_model adapter_model flax_model tf_model"

bool name_fits(const char *name, const char *pattern, uint64_t *numbers)
{
    for (; *pattern; pattern++) {
        size_t length = *pattern == '#' ? strspn(name, DIGITS) : *name == *pattern;

        if (length == 0 || (*pattern == '#' && !parse_u64(name, length, numbers++)))
            return false;
        name += length;
    }
    return *name == '\0';
}

bool find_shard_number(const char *name, struct shard_number *shard)
{
    for (const char *of = strstr(name, "-of-"); of; of = strstr(of + 1, "-of-")) {
        const char *first = of;
        size_t total_digits = strspn(of + 4, DIGITS);

        while (first > name && strchr(DIGITS, first[-1]))
            first--;
        if (first == of || of - first > SHARD_DIGITS_MAX || first == name || first[-1] != '-' ||
            total_digits == 0 || total_digits > SHARD_DIGITS_MAX || of[4 + total_digits] != '.')
            continue;
        *shard = (struct shard_number){
            .start = (size_t)(first - 1 - name),
            .length = (size_t)(of - first) + 5 + total_digits,
            .digits = (int)(of - first),
            .number = (unsigned)strtoul(first, NULL, 10),
            .total = (unsigned)strtoul(of + 4, NULL, 10),
        };
        return shard->number <= shard->total && shard->total > 0;
    }
    return false;
}

/* Whether the name is that of a Hugging Face shard index. */
static bool is_index_name(const char *name)
{
    return ends_with(name, ".json") && strstr(name, ".index.");
}

static void cut(char *at, size_t length)
{
    memmove(at, at + length, strlen(at + length) + 1);
}

/* Where ".word" is a whole part of the name, or NULL. */
static char *find_part(char *name, const char *word)
{
    size_t length = strlen(word);

    for (char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        if (strncmp(dot + 1, word, length) == 0 && (dot[1 + length] == '.' || !dot[1 + length]))
            return dot;
    }
    return NULL;
}

static bool cut_part(char *name, const char *word)
{
    char *part = find_part(name, word);

    if (part)
        cut(part, 1 + strlen(word));
    return part != NULL;
}

/* The format whose shards an index with this stem lists, or NULL. */
static const struct format *format_of_shards(char *stem)
{
    const struct format *best = NULL;

    for (size_t i = 0; formats[i]; i++) {
        if (formats[i]->shard_extension && find_part(stem, formats[i]->shard_extension) &&
            (!best || formats[i]->rank < best->rank))
            best = formats[i];
    }
    return best;
}

static const char *extension_of(const char *name)
{
    for (size_t i = 0; formats[i]; i++) {
        const char *extension = formats[i]->long_extension;
        size_t start = extension ? strlen(name) - min_u64(strlen(extension), strlen(name)) : 0;

        if (start > 0 && name[start - 1] == '.' && strcmp(name + start, extension) == 0)
            return extension;
    }
    return path_extension(name);
}

bool format_split_name(struct arena *arena, const char *name, struct name_parts *parts)
{
    char *stem = arena_string(arena, name);
    struct shard_number shard;

    if (!stem)
        return false;
    parts->stem = stem;
    parts->extension = extension_of(name);
    size_t extension = strlen(parts->extension);
    if (find_shard_number(name, &shard) && shard.start > 0)
        cut(stem + shard.start, shard.length);
    if (extension > 0 && strlen(stem) > extension + 1)
        stem[strlen(stem) - extension - 1] = '\0';
    /* model.safetensors.index.fp16.json and model.safetensors.fp16.index.json are model.fp16. */
    const struct format *sharded =
        is_index_name(name) && cut_part(stem, "index") ? format_of_shards(stem) : NULL;
    if (sharded) {
        parts->extension = sharded->shard_extension;
        cut_part(stem, parts->extension);
    }
    if (strspn(stem, ".") == strlen(stem))
        parts->stem = name;
    return true;
}

static enum file_role role_in(const struct format *format, const char *name, const char *extension)
{
    if (*extension && format->extensions && is_one_of(extension, format->extensions))
        return ROLE_WEIGHTS;
    return format->role ? format->role(name) : ROLE_NONE;
}

static const struct format *promised_by(const char *name)
{
    const char *extension = path_extension(name);

    for (size_t i = 0; formats[i]; i++) {
        if (formats[i]->promise && role_in(formats[i], name, extension) == ROLE_WEIGHTS)
            return formats[i];
    }
    return NULL;
}

/* The length of a name without the query of the address that it was downloaded from. */
static size_t length_before_query(const char *name)
{
    /* Where a file name cannot hold a question mark, it is escaped or replaced. */
    static const char *const starts[] = {"?", "%3F", "@download=", "_download="};
    size_t length = strlen(name);

    for (size_t i = 0; strchr(name, '=') && i < COUNT_OF(starts); i++) {
        const char *query = strstr(name, starts[i]);

        if (query)
            length = (size_t)min_u64(length, (size_t)(query - name));
    }
    return length;
}

const struct format *format_promised(const char *name)
{
    const struct format *format = promised_by(name);
    size_t length = length_before_query(name);
    char bare[NAME_MAX + 1];

    if (format || !name[length])
        return format;
    snprintf(bare, sizeof bare, "%.*s", (int)length, name);
    return promised_by(bare);
}

bool format_name_suggests_weights(const char *name)
{
    return has_any_of(name, "model ckpt checkpoint weight param");
}

/* A data set has thousands of .npy files, and numbers them. */
static bool is_numbered(const char *name)
{
    for (; *name; name++) {
        if (strspn(name, DIGITS) >= SAMPLE_DIGITS_MIN)
            return true;
    }
    return false;
}

/* A number is what wget adds to a second download, and often the end of a version or a loss. */
static bool is_ambiguous(const char *name, const char *extension)
{
    if (name[0] == '.')
        return false;
    if (is_one_of(extension, "npy"))
        return !is_numbered(name) || format_name_suggests_weights(name);
    return strspn(extension, DIGITS) == strlen(extension) ||
           is_one_of(extension, AMBIGUOUS_EXTENSIONS) || name[length_before_query(name)] ||
           starts_with(extension, "ckpt-");
}

enum file_role format_role(const char *name)
{
    const char *extension = path_extension(name);

    /* macOS leaves "._NAME", with only attributes in it, beside each file that it copies. */
    if (starts_with(name, "._"))
        return ROLE_NONE;
    for (size_t i = 0; formats[i]; i++) {
        enum file_role role = role_in(formats[i], name, extension);

        if (role != ROLE_NONE)
            return role;
    }
    if (is_index_name(name))
        return ROLE_INDEX;
    if (is_one_of(extension, "bin ggml") || unsupported_name(name) || foreign_name(name))
        return ROLE_WEIGHTS;
    return is_ambiguous(name, extension) ? ROLE_AMBIGUOUS : ROLE_NONE;
}

const struct format *format_named_by(const char *name)
{
    char copy[NAME_MAX + 1];

    for (size_t i = 0; formats[i]; i++) {
        if (role_in(formats[i], name, path_extension(name)) != ROLE_NONE)
            return formats[i];
    }
    snprintf(copy, sizeof copy, "%s", name);
    return is_index_name(name) ? format_of_shards(copy) : format_promised(name);
}

const struct format *format_folder_marked_by(const char *name)
{
    for (size_t i = 0; formats[i]; i++) {
        if (formats[i]->marks_folder && formats[i]->marks_folder(name))
            return formats[i];
    }
    return NULL;
}

bool format_stem_is_conventional(const char *stem)
{
    for (size_t i = 0; formats[i]; i++) {
        if (formats[i]->sniff && formats[i]->stems && word_place(stem, formats[i]->stems) >= 0)
            return true;
    }
    return word_place(stem, USUAL_STEMS) >= 0;
}

int format_precedence(const struct format *format, const char *stem)
{
    static const struct format unknown = {.rank = RANK_UNKNOWN};

    format = format ? format : &unknown;
    int first = 1 + format->rank * PLACES_PER_RANK;
    int own = format->stems ? word_place(stem, format->stems) : -1;
    int usual = word_place(stem, USUAL_STEMS);

    if (own >= 0)
        return first + own;
    if (usual >= 0)
        return first + STEMS_MAX + usual;
    return format->any_stem || format->marks_folder ? first + 2 * STEMS_MAX : INT_MAX;
}

bool format_stem_is_adapter(const char *stem)
{
    return starts_with(stem, "adapter_model");
}
