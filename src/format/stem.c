/* A checkpoint's file name, taken apart. */
#include <stdlib.h>
#include <string.h>

#include "tree/internal.h"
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

bool is_index_name(const char *name)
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

int split_stem(struct build *build, struct checkpoint *checkpoint)
{
    const char *name = path_name(checkpoint->path);
    char *stem = arena_string(&build->tree->arena, name);
    struct shard_number shard;

    if (!stem)
        return fail_memory(build->error);
    checkpoint->stem = stem;
    checkpoint->extension = ends_with(name, ".pth.tar") ? "pth.tar" : path_extension(name);
    size_t extension = strlen(checkpoint->extension);
    if (find_shard_number(name, &shard) && shard.start > 0)
        cut(stem + shard.start, shard.length);
    if (extension > 0 && strlen(stem) > extension + 1)
        stem[strlen(stem) - extension - 1] = '\0';
    /* model.safetensors.index.fp16.json and model.safetensors.fp16.index.json are model.fp16. */
    if (is_index_name(name) && cut_part(stem, ".index")) {
        if (cut_part(stem, ".safetensors"))
            checkpoint->extension = "safetensors";
        else if (cut_part(stem, ".bin"))
            checkpoint->extension = "bin";
    }
    if (strspn(stem, ".") == strlen(stem))
        checkpoint->stem = name;
    return 0;
}
