/* What a shell offers after Tab. */
#include <string.h>

#include "cli/options.h"

static void put_heading(struct buf *out, enum value_paths paths, const char *word, const char *rest)
{
    static const char *const kinds[] = {
        [PATHS_NONE] = "words", [PATHS_FILES] = "files", [PATHS_FOLDERS] = "folders"};

    buf_printf(out, "%s\t%.*s\n", kinds[paths], (int)(rest - word), word);
}

/* The value starts at "value", within the word. */
static void offer_values(struct buf *out, const struct option_spec *spec, const char *word,
                         const char *value)
{
    const char *colon = spec && spec->views ? strrchr(value, ':') : NULL;
    struct buf words = {0};

    put_heading(out, spec ? spec->paths : PATHS_NONE, word, colon ? colon + 1 : value);
    if (spec)
        option_put_words(&words, spec);
    for (char *rest = words.length > 0 ? words.data : NULL; rest;)
        buf_printf(out, "%s\t\n", strsep(&rest, " "));
    buf_free(&words);
}

static void offer_options(struct buf *out, const char *word)
{
    const char *comma = strrchr(word, ','), *item = comma ? comma + 1 : word;
    const char *equals = strchr(item, '=');
    const struct option_spec *spec;

    if (equals) {
        offer_values(out, option_named(item, (size_t)(equals - item)), word, equals + 1);
        return;
    }
    put_heading(out, PATHS_NONE, word, item);
    for (size_t i = 0; (spec = option_at(i)); i++) {
        if (!option_is_flag(spec))
            buf_printf(out, "%s%s\t%s\n", spec->name, spec->value ? "=" : "", spec->help);
    }
}

static void offer_flags(struct buf *out, const struct command *command, const char *word)
{
    const struct option_spec *spec;

    put_heading(out, PATHS_NONE, word, word);
    for (size_t i = 0; (spec = option_at(i)); i++) {
        if (!option_is_flag(spec) || !command_takes(command, spec))
            continue;
        buf_printf(out, "%s\t%s\n", spec->name, spec->help);
        if (spec->letter && spec->name[1] == '-')
            buf_printf(out, "-%c\t%s\n", spec->letter, spec->help);
    }
}

/* The flag that this word is, if the next word is its value. */
static const struct option_spec *valued_flag(const char *word)
{
    const struct option_spec *spec;

    for (size_t i = 0; word[0] == '-' && (spec = option_at(i)); i++) {
        bool is_letter = spec->letter && word[1] == spec->letter && !word[2];

        if (spec->value && (is_letter || strcmp(word, spec->name) == 0))
            return spec;
    }
    return NULL;
}

void put_completions(struct buf *out, char *const *words, size_t count)
{
    const char *word = count > 0 ? words[count - 1] : "";
    const struct command *named = NULL;
    const struct option_spec *flag = NULL;
    size_t operands = 0;

    for (size_t i = 0; i + 1 < count; i++) {
        bool is_operand = !flag && words[i][0] != '-';

        if (is_operand && (named || operands > 0 || !(named = command_named(words[i]))))
            operands++;
        flag = flag ? NULL : valued_flag(words[i]);
    }
    const struct command *command = named ? named : command_at(0);
    if (flag && flag->letter == 'o') {
        offer_options(out, word);
    } else if (flag) {
        offer_values(out, flag, word, word);
    } else if (word[0] == '-') {
        offer_flags(out, command, word);
    } else {
        put_heading(out, operands < command->paths ? PATHS_FILES : PATHS_NONE, word, word);
        for (size_t i = 0; !named && operands == 0 && (command = command_at(i)); i++)
            buf_printf(out, "%s\t%s\n", command->name, command->summary);
    }
}
