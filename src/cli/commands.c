/* The table of commands, and the help that it and the table of options give. */
#include <string.h>

#include "cli/options.h"
#include "util/checked.h"

#define GLOB_HELP "GLOB matches a tensor's NAME, or CHECKPOINT/NAME.\n"
#define PART_HELP                                                                                  \
    "After a source, ::CHECKPOINT, ::latest, ::dequantized, ::average or ::merged chooses one.\n"

static const struct command commands[] = {
    {
        .name = "mount",
        .run = cmd_mount,
        .operands = "SOURCE MOUNTPOINT",
        .fewest = 2,
        .most = 2,
        .paths = 2,
        .shards = true,
        .summary = "show each tensor as a file",
        .details = "Returns once the tree is usable, and follows SOURCE as it changes. The word "
                   "mount may be\n"
                   "left out. To unmount, run \"fusermount3 -u MOUNTPOINT\".\n",
        .examples =
            "  weightfs model mnt\n"
            "  weightfs model mnt -o lora=adapter           then load mnt/merged/safetensors\n"
            "  weightfs run mnt -o 'average=step_*,last=5'  then load mnt/average/safetensors\n"
            "  weightfs hf://openai-community/gpt2 mnt\n",
    },
    {
        .name = "ls",
        .run = cmd_ls,
        .operands = "SOURCE [GLOB]",
        .fewest = 1,
        .most = 2,
        .paths = 1,
        .summary = "list the tensors",
        .details =
            "Gives each tensor's type, shape and size, from headers alone.\n" GLOB_HELP PART_HELP,
        .examples = "  weightfs ls model '*.attn.*'\n"
                    "  weightfs ls run --summary\n"
                    "  weightfs ls hf://openai-community/gpt2\n",
    },
    {
        .name = "show",
        .run = cmd_show,
        .operands = "SOURCE 'NAME[7, :8]'",
        .fewest = 2,
        .most = 2,
        .paths = 1,
        .summary = "print values",
        .details =
            "Prints a tensor, or the part that NumPy's integers, slices and ... choose, decoded.\n"
            "Only that part is read. A large one is abbreviated on a terminal.\n" PART_HELP,
        .examples = "  weightfs show model 'wte.weight[7042, :8]'\n"
                    "  weightfs show run::step_900 'head.weight[..., -1]' --json\n",
    },
    {
        .name = "cat",
        .run = cmd_cat,
        .operands = "SOURCE PATH...",
        .fewest = 2,
        .most = SIZE_MAX,
        .paths = 1,
        .shards = true,
        .summary = "print files of the tree",
        .details = "Each PATH is one that a mount would show, and is checked as a mount would "
                   "check it.\n" PART_HELP,
        .examples = "  weightfs cat model index.json\n"
                    "  weightfs cat model png/embed.weight.png >embed.png\n"
                    "  weightfs cat model npy/embed.weight.npy >embed.npy\n",
    },
    {
        .name = "extract",
        .run = cmd_extract,
        .operands = "SOURCE DEST [PATH...]",
        .fewest = 2,
        .most = SIZE_MAX,
        .paths = 2,
        .shards = true,
        .summary = "write real files",
        .details =
            "Copies each PATH of the tree, or else params/, into DEST. A PATH may be a glob.\n"
            "A file gets its name only once it is whole and checked.\n" PART_HELP,
        .examples = "  weightfs extract model out\n"
                    "  weightfs extract model.ckpt out safetensors\n"
                    "  weightfs extract model out 'npy/h.0.*' 'png/*.mlp.*'\n",
    },
    {
        .name = "export",
        .run = cmd_export,
        .operands = "SOURCE DEST",
        .fewest = 2,
        .most = 2,
        .paths = 2,
        .shards = true,
        .summary = "write a folder that loads",
        .details =
            "Writes the model that the options give as the new Hugging Face folder DEST, whole or "
            "not\n"
            "at all. Ends with 1 for a NaN, and with 3 if there is no config.json.\n" PART_HELP,
        .examples = "  weightfs export run::latest out -o like=hf://Qwen/Qwen3-8B\n"
                    "  weightfs export base out -o lora=adapter\n"
                    "  weightfs export run out -o 'average=step_*,last=5,like=base' --seal\n",
    },
    {
        .name = "verify",
        .run = cmd_verify,
        .operands = "SOURCE",
        .fewest = 1,
        .most = 1,
        .paths = 1,
        .summary = "check every claim now",
        .details =
            "Hashes every file that has a digest, trusting no receipt. Ends with 1 if one fails, "
            "is\n"
            "missing or is an unfinished download, and with 5 if there is no digest to check.\n",
        .examples = "  weightfs verify model\n"
                    "  weightfs verify model -o manifest=SHA256SUMS --strict\n"
                    "  weightfs verify model -o key=release.pem\n",
    },
    {
        .name = "seal",
        .run = cmd_seal,
        .operands = "SOURCE",
        .fewest = 1,
        .most = 1,
        .paths = 1,
        .summary = "record every block's digest",
        .details = "Writes weightfs.seal in SOURCE, and prints its pin. With a seal, opening a "
                   "tensor checks\n"
                   "only the blocks that it covers. Seal a model that is finished and known to be "
                   "sound.\n",
        .examples = "  weightfs seal model\n"
                    "  weightfs seal model --force    after changing its files on purpose\n"
                    "  weightfs seal /readonly/model --output model.seal\n",
    },
    {
        .name = "stats",
        .run = cmd_stats,
        .operands = "SOURCE [GLOB]",
        .fewest = 1,
        .most = 2,
        .paths = 1,
        .summary = "NaNs, range, mean and RMS",
        .details = "The figures are of the finite values, decoded. One tensor on a terminal gets a "
                   "histogram.\n" GLOB_HELP PART_HELP,
        .examples = "  weightfs stats model '*.bias'\n"
                    "  weightfs stats run --summary           which step went bad?\n"
                    "  weightfs stats run::step_900 --check   and in which layers?\n",
    },
    {
        .name = "diff",
        .run = cmd_diff,
        .operands = "A B [GLOB] | RUN",
        .fewest = 1,
        .most = 3,
        .paths = 2,
        .summary = "compare two models, or steps",
        .details =
            "Compares tensors by name, whatever their formats, and ends with 1 if any differs.\n"
            "B is the reference: rel_l2 is |a - b| / |b|. Given one RUN, it shows how far each "
            "layer\n"
            "moved from each step to the next.\n" GLOB_HELP PART_HELP,
        .examples = "  weightfs diff tuned base --summary\n"
                    "  weightfs diff run --png moves.png\n"
                    "  weightfs diff model-Q4_K_M.gguf original -o names=hf --max-rel-l2 0.1\n"
                    "  weightfs diff base::merged base -o lora=adapter\n"
                    "  weightfs diff model-gptq::dequantized original '*.mlp.*'\n",
    },
};

/* Help and completion leave it out. */
static const struct command serve = {.name = "serve-python",
                                     .run = cmd_serve,
                                     .operands = "SOURCE",
                                     .fewest = 1,
                                     .most = 1,
                                     .shards = true,
                                     .details = "",
                                     .examples = ""};

const struct command *command_at(size_t index)
{
    return index < COUNT_OF(commands) ? &commands[index] : NULL;
}

const struct command *command_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    }
    return strcmp(name, serve.name) == 0 ? &serve : NULL;
}

enum {
    HELP_COLUMN = 34
};

static void put_option(struct buf *out, const struct option_spec *spec)
{
    size_t start = out->length;

    buf_puts(out, "  ");
    if (spec->letter && spec->name[1] == '-')
        buf_printf(out, "-%c, ", spec->letter);
    buf_puts(out, spec->name);
    if (spec->value)
        buf_printf(out, "%c%s", option_is_flag(spec) ? ' ' : '=', spec->value);
    buf_fill(out, ' ', HELP_COLUMN - min_u64(out->length - start, HELP_COLUMN - 1));
    buf_puts(out, spec->help);
    if (spec->views) {
        buf_puts(out, ": ");
        option_put_words(out, spec);
    }
    buf_putc(out, '\n');
}

static void put_command_help(struct buf *out, const struct command *command)
{
    const struct option_spec *spec;

    buf_printf(out, "Usage: weightfs %s %s [FLAG...]\n\n%s\n", command->name, command->operands,
               command->details);
    for (size_t i = 0; (spec = option_at(i)); i++) {
        if (option_is_flag(spec) && command_takes(command, spec))
            put_option(out, spec);
    }
    buf_printf(out, "\nExamples:\n%s", command->examples);
}

static void put_program_help(struct buf *out)
{
    const struct option_spec *spec;

    for (size_t i = 0; i < COUNT_OF(commands); i++)
        buf_printf(out, "%s weightfs %-7s %-24s %s\n", i == 0 ? "Usage:" : "      ",
                   i == 0 ? "[mount]" : commands[i].name, commands[i].operands,
                   commands[i].summary);
    buf_puts(
        out,
        "\nShows each tensor of a model as a read-only file, and checks its digests on open.\n"
        "SOURCE is a directory, a manifest, a weight file, or an hf://, s3:// or https:// URL.\n"
        "Only mount needs FUSE. \"weightfs COMMAND --help\" gives a command's flags and examples.\n"
        "\nOptions, which every command takes after -o, beside libfuse's own:\n");
    for (size_t i = 0; (spec = option_at(i)); i++) {
        if (!option_is_flag(spec))
            put_option(out, spec);
    }
    buf_puts(out,
             "\nExit status: 0 done; 1 a check failed, a file is missing, or a difference; 2 wrong "
             "usage;\n"
             "3 SOURCE cannot be used; 4 the mount failed; 5 verify found no digest; 6 the output\n"
             "could not be written. See weightfs(1).\n");
}

void put_help(struct buf *out, const struct command *command)
{
    if (command)
        put_command_help(out, command);
    else
        put_program_help(out);
}
