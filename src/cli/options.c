/* The table of flags and options. */
#include "cli/options.h"

#include <stdlib.h>
#include <string.h>

#include "cli/suggest.h"
#include "source/remote/remote.h"
#include "util/checked.h"
#include "util/text.h"

/* These go to libfuse, which checks them. */
#define FUSE_OPTIONS                                                                               \
    "allow_other allow_root auto_unmount default_permissions debug fsname subtype max_read exec "  \
    "noexec atime noatime sync async dirsync context fscontext defcontext rootcontext"
/* mount(8) and fstab pass these on. The mount is always ro, nosuid and nodev. */
#define IGNORED_OPTIONS                                                                            \
    "rw ro dev nodev suid nosuid relatime norelatime strictatime nostrictatime lazytime "          \
    "nolazytime diratime nodiratime defaults auto noauto user users nouser owner group nofail "    \
    "_netdev comment nonempty clone_fd max_threads max_idle_threads"

#define FIELD(member) .field = offsetof(struct invocation, member)

static option_taker take_option_list, take_debug, take_for_fuse;

static const struct option_spec options[] = {
    {"--foreground", NULL, "do not detach, and log to standard error", take_switch,
     FIELD(foreground), .letter = 'f', .commands = "mount"},
    {"--debug", NULL, "the same, and print each FUSE request", take_debug, .letter = 'd',
     .commands = "mount"},
    {"--summary", NULL, "give a line for each checkpoint; in diff, for each kind and layer",
     take_switch, FIELD(summary), .commands = "ls stats diff"},
    {"--check", NULL, "list only tensors with a NaN or an infinity, and end with 1", take_switch,
     FIELD(check), .commands = "stats"},
    {"--strict", NULL, "end with 1 if a file is not listed", take_switch, FIELD(strict),
     .commands = "verify"},
    {"--sort", "error|name", "put the largest rel_l2 first, or go by name", take_first_word,
     FIELD(sort_by_error), .commands = "diff", .words = "error name"},
    {"--force", NULL, "replace what is there; or export despite a NaN or no config.json",
     take_switch, FIELD(force), .commands = "extract export seal"},
    {"--seal", NULL, "add a seal to the folder", take_switch, FIELD(seal), .commands = "export"},
    {"--part", "K/N", "write every Nth shard, as the Kth of N machines", take_part,
     .commands = "export"},
    {"--output", "FILE", "write the seal here", take_text, FIELD(output), .commands = "seal",
     .paths = PATHS_FILES},
    {"--atol", "X", "tolerate this absolute error", take_tolerance, FIELD(atol),
     .commands = "diff"},
    {"--rtol", "X", "tolerate this error, relative to B", take_tolerance, FIELD(rtol),
     .commands = "diff"},
    {"--max-rel-l2", "X", "take a tensor within this rel_l2 for equal, whatever its type",
     take_tolerance, FIELD(max_rel_l2), .commands = "diff"},
    {"--png", "FILE", "draw the steps of a RUN as a heat map", take_text, FIELD(png),
     .commands = "diff", .paths = PATHS_FILES},
    {"--json", NULL, "print JSON", take_switch, FIELD(json),
     .commands = "ls show verify stats diff"},
    {"-o", "OPTION,...", "the options that \"weightfs --help\" lists", take_option_list,
     .letter = 'o'},
    {"--help", NULL, "show the usage", take_switch, FIELD(help), .letter = 'h'},
    {"--version", NULL, "show the version", take_switch, FIELD(version), .letter = 'V'},

    {"select", "PREFIX", "keep the tensors whose names start so, and strip it", take_text,
     FIELD(tree.derive.select)},
    {"exclude", "GLOB", "leave out matching source paths and tensor names", .take = take_exclude},
    {"rename", "OLD:NEW", "replace the first OLD in each tensor's name", .take = take_rename},
    {"names", "hf", "give a GGUF the names and layout of transformers", take_first_word,
     FIELD(tree.derive.hf_names), .words = "hf"},
    {"quant", "SCHEME", "the MLC quantisation, such as q4f16_1", take_quant,
     .words = "q3f16_0 q3f16_1 q4f16_0 q4f16_1 q4f16_2 q4f32_0 q4f32_1 q4bf16_0 q4bf16_1"},
    {"like", "MODEL", "show each model as this Hugging Face folder or URL", take_text,
     FIELD(tree.derive.like), .paths = PATHS_FOLDERS},
    {"shard", "SIZE", "cut safetensors/ into files of this size", take_shard,
     FIELD(tree.derive.shard)},
    {"ranks", "N", "how many ranks saved the checkpoint, if it does not say", take_count,
     FIELD(tree.store.ranks)},
    {"ignore_key", "KEY", "this unknown setting changes no value", .take = take_ignored_key},
    {"views", "VIEW:...", "show only these views", take_views, .views = true},

    {"lora", "PATH[:WEIGHT]", "add this adapter to the model, in merged/", take_lora,
     .paths = PATHS_FILES},
    {"average", "GLOB[:WEIGHT]", "average the matching checkpoints, in average/",
     .take = take_average},
    {"last", "N", "average only the last N of them", take_count, FIELD(tree.derive.last)},
    {"decay", "D", "take an exponential moving average", .take = take_decay},
    {"dtype", "f32|bf16|f16", "the type of the floats", take_dtype, .words = "f32 bf16 f16"},

    {"verify", "open|require|off|stream", "check on open; demand digests; never; once fetched",
     take_verify, .words = "open require off stream"},
    {"manifest", "FILE", "trust only this manifest, checksum list or seal", take_text,
     FIELD(tree.manifest), .paths = PATHS_FILES},
    {"pin", "sha256:HEX", "trust only the manifest that has this digest", take_pin,
     .words = "sha256:"},
    {"key", "PUBLIC.pem", "demand a model.sig made with this key", take_text, FIELD(tree.key),
     .paths = PATHS_FILES},
    {"ca", "ROOT.pem", "demand a model.sig certified by this root", take_text, FIELD(tree.ca),
     .paths = PATHS_FILES},
    {"signature", "FILE", "the signature, if it is not model.sig in SOURCE", take_text,
     FIELD(tree.signature), .paths = PATHS_FILES},
    {"map", "OLD:NEW", "look under NEW for a manifest's paths under OLD", .take = take_map},

    {"cache", "DIR|none", "for receipts and fetched bytes (~/.cache/weightfs)", take_text,
     FIELD(tree.store.cache), .words = "none", .paths = PATHS_FOLDERS},
    {"cache_size", "SIZE", "the most disk for remote and decoded bytes (10G)", take_size,
     FIELD(tree.store.cache_size)},
    {"prefetch", "off|SIZE", "the most that is read ahead (80M)", take_prefetch,
     FIELD(tree.store.prefetch), .words = "off"},

    {"rescan", "SECONDS|off", "how often a mount polls SOURCE for changes (10)", take_rescan,
     .words = "off"},
    {"allow_empty", NULL, "mount a directory that has nothing to show yet", take_switch,
     FIELD(tree.allow_empty)},
    {"allow_other", NULL, "let other users read the mount", .take = take_for_fuse},
    {"follow_symlinks", NULL, "with allow_other, follow links that leave SOURCE", take_switch,
     FIELD(follow_symlinks)},
    {"auto_unmount", NULL, "unmount if the daemon dies", .take = take_for_fuse},
};

_Static_assert(COUNT_OF(options) <= OPTIONS_MAX, "raise OPTIONS_MAX");

const struct option_spec *option_at(size_t index)
{
    return index < COUNT_OF(options) ? &options[index] : NULL;
}

const struct option_spec *option_named(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        if (strlen(options[i].name) == length && memcmp(options[i].name, name, length) == 0)
            return &options[i];
    }
    return NULL;
}

bool option_is_flag(const struct option_spec *spec)
{
    return spec->name[0] == '-';
}

bool command_takes(const struct command *command, const struct option_spec *spec)
{
    return !spec->commands || is_one_of(command->name, spec->commands);
}

void option_put_words(struct buf *out, const struct option_spec *spec)
{
    const char *gap = "";
    const struct view *view;

    buf_puts(out, spec->words ? spec->words : "");
    for (size_t i = 0; spec->views && (view = view_at(i)); i++) {
        if (!view->always)
            buf_printf(out, "%s%s", gap, view->name);
        gap = " ";
    }
}

int take_option(const struct option_spec *spec, struct invocation *invocation, char *value,
                struct error *error)
{
    const char *equals = spec->value && !option_is_flag(spec) ? "=" : "";
    struct error cause;

    if (!spec->value && value)
        return fail(error, "%s takes no value", spec->name);
    if (spec->value && (!value || (!*value && *equals)))
        return fail(error, "%s%s needs a value: %s", spec->name, equals, spec->value);
    if (spec->take(&(struct given){spec, invocation, value, &cause}) == 0)
        return 0;
    if (spec->take == take_option_list || cause.code != EINVAL)
        return fail_code(error, cause.code, "%s", cause.text);
    return fail(error, "%s%s %s", spec->name, equals, cause.text);
}

/* ---- The list after -o ---- */

static int pass_to_fuse(struct invocation *invocation, const char *option, struct error *error)
{
    struct buf *out = &invocation->fuse_options;

    invocation->allow_other |= strcmp(option, "allow_other") == 0;
    invocation->foreground |= strcmp(option, "debug") == 0;
    buf_puts(out, out->length > 0 ? "," : "");
    for (; *option; option++) {
        buf_puts(out, *option == ',' || *option == '\\' ? "\\" : "");
        buf_putc(out, *option);
    }
    return out->failed ? fail_memory(error) : 0;
}

static int take_for_fuse(const struct given *given)
{
    return pass_to_fuse(given->invocation, given->spec->name, given->error);
}

static int take_debug(const struct given *given)
{
    return pass_to_fuse(given->invocation, "debug", given->error);
}

static int fail_unknown_option(const char *option, struct error *error)
{
    struct buf known = {0};

    for (size_t i = 0; i < COUNT_OF(options); i++)
        buf_printf(&known, "%s ", options[i].name);
    buf_puts(&known, FUSE_OPTIONS);
    fail_unknown(error, "option", option, buf_text(&known));
    buf_free(&known);
    return -1;
}

static int take_listed(struct invocation *invocation, char *option, struct error *error)
{
    size_t length = strcspn(option, "=");
    const struct option_spec *spec = option_named(option, length);
    const char *name = arena_text(&invocation->arena, option, length);

    if (!name)
        return fail_memory(error);
    if (spec && !option_is_flag(spec))
        return take_option(spec, invocation, option[length] ? option + length + 1 : NULL, error);
    if (!*option || word_place(name, IGNORED_OPTIONS) >= 0 || strncasecmp(name, "x-", 2) == 0)
        return 0;
    return word_place(name, FUSE_OPTIONS) >= 0 ? pass_to_fuse(invocation, option, error)
                                               : fail_unknown_option(option, error);
}

/* "\," is a comma within a value, and so is one between the quotes of an SELinux context. */
static int take_option_list(const struct given *given)
{
    const char *text = given->value;
    char *option = arena_string(&given->invocation->arena, text), *out = option;
    bool quoted = false;

    if (!option)
        return fail_memory(given->error);
    for (;; text++) {
        if (*text && (*text != ',' || quoted)) {
            quoted ^= *text == '"' &&
                      (quoted || (out - option >= 8 && memcmp(out - 8, "context=", 8) == 0));
            text += text[0] == '\\' && text[1] == ',';
            *out++ = *text;
            continue;
        }
        *out++ = '\0';
        if (take_listed(given->invocation, option, given->error) < 0)
            return -1;
        if (!*text)
            return 0;
        option = out;
    }
}

/* ---- Defaults and contradictions ---- */

void start_options(struct invocation *invocation)
{
    *invocation = (struct invocation){
        .max_rel_l2 = -1,
        .tree = {.views = views_by_default(),
                 .rescan = 10,
                 .store = {.log = say_logged, .cache_size = REMOTE_CACHE_SIZE_DEFAULT}},
    };
}

static int check_trust(const struct tree_options *tree, struct error *error)
{
    bool pinned = tree->manifest || tree->pin.kind != DIGEST_NONE, signs = tree->key || tree->ca;

    if ((pinned || signs) &&
        (tree->store.verify == VERIFY_OFF || tree->store.verify == VERIFY_STREAM))
        return fail(error, "verify=%s contradicts %s",
                    tree->store.verify == VERIFY_OFF ? "off" : "stream",
                    pinned ? "manifest= and pin=" : "key= and ca=");
    if (tree->manifest && signs)
        return fail(error, "with key= or ca= the signature is the one trusted manifest; leave out "
                           "manifest=");
    if (tree->key && tree->ca)
        return fail(error, "give key= or ca=, not both");
    if (tree->signature && !signs)
        return fail(error, "signature= needs key= or ca=, to say whose it must be");
    return 0;
}

int finish_options(struct invocation *invocation, struct error *error)
{
    struct tree_options *tree = &invocation->tree;
    const char *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");

    if (check_trust(tree, error) < 0)
        return -1;
    if (tree->derive.average_count == 0 && (tree->derive.last || tree->derive.has_decay))
        return fail(error, "%s= needs average=GLOB to act on",
                    tree->derive.last ? "last" : "decay");
    tree->store.shapes_checked = tree->derive.like != NULL;
    tree->store.confine_links = invocation->allow_other && !invocation->follow_symlinks;
    if (tree->store.cache) {
        if (strcmp(tree->store.cache, "none") == 0)
            tree->store.cache = NULL;
        return 0;
    }
    if (xdg && xdg[0] == '/')
        tree->store.cache = arena_printf(&invocation->arena, "%s/weightfs", xdg);
    else if (home && home[0] == '/')
        tree->store.cache = arena_printf(&invocation->arena, "%s/.cache/weightfs", home);
    else
        return 0;
    return tree->store.cache ? 0 : fail_memory(error);
}
