/* The ways in which an option's value is read. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/suggest.h"
#include "derive/mlc.h"
#include "util/text.h"

static void *field_of(const struct given *given)
{
    return (char *)given->invocation + given->spec->field;
}

static int fail_value(const struct given *given)
{
    return fail(given->error, "takes %s, not \"%.200s\"", given->spec->value, given->value);
}

static bool parse_number(const char *text, double *number)
{
    char *end;

    *number = strtod(text, &end);
    return end != text && !*end && isfinite(*number);
}

/* The value's place among the row's words, or -1. */
static int choose(const struct given *given)
{
    int place = word_place_any_case(given->value, given->spec->words);

    if (place >= 0)
        return place;
    fail_unknown(given->error, "value", given->value, given->spec->words);
    return fail_within(given->error, "takes %s", given->spec->value);
}

/* A copy of the array with room for one more. */
static void *lengthen(struct arena *arena, const void *items, size_t count, size_t size)
{
    void *longer = arena_array(arena, count + 1, size);

    if (longer && count > 0)
        memcpy(longer, items, count * size);
    return longer;
}

void drop_final_slashes(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
}

int take_switch(const struct given *given)
{
    *(bool *)field_of(given) = true;
    return 0;
}

int take_text(const struct given *given)
{
    *(const char **)field_of(given) = given->value;
    return 0;
}

int take_first_word(const struct given *given)
{
    int index = choose(given);

    *(bool *)field_of(given) = index == 0;
    return index < 0 ? -1 : 0;
}

int take_tolerance(const struct given *given)
{
    double *number = field_of(given);

    if (!parse_number(given->value, number) || *number < 0)
        return fail(given->error, "takes a number of zero or more, not \"%.200s\"", given->value);
    return 0;
}

/* 10G, 10GB and 10GiB are all 10 << 30, as most mount options have it. */
int take_size(const struct given *given)
{
    static const char units[] = "KMGT";
    char *end;
    double size = strtod(given->value, &end);
    const char *unit =
        end != given->value && *end ? strchr(units, toupper((unsigned char)*end)) : NULL;

    if (unit) {
        size = ldexp(size, 10 * (int)(unit - units + 1));
        end++;
    }
    if (end == given->value || (*end && !is_one_of(end, unit ? "B iB" : "B")) ||
        !(size >= 0 && size < 0x1p63))
        return fail(given->error, "takes a size such as 512M or 10G, not \"%.200s\"", given->value);
    *(uint64_t *)field_of(given) = (uint64_t)size;
    return 0;
}

int take_shard(const struct given *given)
{
    if (take_size(given) < 0)
        return -1;
    return *(uint64_t *)field_of(given) > 0 ? 0 : fail(given->error, "takes a size above 0");
}

int take_count(const struct given *given)
{
    uint64_t count;

    if (!parse_u64(given->value, strlen(given->value), &count) || count == 0 || count > UINT32_MAX)
        return fail(given->error, "takes a whole number from 1 up, not \"%.200s\"", given->value);
    *(size_t *)field_of(given) = (size_t)count;
    return 0;
}

int take_part(const struct given *given)
{
    const char *slash = strchr(given->value, '/');
    uint64_t part, parts;

    if (!slash || !parse_u64(given->value, (size_t)(slash - given->value), &part) ||
        !parse_u64(slash + 1, strlen(slash + 1), &parts) || part < 1 || part > parts ||
        parts > UINT32_MAX)
        return fail(given->error, "takes K/N, with K from 1 to N, not \"%.200s\"", given->value);
    given->invocation->part = (size_t)part;
    given->invocation->parts = (size_t)parts;
    return 0;
}

int take_verify(const struct given *given)
{
    static const enum verify_mode modes[] = {VERIFY_OPEN, VERIFY_REQUIRE, VERIFY_OFF,
                                             VERIFY_STREAM};
    int index = choose(given);

    if (index < 0)
        return -1;
    given->invocation->tree.store.verify = modes[index];
    return 0;
}

int take_pin(const struct given *given)
{
    struct digest *pin = &given->invocation->tree.pin;

    if (!strchr(given->value, ':') ||
        !digest_parse(given->value, strlen(given->value), DIGEST_NONE, pin) ||
        !digest_is_strong(pin->kind))
        return fail(given->error, "takes \"sha256:\" and 64 hexadecimal digits");
    return 0;
}

int take_map(const struct given *given)
{
    struct store_options *options = &given->invocation->tree.store;
    bool drive = given->value[1] == ':' && (given->value[2] == '\\' || given->value[2] == '/') &&
                 strchr(given->value + 2, ':');
    char *colon = strchr(given->value + (drive ? 2 : 0), ':');

    if (!colon || colon == given->value || !colon[1])
        return fail_value(given);
    struct path_map *maps =
        lengthen(&given->invocation->arena, options->maps, options->map_count, sizeof *maps);
    if (!maps)
        return fail_memory(given->error);
    *colon = '\0';
    for (char *at = given->value; (at = strchr(at, '\\'));)
        *at = '/';
    drop_final_slashes(given->value);
    maps[options->map_count++] = (struct path_map){given->value, colon + 1};
    options->maps = maps;
    return 0;
}

static bool add_text(struct arena *arena, const char *const **list, size_t *count, const char *text)
{
    const char **longer = lengthen(arena, *list, *count, sizeof *longer);

    if (!longer)
        return false;
    longer[(*count)++] = text;
    *list = longer;
    return true;
}

bool add_exclude(struct invocation *invocation, const char *glob)
{
    struct store_options *options = &invocation->tree.store;

    return add_text(&invocation->arena, &options->excludes, &options->exclude_count, glob);
}

int take_ignored_key(const struct given *given)
{
    struct derive_options *options = &given->invocation->tree.derive;

    return add_text(&given->invocation->arena, &options->ignored_keys, &options->ignored_key_count,
                    given->value)
               ? 0
               : fail_memory(given->error);
}

int take_exclude(const struct given *given)
{
    const char *glob = starts_with(given->value, "./") ? given->value + 2 : given->value;

    drop_final_slashes(given->value);
    return add_exclude(given->invocation, glob) ? 0 : fail_memory(given->error);
}

int take_views(const struct given *given)
{
    given->invocation->tree.views = 0;
    for (char *rest = given->value; rest;) {
        const char *name = strsep(&rest, ":");
        unsigned view = view_named(name, strlen(name));

        if (!view) {
            struct buf known = {0};

            option_put_words(&known, given->spec);
            fail_unknown(given->error, "view", name, buf_text(&known));
            error_prefix(given->error, "takes any of %s, joined by colons", buf_text(&known));
            buf_free(&known);
            return -1;
        }
        given->invocation->tree.views |= view;
    }
    return 0;
}

int take_quant(const struct given *given)
{
    given->invocation->tree.derive.quant = given->value;
    return mlc_scheme_named(given->value, given->error)
               ? 0
               : fail_within(given->error, "takes an MLC scheme");
}

/* "\:" is a colon within a name, as TensorFlow's have. Either name may be empty. */
int take_rename(const struct given *given)
{
    struct derive_options *options = &given->invocation->tree.derive;
    char *from = arena_string(&given->invocation->arena, given->value), *out = from, *to = NULL;
    struct renaming *renames = lengthen(&given->invocation->arena, options->renames,
                                        options->rename_count, sizeof *renames);

    if (!from || !renames)
        return fail_memory(given->error);
    for (const char *at = given->value; *at; at++) {
        if (*at == ':' && !to) {
            *out++ = '\0';
            to = out;
        } else {
            at += starts_with(at, "\\:");
            *out++ = *at;
        }
    }
    *out = '\0';
    if (!to)
        return fail_value(given);
    renames[options->rename_count++] = (struct renaming){from, to};
    options->renames = renames;
    return 0;
}

int take_dtype(const struct given *given)
{
    struct derive_options *options = &given->invocation->tree.derive;

    if (choose(given) < 0)
        return -1;
    options->has_dtype = true;
    for (options->dtype = 0; !is_one_of(given->value, dtype_info(options->dtype)->name);)
        options->dtype++;
    return 0;
}

/* What follows the last colon is a weight if it is a number, and else a part of the text. */
static int add_weighted(const struct given *given, bool is_whole, const struct weighted **list,
                        size_t *count)
{
    struct weighted *longer = lengthen(&given->invocation->arena, *list, *count, sizeof *longer);
    char *value = given->value, *colon = strrchr(value, ':');
    double weight = 1, number;

    if (!longer)
        return fail_memory(given->error);
    if (!is_whole && colon && colon != value && parse_number(colon + 1, &number)) {
        *colon = '\0';
        weight = number;
    }
    drop_final_slashes(value);
    longer[(*count)++] = (struct weighted){value, weight};
    *list = longer;
    return 0;
}

int take_average(const struct given *given)
{
    struct derive_options *options = &given->invocation->tree.derive;

    return add_weighted(given, false, &options->averages, &options->average_count);
}

int take_lora(const struct given *given)
{
    struct derive_options *options = &given->invocation->tree.derive;

    /* A folder may be named after a time, such as 12:30. */
    return add_weighted(given, access(given->value, F_OK) == 0, &options->loras,
                        &options->lora_count);
}

int take_decay(const struct given *given)
{
    struct derive_options *options = &given->invocation->tree.derive;

    if (!parse_number(given->value, &options->decay) || options->decay < 0 || options->decay > 1)
        return fail(given->error, "takes a number from 0 to 1, not \"%.200s\"", given->value);
    options->has_decay = true;
    return 0;
}

int take_rescan(const struct given *given)
{
    double *seconds = &given->invocation->tree.rescan;

    if (is_one_of(given->value, "off"))
        *seconds = 0;
    else if (!parse_number(given->value, seconds) || *seconds <= 0 || *seconds > INT32_MAX)
        return fail_value(given);
    return 0;
}

int take_prefetch(const struct given *given)
{
    given->invocation->tree.store.has_prefetch = true;
    given->invocation->tree.store.prefetch = 0;
    return is_one_of(given->value, "off") ? 0 : take_size(given);
}
