/* The options of -o. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "derive/mlc.h"
#include "util/checked.h"
#include "util/text.h"

#define OWN_OPTIONS "verify manifest pin map cache views select exclude quant follow_symlinks"
#define FUSE_OPTIONS                                                                               \
    "allow_other allow_root auto_unmount default_permissions debug fsname subtype max_read exec "  \
    "noexec atime noatime sync async dirsync context fscontext defcontext rootcontext"
/* mount(8) and fstab pass these on. The mount is always ro, nosuid and nodev. */
#define IGNORED_OPTIONS                                                                            \
    "rw ro dev nodev suid nosuid relatime norelatime strictatime nostrictatime lazytime "          \
    "nolazytime diratime nodiratime defaults auto noauto user users nouser owner group nofail "    \
    "_netdev comment nonempty clone_fd max_threads max_idle_threads"

enum {
    WORD_MAX = 32
};

/* Insertions, deletions, substitutions and exchanges of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    uint8_t cost[WORD_MAX + 1][WORD_MAX + 1] = {{0}};

    if (a_length > WORD_MAX || b_length > WORD_MAX)
        return SIZE_MAX;
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            uint64_t best = i + j;

            if (i > 0 && j > 0)
                best = min_u64(min_u64(cost[i - 1][j], cost[i][j - 1]) + 1,
                               (uint64_t)cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = min_u64(best, (uint64_t)cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

int fail_unknown(struct error *error, const char *what, const char *word, const char *known)
{
    size_t length = strcspn(word, "="), best = length > 4 ? 3 : 2, best_length = 0;
    const char *nearest = NULL;

    for (size_t size; *known; known += size + (known[size] == ' ')) {
        size = strcspn(known, " ");
        size_t distance = edit_distance(word, length, known, size);

        if (distance < best) {
            best = distance;
            nearest = known;
            best_length = size;
        }
    }
    if (!nearest)
        return fail(error, "unknown %s \"%.200s\"", what, word);
    return fail(error, "unknown %s \"%.200s\"; did you mean \"%.*s\"?", what, word,
                (int)best_length, nearest);
}

static int set_verify(struct invocation *invocation, char *value, struct error *error)
{
    static const char *const modes[] = {
        [VERIFY_OPEN] = "open", [VERIFY_REQUIRE] = "require", [VERIFY_OFF] = "off"};

    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (strcmp(value, modes[i]) == 0) {
            invocation->tree.store.verify = (enum verify_mode)i;
            return 0;
        }
    }
    fail_unknown(error, "mode", value, "open require off");
    return fail_within(error, "verify= takes open, require or off");
}

static int set_pin(struct invocation *invocation, char *value, struct error *error)
{
    struct digest *pin = &invocation->tree.pin;

    if (!strchr(value, ':') || !digest_parse(value, strlen(value), DIGEST_NONE, pin) ||
        !digest_is_strong(pin->kind))
        return fail(error, "pin= takes \"sha256:\" and 64 hexadecimal digits");
    return 0;
}

/* A copy of the array with room for one more. */
static void *lengthen(struct arena *arena, const void *items, size_t count, size_t size)
{
    void *longer = arena_array(arena, count + 1, size);

    if (longer && count > 0)
        memcpy(longer, items, count * size);
    return longer;
}

static void drop_final_slashes(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
}

static int add_map(struct invocation *invocation, char *value, struct error *error)
{
    struct store_options *options = &invocation->tree.store;
    bool drive = value[1] == ':' && (value[2] == '\\' || value[2] == '/') && strchr(value + 2, ':');
    char *colon = strchr(value + (drive ? 2 : 0), ':');

    if (!colon || colon == value || !colon[1])
        return fail(error, "map= takes OLD:NEW");
    struct path_map *maps =
        lengthen(&invocation->arena, options->maps, options->map_count, sizeof *maps);
    if (!maps)
        return fail_memory(error);
    *colon = '\0';
    for (char *at = value; (at = strchr(at, '\\'));)
        *at = '/';
    drop_final_slashes(value);
    maps[options->map_count++] = (struct path_map){value, colon + 1};
    options->maps = maps;
    return 0;
}

static int add_exclude(struct invocation *invocation, char *value, struct error *error)
{
    struct store_options *options = &invocation->tree.store;
    const char **globs =
        lengthen(&invocation->arena, options->excludes, options->exclude_count, sizeof *globs);

    if (!globs)
        return fail_memory(error);
    drop_final_slashes(value);
    globs[options->exclude_count++] = starts_with(value, "./") ? value + 2 : value;
    options->excludes = globs;
    return 0;
}

static int set_views(struct invocation *invocation, char *value, struct error *error)
{
    invocation->tree.views = 0;
    while (value) {
        const char *name = strsep(&value, ":");
        unsigned view = view_named(name, strlen(name));

        if (!view) {
            fail_unknown(error, "view", name, "params npy f32 safetensors");
            return fail_within(error,
                               "views= takes params, npy, f32 and safetensors, joined by colons");
        }
        invocation->tree.views |= view;
    }
    return 0;
}

static int take_valued(struct invocation *invocation, const char *name, char *value,
                       struct error *error)
{
    static const struct {
        const char *name;
        int (*take)(struct invocation *, char *, struct error *);
    } parsers[] = {{"verify", set_verify},
                   {"pin", set_pin},
                   {"map", add_map},
                   {"exclude", add_exclude},
                   {"views", set_views}};
    struct tree_options *tree = &invocation->tree;

    for (size_t i = 0; i < COUNT_OF(parsers); i++) {
        if (strcmp(name, parsers[i].name) == 0)
            return parsers[i].take(invocation, value, error);
    }
    if (strcmp(name, "manifest") == 0)
        tree->manifest = value;
    else if (strcmp(name, "cache") == 0)
        tree->store.cache = value;
    else if (strcmp(name, "select") == 0)
        tree->derive.select = value;
    else if (mlc_scheme_named(value, error))
        tree->derive.quant = value;
    else
        return fail_within(error, "quant=");
    return 0;
}

static bool is_listed(const char *name, const char *list)
{
    return is_one_of(name, list) && strstr(list, name);
}

static void pass_to_fuse(struct invocation *invocation, const char *option)
{
    struct buf *out = &invocation->fuse_options;

    buf_puts(out, out->length > 0 ? "," : "");
    for (; *option; option++) {
        buf_puts(out, *option == ',' || *option == '\\' ? "\\" : "");
        buf_putc(out, *option);
    }
}

static int take_option(struct invocation *invocation, char *option, struct error *error)
{
    size_t length = strcspn(option, "=");
    char *name = arena_text(&invocation->arena, option, length);
    char *value = option[length] ? option + length + 1 : NULL;

    if (!name)
        return fail_memory(error);
    if (!*option || is_listed(name, IGNORED_OPTIONS) || starts_with(name, "x-") ||
        starts_with(name, "X-"))
        return 0;
    if (is_listed(name, FUSE_OPTIONS)) {
        invocation->allow_other |= strcmp(option, "allow_other") == 0;
        invocation->foreground |= strcmp(option, "debug") == 0;
        pass_to_fuse(invocation, option);
        return invocation->fuse_options.failed ? fail_memory(error) : 0;
    }
    if (!is_listed(name, OWN_OPTIONS))
        return fail_unknown(error, "option", option, OWN_OPTIONS " " FUSE_OPTIONS);
    if (strcmp(name, "follow_symlinks") == 0) {
        invocation->follow_symlinks = true;
        return value ? fail(error, "follow_symlinks takes no value") : 0;
    }
    return value && *value ? take_valued(invocation, name, value, error)
                           : fail(error, "%s= needs a value", name);
}

/* "\," is a comma within a value, and so is one between the quotes of an SELinux context. */
int parse_options(struct invocation *invocation, const char *text, struct error *error)
{
    char *option = arena_string(&invocation->arena, text), *out = option;
    bool quoted = false;

    if (!option)
        return fail_memory(error);
    for (;; text++) {
        if (*text && (*text != ',' || quoted)) {
            quoted ^= *text == '"' &&
                      (quoted || (out - option >= 8 && memcmp(out - 8, "context=", 8) == 0));
            text += text[0] == '\\' && text[1] == ',';
            *out++ = *text;
            continue;
        }
        *out++ = '\0';
        if (take_option(invocation, option, error) < 0)
            return -1;
        if (!*text)
            return 0;
        option = out;
    }
}

int finish_options(struct invocation *invocation, struct error *error)
{
    struct tree_options *tree = &invocation->tree;
    const char *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");

    if (tree->store.verify == VERIFY_OFF && (tree->manifest || tree->pin.kind != DIGEST_NONE))
        return fail(error, "verify=off contradicts manifest= and pin=");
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
