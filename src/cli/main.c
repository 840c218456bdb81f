/* The command line. */
#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/options.h"
#include "cli/output.h"
#include "cli/suggest.h"
#include "fuse/serve.h"
#include "util/checked.h"
#include "util/text.h"

/* The flags of the table, as getopt_long wants them. */
struct flags {
    struct option longs[OPTIONS_MAX + 1];
    char letters[2 * OPTIONS_MAX + 2];
    bool seen[OPTIONS_MAX];
};

/* What getopt_long returns for the row. */
static int flag_code(size_t row)
{
    return option_at(row)->letter ? option_at(row)->letter : UCHAR_MAX + 1 + (int)row;
}

static void list_flags(struct flags *flags)
{
    struct option *next = flags->longs;
    char *letter = flags->letters;
    const struct option_spec *spec;

    *letter++ = ':';
    for (size_t i = 0; (spec = option_at(i)); i++) {
        if (starts_with(spec->name, "--"))
            *next++ =
                (struct option){spec->name + strlen("--"),
                                spec->value ? required_argument : no_argument, NULL, flag_code(i)};
        if (spec->letter)
            letter = stpcpy(letter, (char[]){spec->letter, spec->value ? ':' : '\0', '\0'});
    }
}

static int fail_unknown_flag(const char *word, struct error *error)
{
    char letter[] = {'-', (char)optopt, '\0'};
    struct buf known = {0};

    for (size_t i = 0; option_at(i); i++)
        buf_printf(&known, "%s ", option_is_flag(option_at(i)) ? option_at(i)->name : "");
    fail_unknown(error, "option", optopt && !starts_with(word, "--") ? letter : word,
                 buf_text(&known));
    buf_free(&known);
    return -1;
}

static int take_flags(struct invocation *invocation, struct flags *flags, int argc, char **argv,
                      struct error *error)
{
    list_flags(flags);
    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, flags->letters, flags->longs, NULL)) != -1;) {
        size_t row = 0;

        while (option_at(row) && flag_code(row) != (code == ':' ? optopt : code))
            row++;
        const struct option_spec *spec = option_at(row);
        if (!spec)
            return fail_unknown_flag(argv[optind - 1], error);
        flags->seen[row] = true;
        if (take_option(spec, invocation, spec->value && code != ':' ? optarg : NULL, error) < 0)
            return -1;
    }
    invocation->operands = argv + optind;
    invocation->operand_count = (size_t)(argc - optind);
    return 0;
}

/* Removes the first operand if it is a command's name. */
static const struct command *take_command(struct invocation *invocation)
{
    const struct command *command =
        invocation->operand_count > 0 ? command_named(invocation->operands[0]) : NULL;

    if (command) {
        invocation->operands++;
        invocation->operand_count--;
    }
    return command;
}

/* What other tools call the same thing. */
static const char *usual_name(const char *word)
{
    static const char *const synonyms[][2] = {
        {"ls", "list dir info inspect"},
        {"show", "print view get head"},
        {"cat", "read dump"},
        {"extract", "copy unpack"},
        {"export", "convert consolidate save"},
        {"verify", "check validate fsck"},
        {"seal", "sign hash"},
        {"stats", "statistics summary"},
        {"diff", "compare cmp"},
    };

    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (is_one_of(word, synonyms[i][1]))
            return synonyms[i][0];
    }
    return NULL;
}

/* A first word that is no command is mount's SOURCE, unless it is plainly meant as a command. */
static int check_first_word(const struct invocation *invocation, struct error *error)
{
    const char *word = invocation->operand_count > 0 ? invocation->operands[0] : "";
    struct buf known = {0};
    struct stat status;
    int length, result = 0;

    if (!*word || strchr(word, '/') || lstat(word, &status) == 0)
        return 0;
    if (is_one_of(word, "umount unmount"))
        return fail(error, "to unmount, run \"fusermount3 -u MOUNTPOINT\"");
    if (is_one_of(word, "merge lora"))
        return fail(error,
                    "to merge an adapter, run \"weightfs export BASE DEST -o lora=ADAPTER\"");
    if (is_one_of(word, "average avg soup"))
        return fail(error, "to average, run \"weightfs export RUN DEST -o 'average=step_*'\"");
    if (is_one_of(word, "dequantize dequantise"))
        return fail(error, "to dequantise, run \"weightfs export MODEL::dequantized DEST\"");
    if (usual_name(word))
        return fail(error, "unknown command \"%s\"; did you mean \"%s\"?", word, usual_name(word));
    for (size_t i = 0; command_at(i); i++)
        buf_printf(&known, "%s ", command_at(i)->name);
    if (invocation->operand_count != 2 || nearest_word(word, buf_text(&known), &length))
        result = fail_unknown(error, "command", word, buf_text(&known));
    buf_free(&known);
    return result;
}

static int check_usage(const struct command *command, struct invocation *invocation,
                       const struct flags *flags, struct error *error)
{
    if (invocation->operand_count < command->fewest || invocation->operand_count > command->most)
        return fail(error, "usage: weightfs %s %s%s", command->name, command->operands,
                    command == command_at(0) ? "; \"weightfs ls SOURCE\" lists it without a mount"
                                             : "");
    for (size_t i = 0; option_at(i); i++) {
        if (flags->seen[i] && !command_takes(command, option_at(i)))
            return fail(error, "%s does not take %s", command->name, option_at(i)->name);
    }
    bool has_view = command != command_at(0) || invocation->tree.views & LOADER_VIEW_BIT;
    if (invocation->tree.derive.shard && (!command->shards || !has_view))
        return fail(error, "shard= changes only safetensors/, which %s does not show",
                    has_view ? command->name : "views=");
    /* Only a mount lasts long enough to follow its source. */
    if (command != command_at(0))
        invocation->tree.rescan = 0;
    return finish_options(invocation, error);
}

static int wrong_usage(const struct command *command, const struct error *error)
{
    say("%s", error->text);
    say("see \"weightfs %s%s--help\"", command ? command->name : "", command ? " " : "");
    return error->code == ENOMEM ? EXIT_SOURCE : EXIT_USAGE;
}

static int run(struct invocation *invocation, int argc, char **argv, struct buf *out)
{
    struct flags flags = {0};
    struct error error;

    if (argc > 1 && strcmp(argv[1], "--complete") == 0) {
        put_completions(out, argv + 2, (size_t)argc - 2);
        return put_output(out);
    }
    if (take_flags(invocation, &flags, argc, argv, &error) < 0)
        return wrong_usage(NULL, &error);
    size_t count = invocation->operand_count;
    if (count > 0 && strcmp(invocation->operands[0], "help") == 0 &&
        (count == 1 || (count == 2 && command_named(invocation->operands[1])))) {
        put_help(out, count == 2 ? command_named(invocation->operands[1]) : NULL);
        return put_output(out);
    }
    const struct command *named = take_command(invocation),
                         *command = named ? named : command_at(0);
    if (invocation->help)
        put_help(out, named);
    else if (invocation->version)
        buf_printf(out, "weightfs " PACKAGE_VERSION " (libfuse %s)\n", fuse_library_version());
    else if ((!named && check_first_word(invocation, &error) < 0) ||
             check_usage(command, invocation, &flags, &error) < 0)
        return wrong_usage(named, &error);
    else
        return command->run(invocation);
    return put_output(out);
}

/* The flags may not have been parsed as far as this one. */
static bool asks_for_json(int argc, char **argv)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strcmp(argv[i], "--json") == 0)
            return true;
    }
    return false;
}

int main(int argc, char **argv)
{
    struct invocation invocation;
    struct buf out = {0};

    start_options(&invocation);
    bool json = asks_for_json(argc, argv);
    int status = run(&invocation, argc, argv, &out);
    if ((json || invocation.json) && status != EXIT_DONE && status != EXIT_OUTPUT &&
        !output_has_begun())
        output_failure(status);
    buf_free(&out);
    buf_free(&invocation.fuse_options);
    arena_free(&invocation.arena);
    return status;
}
