/* From an operand to a tree, and to the checkpoints that it stands for. */
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "cli/selection.h"
#include "util/path.h"

#define PART_MARK "::"

/* ---- What an operand means ---- */

static bool exists(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0;
}

/* A path that exists is a path, whatever it holds. So is the host of http://[::1]/. */
static bool split_part(struct invocation *invocation, struct selection *selection)
{
    const char *operand = selection->source, *host = strstr(operand, "://[");
    const char *mark = strstr(host ? host + strcspn(host, "]") : operand, PART_MARK);

    if (!mark || exists(operand))
        return true;
    selection->part = mark + strlen(PART_MARK);
    if (!(selection->source = arena_text(&invocation->arena, operand, (size_t)(mark - operand))))
        return false;
    selection->source_label = source_label(invocation, selection->source);
    return true;
}

/* The rest of a real path, if it lies in a mount of weightfs. */
static const char *within_own_mount(const char *real)
{
    struct statfs filesystem;
    const char *inner = NULL;
    FILE *mounts = statfs(real, &filesystem) == 0 && filesystem.f_type == FUSE_SUPER_MAGIC
                       ? setmntent("/proc/self/mounts", "re")
                       : NULL;

    if (!mounts)
        return NULL;
    for (const struct mntent *mount; (mount = getmntent(mounts));) {
        const char *rest = path_within(real, mount->mnt_dir);

        if (rest && (!inner || rest >= inner))
            inner = strcmp(mount->mnt_type, "fuse.weightfs") == 0 ? rest : NULL;
    }
    endmntent(mounts);
    return inner;
}

/* Each view of a mount would count as one more model, so its files/ stands for it. */
static bool look_through_mount(struct arena *arena, struct selection *selection, bool takes_part)
{
    char real[PATH_MAX];
    const char *inner = realpath(selection->source, real) ? within_own_mount(real) : NULL;
    const char *name = inner && *inner ? path_within(inner, CHECKPOINTS) : inner;

    if (!name)
        return true;
    if (*name) {
        const char *index = arena_printf(arena, "%s/index.json", real);

        if (!takes_part || selection->part || !index || !exists(index))
            return index != NULL;
        if (!(selection->part = arena_string(arena, inner)))
            return false;
    }
    const char *files =
        arena_printf(arena, "%.*s%sfiles", (int)(inner - real), real, *inner ? "" : "/");
    if (files)
        say("%s: is a weightfs mount, so its source is read, as %s", selection->source, files);
    selection->source = files;
    return files != NULL;
}

/* ---- Trees ---- */

static bool looks_like_repository(const char *source)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    size_t owner = strspn(source, letters);
    size_t name = source[owner] == '/' ? strspn(source + owner + 1, letters) : 0;

    return owner > 0 && source[0] != '.' && name > 0 && !source[owner + 1 + name] &&
           !exists(source);
}

static int open_failure(const char *source, const struct error *error)
{
    say_error(error);
    if (looks_like_repository(source))
        say("for a repository on the Hugging Face Hub, write hf://%s", source);
    return error->code == EKEYREJECTED ? EXIT_FAILED : EXIT_SOURCE;
}

static void allow_sources(struct confinement *confinement, struct tree *tree)
{
    struct tree_rights rights = tree_rights(tree);

    for (size_t i = 0; i < rights.readable->count; i++)
        confine_allow(confinement, rights.readable->items[i], MAY_READ);
    confine_allow_open(confinement, rights.cache, MAY_WRITE);
}

/* Returns the selection that could not be listed, or NULL. */
static const struct selection *list_trees(struct selection *selections, size_t count,
                                          struct confinement *confinement, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        selections[i].tree = tree_new(selections[i].source, selections[i].options, error);
        if (!selections[i].tree)
            return &selections[i];
        allow_sources(confinement, selections[i].tree);
    }
    return NULL;
}

/* No byte of a source is parsed until the process is confined, which it can be only once. */
static int open_trees(const struct invocation *invocation, struct selection *selections,
                      size_t count)
{
    struct confinement confinement;
    struct error error;
    int status = EXIT_DONE;

    confine_begin(&confinement);
    hold_log();
    const struct selection *failed = list_trees(selections, count, &confinement, &error);
    if (!failed && invocation->ask_rights)
        status = invocation->ask_rights(invocation->job, selections->tree, &confinement);
    if (failed || status != EXIT_DONE)
        confine_cancel(&confinement);
    else if (confine_enter(&confinement, &error) < 0)
        failed = selections;
    else if (invocation->once_confined)
        invocation->once_confined();
    for (size_t i = 0; i < count && !failed && status == EXIT_DONE; i++)
        failed = tree_load(selections[i].tree, &error) < 0 ? &selections[i] : NULL;
    say_held(failed || !invocation->quiet);
    return failed ? open_failure(failed->source, &error) : status;
}

/* An empty mount is what allow_empty asks for. */
static int check_select(const struct invocation *invocation, struct selection *selections,
                        size_t count)
{
    const struct derive_options *options = &invocation->tree.derive;
    bool missed = false;

    if (!options->select || invocation->tree.allow_empty)
        return EXIT_DONE;
    for (size_t side = 0; side < count; side++) {
        const struct checkpoint *checkpoint = NULL;

        for (size_t i = 0; (checkpoint = selection_step(&selections[side], i, checkpoint)); i++) {
            bool applied = checkpoint->selected || !options->select_optional;

            if (checkpoint->params.list.count > 0 && applied)
                return EXIT_DONE;
            missed |= checkpoint->params.list.count + checkpoint->passed_over.count > 0;
        }
    }
    if (!missed)
        return EXIT_DONE;
    say_no_match(selections, count, "select=", options->select);
    return EXIT_USAGE;
}

struct tree *open_tree(struct invocation *invocation, const char *source, int *status)
{
    struct selection selection = {
        .label = source_label(invocation, source), .source = source, .options = &invocation->tree};

    *status = look_through_mount(&invocation->arena, &selection, false)
                  ? open_trees(invocation, &selection, 1)
                  : out_of_memory();
    if (*status == EXIT_DONE)
        *status = check_select(invocation, &selection, 1);
    struct tree *tree = *status == EXIT_DONE ? selection.tree : NULL;
    if (tree)
        selection.tree = NULL;
    *status = selection_close(&selection, *status);
    return tree;
}

/* ---- Selections ---- */

static bool part_is(const struct selection *selection, const char *part)
{
    return selection->part && strcmp(selection->part, part) == 0;
}

static bool is_combined(const struct selection *selection)
{
    return part_is(selection, MERGED) || part_is(selection, AVERAGE);
}

/* Of two sides, lora= and average= go to those that ask for their results. */
static int share_options(struct selection sides[2])
{
    if (sides->options->derive.lora_count > 0 && !part_is(&sides[0], MERGED) &&
        !part_is(&sides[1], MERGED)) {
        say("lora= needs a side to apply to, as in %s" PART_MARK MERGED, sides->source_label);
        return EXIT_USAGE;
    }
    for (size_t side = 0; side < 2; side++) {
        struct derive_options *own = &sides[side].options->derive;

        if (!part_is(&sides[side], MERGED))
            own->lora_count = 0;
        if (!is_combined(&sides[side]) && is_combined(&sides[1 - side]))
            own->average_count = 0;
    }
    return EXIT_DONE;
}

/* A stored checkpoint that is named becomes the main one, and no other is parsed. */
static int narrow_to_part(struct invocation *invocation, struct selection *selection)
{
    struct tree_options *options = selection->options;
    const char *part = selection->part;

    if (!part)
        return EXIT_DONE;
    options->lazy = true;
    if (is_combined(selection))
        return EXIT_DONE;
    if (options->derive.average_count > 0) {
        say("%s: is not changed by average=; did you mean " PART_MARK AVERAGE "?",
            selection->label);
        return EXIT_USAGE;
    }
    size_t length =
        strcmp(path_name(part), DEQUANTIZED) == 0 ? path_folder_length(part) : strlen(part);
    if (length > 0 && !(options->main_name = arena_text(&invocation->arena, part, length)))
        return out_of_memory();
    return EXIT_DONE;
}

static int open_operands(struct invocation *invocation, struct selection *selections, size_t count)
{
    struct arena *arena = &invocation->arena;
    int status = EXIT_DONE;

    for (size_t i = 0; i < count; i++) {
        const char *operand = invocation->operands[i];

        selections[i] = (struct selection){
            .label = source_label(invocation, operand),
            .source = operand,
            .source_label = source_label(invocation, operand),
            .options = arena_copy(arena, &invocation->tree, sizeof invocation->tree),
            .folder = ""};
    }
    for (size_t i = 0; i < count; i++) {
        if (!selections[i].options || !split_part(invocation, &selections[i]) ||
            !look_through_mount(arena, &selections[i], true))
            return out_of_memory();
    }
    if (count == 2)
        status = share_options(selections);
    for (size_t i = 0; i < count && status == EXIT_DONE; i++)
        status = narrow_to_part(invocation, &selections[i]);
    if (status == EXIT_DONE)
        status = open_trees(invocation, selections, count);
    for (size_t i = 0; i < count && status == EXIT_DONE; i++) {
        if (selections[i].part)
            status = selection_choose(&selections[i], selections[i].part);
    }
    return status;
}

int open_as_written(struct invocation *invocation, struct selection *selection)
{
    int status = open_operands(invocation, selection, 1);

    return status == EXIT_DONE ? check_select(invocation, selection, 1) : status;
}

int open_selections(struct invocation *invocation, struct selection *selections, size_t count)
{
    int status = open_operands(invocation, selections, count);

    for (size_t i = 0; i < count && status == EXIT_DONE; i++) {
        if (selections[i].options->derive.lora_count > 0)
            status = selection_choose(&selections[i], MERGED);
    }
    return status == EXIT_DONE ? check_select(invocation, selections, count) : status;
}
