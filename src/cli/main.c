/* The command line. */
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/cli.h"
#include "fuse/serve.h"
#include "util/checked.h"
#include "util/text.h"

#define COMMAND_NAMES "mount ls cat extract verify seal stats diff"
#define LONG_FLAGS "--json --force --output --atol --rtol --help --version --foreground"

static const char help[] =
    "Usage: weightfs [mount] SOURCE MOUNTPOINT [-f] [-o OPTION,...]\n"
    "       weightfs ls      SOURCE [--json]                   list the tensors\n"
    "       weightfs cat     SOURCE PATH...                    print paths of the tree\n"
    "       weightfs extract SOURCE DEST [PATH...] [--force]   write real files\n"
    "       weightfs verify  SOURCE [--json]                   check every claim now\n"
    "       weightfs seal    SOURCE [--output FILE]            record every block's digest\n"
    "       weightfs stats   SOURCE [GLOB] [--json]            NaNs, range, mean and RMS\n"
    "       weightfs diff    A B [--atol X] [--rtol X] [--json]\n"
    "\n"
    "Shows each tensor of a model as a read-only file, and checks its digests on open.\n"
    "SOURCE is a directory, a manifest or a weight file. Only mount needs FUSE.\n"
    "To unmount, run \"fusermount3 -u MOUNTPOINT\".\n"
    "\n"
    "  -f, --foreground   do not detach, and log to standard error\n"
    "  -h, --help         show this\n"
    "  -V, --version      show the version\n"
    "\n"
    "Options, which every command takes after -o:\n"
    "  verify=open|require|off  check on open; also refuse files with no digest; or neither\n"
    "  manifest=FILE            trust only this manifest, checksum list or seal\n"
    "  pin=sha256:HEX           trust only the manifest that has this digest\n"
    "  map=OLD:NEW              look under NEW for paths that a manifest gives under OLD\n"
    "  cache=DIR|none           where receipts go (default $XDG_CACHE_HOME/weightfs)\n"
    "  views=params:npy:f32:safetensors   show only these views\n"
    "  select=PREFIX            keep the tensors whose names start so, and strip it\n"
    "  exclude=GLOB             leave out matching source paths and tensor names\n"
    "  quant=SCHEME             the MLC quantisation, such as q4f16_1\n"
    "  follow_symlinks          with allow_other, follow links that leave SOURCE\n"
    "  allow_other, auto_unmount and libfuse's other options\n"
    "\n"
    "Exit status: 0 done; 1 a claim failed, a file is missing, or a difference; 2 wrong usage;\n"
    "3 SOURCE cannot be used; 4 the mount failed; 5 verify found no digest. See weightfs(1).\n";

struct command {
    const char *name;
    int (*run)(struct invocation *);
    const char *operands;
    size_t fewest;
    size_t most;
    const char *flags; /* the letters, in the table below, of those that it takes */
};

static const struct command commands[] = {
    {"mount", cmd_mount, "SOURCE MOUNTPOINT", 2, 2, "fd"},
    {"ls", cmd_ls, "SOURCE", 1, 1, "J"},
    {"cat", cmd_cat, "SOURCE PATH...", 2, SIZE_MAX, ""},
    {"extract", cmd_extract, "SOURCE DEST [PATH...]", 2, SIZE_MAX, "F"},
    {"verify", cmd_verify, "SOURCE", 1, 1, "J"},
    {"seal", cmd_seal, "SOURCE", 1, 1, "O"},
    {"stats", cmd_stats, "SOURCE [GLOB]", 1, 2, "J"},
    {"diff", cmd_diff, "A B", 2, 2, "JAR"},
};

static const struct option flags[] = {
    {"foreground", no_argument, NULL, 'f'},   {"debug", no_argument, NULL, 'd'},
    {"json", no_argument, NULL, 'J'},         {"force", no_argument, NULL, 'F'},
    {"output", required_argument, NULL, 'O'}, {"atol", required_argument, NULL, 'A'},
    {"rtol", required_argument, NULL, 'R'},   {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},      {NULL, 0, NULL, 0},
};

static int parse_tolerance(const char *text, double *value, struct error *error)
{
    char *end;

    *value = strtod(text, &end);
    if (end == text || *end || !isfinite(*value) || *value < 0)
        return fail(error, "the tolerance \"%s\" is not a number of zero or more", text);
    return 0;
}

static int take_flag(struct invocation *invocation, int flag, const char *word, struct error *error)
{
    switch (flag) {
    case 'o':
        return parse_options(invocation, optarg, error);
    case 'd':
        return parse_options(invocation, "debug", error);
    case 'f':
        invocation->foreground = true;
        return 0;
    case 'J':
        invocation->json = true;
        return 0;
    case 'F':
        invocation->force = true;
        return 0;
    case 'O':
        invocation->output = optarg;
        return 0;
    case 'A':
        return parse_tolerance(optarg, &invocation->atol, error);
    case 'R':
        return parse_tolerance(optarg, &invocation->rtol, error);
    case ':':
        return fail(error, "%s needs a value", word);
    default:
        return fail_unknown(error, "option", word, LONG_FLAGS);
    }
}

/* A first word that is no command is SOURCE, unless it is plainly a mistyped command. */
static const struct command *find_command(struct invocation *invocation, struct error *error)
{
    const char *word = invocation->operand_count > 0 ? invocation->operands[0] : "";
    struct stat status;

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word, commands[i].name) != 0)
            continue;
        invocation->operands++;
        invocation->operand_count--;
        return &commands[i];
    }
    if (!*word || strchr(word, '/') || lstat(word, &status) == 0)
        return &commands[0];
    if (is_one_of(word, "umount unmount")) {
        error_set(error, EINVAL, "to unmount, run \"fusermount3 -u MOUNTPOINT\"");
        return NULL;
    }
    fail_unknown(error, "command", word, COMMAND_NAMES);
    return invocation->operand_count == 2 && !strstr(error->text, "did you mean") ? &commands[0]
                                                                                  : NULL;
}

static int check_usage(const struct command *command, struct invocation *invocation,
                       const bool seen[], struct error *error)
{
    if (invocation->operand_count < command->fewest || invocation->operand_count > command->most)
        return fail(error, "usage: weightfs %s %s%s", command->name, command->operands,
                    command == commands ? "; \"weightfs ls SOURCE\" lists it without a mount" : "");
    for (const struct option *flag = flags; flag->name; flag++) {
        if (seen[flag->val] && !strchr(command->flags, flag->val))
            return fail(error, "%s does not take --%s", command->name, flag->name);
    }
    return finish_options(invocation, error);
}

static int print(const char *text, const char *more)
{
    struct buf out = {0};

    buf_printf(&out, "%s%s%s", text, more, *more ? ")\n" : "");
    int status = put_output(&out);
    buf_free(&out);
    return status;
}

static int run(struct invocation *invocation, int argc, char **argv)
{
    bool seen[UINT8_MAX + 1] = {false};
    struct error error;
    int result = 0;

    opterr = 0;
    for (int flag; result == 0 && (flag = getopt_long(argc, argv, ":o:fdhV", flags, NULL)) != -1;) {
        char letter[] = {'-', (char)optopt, '\0'};

        if (flag == 'h')
            return print(help, "");
        if (flag == 'V')
            return print("weightfs " PACKAGE_VERSION " (libfuse ", fuse_library_version());
        seen[(uint8_t)flag] = true;
        result = take_flag(
            invocation, flag,
            optopt && !starts_with(argv[optind - 1], "--") ? letter : argv[optind - 1], &error);
    }
    invocation->operands = argv + optind;
    invocation->operand_count = (size_t)(argc - optind);
    if (result == 0 && invocation->operand_count == 1 && strcmp(argv[optind], "help") == 0)
        return print(help, "");
    const struct command *command = result == 0 ? find_command(invocation, &error) : NULL;
    if (command && check_usage(command, invocation, seen, &error) == 0)
        return command->run(invocation);
    say("%s", error.text);
    say("see \"weightfs --help\"");
    return error.code == ENOMEM ? EXIT_SOURCE : EXIT_USAGE;
}

int main(int argc, char **argv)
{
    struct invocation invocation = {.tree = {.views = views_by_default(), .store.log = say_logged}};
    int status = run(&invocation, argc, argv);

    buf_free(&invocation.fuse_options);
    arena_free(&invocation.arena);
    return status;
}
