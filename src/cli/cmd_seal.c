/* weightfs seal */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "analysis/audit.h"
#include "cli/cli.h"
#include "manifest/seal.h"
#include "source/remote/remote.h"
#include "util/file.h"
#include "util/path.h"
#include "util/text.h"

struct sealing {
    struct invocation *invocation;
    struct tree *tree;
    struct store *store;
    const char *path; /* of the seal, for messages */
    const char *name;
    bool in_source;
    int folder;
    VEC(struct measure) files;
};

/* A seal's paths are from its own folder, unless that is outside SOURCE. */
static int choose_place(void *context, const struct tree *tree, struct confinement *confinement)
{
    struct sealing *job = context;
    struct invocation *invocation = job->invocation;
    const char *root = store_root(tree_store(tree)), *output = invocation->output;
    char real[PATH_MAX];

    job->path = output ? output : arena_printf(&invocation->arena, "%s/" SEAL_NAME, root);
    job->name = job->path ? path_name(job->path) : "";
    const char *folder = job->path ? arena_printf(&invocation->arena, "%.*s.",
                                                  (int)(job->name - job->path), job->path)
                                   : NULL;
    if (!folder || !realpath(folder, real) ||
        (job->folder = open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return write_failure(job->path ? job->path : SEAL_NAME);
    confine_allow_open(confinement, job->folder, MAY_WRITE);
    const char *inner = path_within(real, root);
    job->in_source = inner != NULL;
    bool taken = job->in_source && faccessat(job->folder, job->name, F_OK, 0) == 0;
    if (!*job->name || (inner && *inner))
        say("%s: --output takes a file at the top of SOURCE or outside it", job->path);
    else if (taken && !ends_with(job->name, ".seal"))
        say("%s: is a file of SOURCE, and is not overwritten", job->path);
    else if (taken && !output && !tree_is_whole(tree))
        say("%s: may cover more than this file; seal the directory, or give --output", job->path);
    else
        return EXIT_DONE;
    return EXIT_USAGE;
}

static bool belongs_in_seal(const struct sealing *job, const struct source *source)
{
    const char *path = source_path(source);

    return source_inside(source) && source_present(source) && !is_bookkeeping(path) &&
           !(job->in_source && strcmp(path, job->name) == 0);
}

static int refuse(const struct sealing *job, const char *cause)
{
    const source_list *sources = store_sources(job->store);

    say("%s: is not written, since %s", job->path, cause);
    for (size_t i = 0; i < sources->count; i++) {
        if (strcmp(source_path(sources->items[i]), SEAL_NAME) == 0)
            say("if the files were changed on purpose, --force replaces " SEAL_NAME);
    }
    return EXIT_FAILED;
}

static int seal_failure(const struct sealing *job, const struct error *error)
{
    say("%s: %s", job->path, error->text);
    return error->code == ENOMEM ? EXIT_SOURCE : EXIT_OUTPUT;
}

static int gather(struct sealing *job)
{
    const source_list *sources = store_sources(job->store);
    struct source_status status;
    struct error error;

    if (store_has_problem(job->store, PROBLEM_BAD_SEAL))
        return refuse(job, "the seal that is there cannot be read");
    if (store_has_problem(job->store, PROBLEM_UNSEEN))
        return refuse(job, "a part of SOURCE cannot be read");
    if (store_has_problem(job->store, PROBLEM_UNFINISHED))
        return refuse(job, "a weight file is not whole");
    if (store_has_problem(job->store, PROBLEM_UNCOUNTED))
        return refuse(job, "a checkpoint may lack its last rank; give ranks=");
    for (size_t i = 0; i < sources->count; i++) {
        struct source *source = sources->items[i];

        source_status(source, &status);
        if (status.claimed && (status.state == STATE_FAILED || status.state == STATE_MISSING))
            return refuse(job, "a claim fails");
        if (belongs_in_seal(job, source) &&
            !VEC_PUSH(&job->files, (struct measure){.source = source}))
            return out_of_memory();
    }
    if (seal_check_size(job->files.items, job->files.count, &error) == 0)
        return EXIT_DONE;
    return seal_failure(job, &error);
}

static int report(const struct sealing *job, const struct digest *pin)
{
    struct buf out = {0};
    uint64_t bytes = 0;

    for (size_t i = 0; i < job->files.count; i++)
        bytes += job->files.items[i].size;
    say("%s: seals %s file%s, %s", job->path, grouped(job->files.count).text,
        job->files.count == 1 ? "" : "s", human_size(bytes).text);
    buf_printf(&out, "pin=sha256:%s\n", digest_hex(pin).text);
    int status = put_output(&out);
    buf_free(&out);
    return status;
}

static int check_checksums(struct sealing *job)
{
    struct progress *progress = progress_start("checking", measure_store, job->store);
    struct audit audit = {0};
    struct source_status status;
    struct error error;
    bool damaged = false;
    int result = audit_run(&audit, job->tree, CHECK_FOR_SEAL, &error);

    progress_stop(progress);
    for (size_t i = 0; i < audit.count && !damaged; i++) {
        source_status(audit.verdicts[i].source, &status);
        damaged = status.checksums_failed > 0;
    }
    audit_free(&audit);
    if (result < 0)
        return read_failure(&error);
    if (store_has_problem(job->store, PROBLEM_UNFINISHED))
        return refuse(job, "a weight file is not whole");
    return damaged ? refuse(job, "a weight file fails its own checksums") : EXIT_DONE;
}

static int measure(struct sealing *job)
{
    struct progress *progress = progress_start("sealing", measure_store, job->store);
    struct error error;
    int result = store_measure(job->store, job->files.items, job->files.count, &error);

    progress_stop(progress);
    if (result == 0)
        return EXIT_DONE;
    return read_failure(&error) == EXIT_FAILED ? refuse(job, "a file fails its check")
                                               : EXIT_SOURCE;
}

/* The draft is opened first, so that a read-only SOURCE is found out before hours of hashing. */
static int write_seal(struct sealing *job)
{
    struct draft draft;
    struct digest pin;
    struct error error;

    drafts_remove_on_signal();
    if (draft_open(&draft, job->folder, 0666) < 0) {
        say("%s: cannot be written: %s; give --output another place", job->path, strerror(errno));
        return EXIT_OUTPUT;
    }
    int status = check_checksums(job);
    if (status == EXIT_DONE)
        status = measure(job);
    if (status == EXIT_DONE &&
        seal_write(draft.fd, job->files.items, job->files.count, &pin, &error) < 0)
        status = seal_failure(job, &error);
    if (status != EXIT_DONE) {
        draft_discard(&draft);
        return status;
    }
    if (draft_commit(&draft, job->name, DRAFT_REPLACE | DRAFT_SYNC) < 0)
        return write_failure(job->path);
    fsync(job->folder);
    return report(job, &pin);
}

/* The seal that is to be replaced has no say. Every other claim must still hold. */
static bool set_aside_old_seal(struct invocation *invocation)
{
    const char *name = invocation->output ? path_name(invocation->output) : SEAL_NAME;

    return add_exclude(invocation, SEAL_NAME) &&
           (!ends_with(name, ".seal") || add_exclude(invocation, name));
}

/* Frees the tree. */
static int seal_tree(struct sealing *job, struct tree *tree)
{
    job->tree = tree;
    job->store = tree_store(tree);
    int status = gather(job);
    if (status == EXIT_DONE)
        status = write_seal(job);
    for (size_t i = 0; i < job->files.count; i++)
        free(job->files.items[i].table);
    free(job->files.items);
    tree_free(tree);
    return status;
}

int seal_folder(const char *real_path, int folder, const char *label)
{
    struct sealing job = {.path = label, .name = SEAL_NAME, .in_source = true, .folder = folder};
    struct tree_options options = {0};
    struct error error;
    struct tree *tree = tree_build(real_path, &options, &error);

    return tree ? seal_tree(&job, tree) : read_failure(&error);
}

int cmd_seal(struct invocation *invocation)
{
    int status = EXIT_DONE;

    /* A seal says that the claims held, so they are checked whatever the options say. */
    if (invocation->tree.store.verify != VERIFY_REQUIRE)
        invocation->tree.store.verify = VERIFY_OPEN;
    invocation->tree.store.cache = NULL;
    invocation->tree.store.shapes_checked = false;
    invocation->tree.derive.select = NULL;
    if (invocation->force && !set_aside_old_seal(invocation))
        return out_of_memory();
    if (remote_is_url(invocation->operands[0]) && !invocation->output) {
        say("%s: cannot be written to; give --output",
            source_label(invocation, invocation->operands[0]));
        return EXIT_USAGE;
    }
    struct sealing job = {.invocation = invocation, .folder = -1};
    invocation->ask_rights = choose_place;
    invocation->job = &job;
    struct tree *tree = open_tree(invocation, invocation->operands[0], &status);
    if (tree)
        status = seal_tree(&job, tree);
    if (job.folder >= 0)
        close(job.folder);
    return status;
}
