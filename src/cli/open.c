#include "cli/open.h"

#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "cli/suggest.h"
#include "util/path.h"
#include "util/text.h"

#define PART_MARK "::"
#define CHECKPOINTS "checkpoints"

/* ---- What an operand means ---- */

static bool exists(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0;
}

/* A path that exists is a path, whatever it holds. So is the host of http://[::1]/. */
static bool split_part(struct arena *arena, struct selection *selection)
{
    const char *operand = selection->source, *host = strstr(operand, "://[");
    const char *mark = strstr(host ? host + strcspn(host, "]") : operand, PART_MARK);

    if (!mark || exists(operand))
        return true;
    selection->part = mark + strlen(PART_MARK);
    selection->source = arena_text(arena, operand, (size_t)(mark - operand));
    return selection->source != NULL;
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
    for (size_t i = 0; i < count && !failed && status == EXIT_DONE; i++)
        failed = tree_load(selections[i].tree, &error) < 0 ? &selections[i] : NULL;
    say_held(failed || !invocation->quiet);
    return failed ? open_failure(failed->source, &error) : status;
}

/* An empty mount is what allow_empty asks for. */
static int check_select(const struct invocation *invocation, const struct selection *selections,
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
    if (*status == EXIT_DONE)
        return selection.tree;
    tree_free(selection.tree);
    return NULL;
}

int close_tree(struct tree *tree, int status)
{
    if (tree && status == EXIT_DONE && tree_has_failed(tree))
        status = EXIT_SOURCE;
    tree_free(tree);
    return status;
}

/* ---- Selections ---- */

static bool part_is(const struct selection *selection, const char *part)
{
    return selection->part && strcmp(selection->part, part) == 0;
}

static bool is_combined(const struct selection *selection)
{
    return part_is(selection, "merged") || part_is(selection, "average");
}

/* Of two sides, lora= and average= go to those that ask for their results. */
static int share_options(struct invocation *invocation, struct selection sides[2])
{
    if (invocation->tree.derive.lora_count > 0 && !part_is(&sides[0], "merged") &&
        !part_is(&sides[1], "merged")) {
        say("lora= needs a side to apply to, as in %s" PART_MARK "merged",
            source_label(invocation, sides[0].source));
        return EXIT_USAGE;
    }
    for (size_t side = 0; side < 2; side++) {
        struct tree_options *own = arena_copy(&invocation->arena, &invocation->tree, sizeof *own);

        if (!own)
            return out_of_memory();
        if (!part_is(&sides[side], "merged"))
            own->derive.lora_count = 0;
        if (!is_combined(&sides[side]) && is_combined(&sides[1 - side]))
            own->derive.average_count = 0;
        sides[side].options = own;
    }
    return EXIT_DONE;
}

static int find_part(struct invocation *invocation, struct selection *selection)
{
    const char *inner = path_within(selection->part, CHECKPOINTS),
               *name = inner ? inner : selection->part;
    const char *own;

    /* After checkpoints/, a single name is that of a stored checkpoint, even "merged". */
    selection->named = inner && !strchr(inner, '/') ? NULL : tree_derived(selection->tree, name);
    for (size_t i = 0; !selection->named && (own = tree_checkpoint_name(selection->tree, i)); i++) {
        if (strcmp(own, name) == 0)
            selection->named = tree_checkpoint(selection->tree, i);
    }
    if (selection->named)
        return EXIT_DONE;
    say("%s: has no \"%s\"; %s", source_label(invocation, selection->source), selection->part,
        part_is(selection, "merged")    ? "that needs -o lora=PATH"
        : part_is(selection, "average") ? "that needs -o average=GLOB or an averaging record"
        : strcmp(path_name(name), "dequantized") == 0
            ? "that needs a checkpoint whose configuration names a quantisation"
            : "\"weightfs ls --summary\" lists its checkpoints");
    return EXIT_USAGE;
}

int open_selections(struct invocation *invocation, struct selection *selections, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *operand = invocation->operands[i];

        selections[i] = (struct selection){.label = source_label(invocation, operand),
                                           .source = operand,
                                           .options = &invocation->tree};
    }
    for (size_t i = 0; i < count; i++) {
        if (!split_part(&invocation->arena, &selections[i]) ||
            !look_through_mount(&invocation->arena, &selections[i], true))
            return out_of_memory();
    }
    if (count == 1 && !selections->part && invocation->tree.derive.lora_count > 0)
        selections->part = "merged";
    int status = count == 2 ? share_options(invocation, selections) : EXIT_DONE;
    if (status == EXIT_DONE)
        status = open_trees(invocation, selections, count);
    for (size_t i = 0; i < count && status == EXIT_DONE; i++)
        status = selections[i].part ? find_part(invocation, &selections[i]) : EXIT_DONE;
    return status == EXIT_DONE ? check_select(invocation, selections, count) : status;
}

const struct checkpoint *selection_at(const struct selection *selection, size_t index)
{
    if (selection->named)
        return index == 0 ? selection->named : NULL;
    return tree_checkpoint(selection->tree, index);
}

void selection_release(const struct selection *selection, const struct checkpoint *checkpoint)
{
    if (checkpoint && selection_is_several(selection) && checkpoint != selection_sole(selection))
        tree_release(selection->tree, checkpoint);
}

const struct checkpoint *selection_step(const struct selection *selection, size_t index,
                                        const struct checkpoint *previous)
{
    selection_release(selection, previous);
    return selection_at(selection, index);
}

bool selection_is_several(const struct selection *selection)
{
    return !selection->named && tree_checkpoint_name(selection->tree, 1);
}

const struct checkpoint *selection_sole(const struct selection *selection)
{
    if (!selection_is_several(selection))
        return selection_at(selection, 0);
    return tree_main(selection->tree) ? tree_main(selection->tree) : tree_average(selection->tree);
}

bool all_listed(const struct checkpoint *checkpoint)
{
    if (checkpoint->format && !checkpoint->incomplete)
        return true;
    say("%s: holds tensors that could not be listed", checkpoint->name);
    return false;
}

void say_no_match(const struct selection *selections, size_t count, const char *what,
                  const char *wanted)
{
    struct nearest nearest = {.wanted = wanted};
    struct buf names = {0};

    for (size_t side = 0; side < count; side++) {
        const struct checkpoint *checkpoint = NULL;

        for (size_t i = 0; (checkpoint = selection_step(&selections[side], i, checkpoint)); i++) {
            if (!nearest_consider(&nearest, &valued_tensors(checkpoint)->list) ||
                !nearest_consider(&nearest, &checkpoint->passed_over))
                break;
        }
    }
    put_nearest(&names, &nearest);
    say("%s: no tensor matches %s\"%s\"%s", selections->label, what, wanted, buf_text(&names));
    buf_free(&names);
}
