/* A checkpoint's file name, taken apart. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "format/format.h"
#include "format/names.h"
#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

#define DIGITS "0123456789"

enum {
    SHARD_DIGITS_MAX = 6
};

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

/* Cuts ".word" out of the stem, wherever it is a whole part. */
static bool cut_part(char *stem, const char *part)
{
    size_t length = strlen(part);

    for (char *at = strstr(stem, part); at; at = strstr(at + 1, part)) {
        if (at[length] == '.' || !at[length]) {
            cut(at, length);
            return true;
        }
    }
    return false;
}

bool format_split_name(struct arena *arena, const char *name, struct name_parts *parts)
{
    char *stem = arena_string(arena, name);
    struct shard_number shard;

    if (!stem)
        return false;
    parts->stem = stem;
    parts->extension = ends_with(name, ".pth.tar") ? "pth.tar" : path_extension(name);
    size_t extension = strlen(parts->extension);
    if (find_shard_number(name, &shard) && shard.start > 0)
        cut(stem + shard.start, shard.length);
    if (extension > 0 && strlen(stem) > extension + 1)
        stem[strlen(stem) - extension - 1] = '\0';
    /* model.safetensors.index.fp16.json and model.safetensors.fp16.index.json are model.fp16. */
    if (is_index_name(name) && cut_part(stem, ".index")) {
        if (cut_part(stem, ".safetensors"))
            parts->extension = "safetensors";
        else if (cut_part(stem, ".bin"))
            parts->extension = "bin";
    }
    if (strspn(stem, ".") == strlen(stem))
        parts->stem = name;
    return true;
}

enum file_role format_role(const char *name)
{
    if (ends_with(name, "-cache-b16.json"))
        return ROLE_SPARE;
    if (format_wants_json(name) || is_index_name(name))
        return ROLE_INDEX;
    return format_wants_binary(name) ? ROLE_WEIGHTS : ROLE_NONE;
}

static const char *const stems[] = {"tensor-cache",  "ndarray-cache",           "model",
                                    "pytorch_model", "diffusion_pytorch_model", "adapter_model"};

bool format_stem_is_conventional(const char *stem)
{
    for (size_t i = 2; i < COUNT_OF(stems); i++) {
        if (strcmp(stem, stems[i]) == 0)
            return true;
    }
    return false;
}

int format_precedence(const struct format *format, const char *stem)
{
    int order = format->rank == 0 || format->marks_folder ? (int)COUNT_OF(stems) : -1;

    for (size_t i = order < 0 ? 2 : 0; i < COUNT_OF(stems); i++) {
        if (strcmp(stem, stems[i]) == 0)
            order = (int)i;
    }
    return order < 0 ? INT_MAX : 1 + format->rank * 16 + order;
}

bool format_stem_is_adapter(const char *stem)
{
    return starts_with(stem, "adapter_model");
}
