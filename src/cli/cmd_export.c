/* weightfs export */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/destination.h"
#include "cli/export_part.h"
#include "cli/finished.h"
#include "cli/output.h"
#include "cli/write_files.h"
#include "derive/model_config.h"
#include "manifest/seal.h"
#include "util/file.h"
#include "util/path.h"
#include "util/text.h"

struct export_job {
    struct invocation *invocation;
    const char *path; /* DEST, without a final slash */
    struct finished model;
    struct destination dest; /* with --part DEST itself, and else its parent */
    struct draft draft;      /* of the folder, without --part */
    bool drafted;
};

/* ---- Where it goes ---- */

static bool is_empty_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    size_t entries = 0;

    if (!folder)
        return false;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    return entries <= 2;
}

/* A new folder can take the place of an empty one, but not of a mount point. */
static int check_place_is_free(const char *path, const char *parent)
{
    struct stat own, outer;

    if (lstat(path, &own) < 0)
        return EXIT_DONE;
    if (!is_empty_folder(path))
        say("%s: exists, and export never writes over anything; choose another name", path);
    else if (is_one_of(path_name(path), ". ..") || stat(parent, &outer) < 0 ||
             outer.st_dev != own.st_dev)
        say("%s: cannot be replaced by the new folder; name one inside it", path);
    else
        return EXIT_DONE;
    return EXIT_USAGE;
}

static int open_draft(struct export_job *job, struct confinement *confinement)
{
    int length = (int)(path_name(job->path) - job->path);
    const char *parent = length == 0 ? "."
                                     : arena_text(&job->invocation->arena, job->path,
                                                  (size_t)(length - (length > 1)));
    int status = parent ? check_place_is_free(job->path, parent) : out_of_memory();

    if (status == EXIT_DONE)
        status = destination_open(&job->dest, parent, confinement, MAY_MOVE_FOLDERS);
    if (status != EXIT_DONE)
        return status;
    drafts_block_signals();
    if (draft_open_folder(&job->draft, job->dest.fd) < 0)
        return write_failure(job->path);
    job->drafted = true;
    confine_allow_open(confinement, job->draft.fd, MAY_WRITE);
    return EXIT_DONE;
}

static int open_dest(void *context, const struct tree *tree, struct confinement *confinement)
{
    struct export_job *job = context;
    int status = check_outside_source(job->path, tree);

    if (status != EXIT_DONE)
        return status;
    return job->invocation->parts ? destination_open(&job->dest, job->path, confinement, MAY_WRITE)
                                  : open_draft(job, confinement);
}

/* ---- Whether it would load ---- */

static void say_adapter(const struct selection *selection)
{
    struct model_config config = {0};
    struct json_span value;
    struct buf base = {0};
    struct error error;

    if (config_file_read(selection->named, "adapter_config.json", &config, &error) == 0 &&
        model_config_get(&config, "base_model_name_or_path", &value) && json_is_string(value))
        json_unquote(&base, value);
    say("%s: is an adapter, not a model; name its base as SOURCE: weightfs export BASE DEST -o "
        "lora=%s",
        selection->label, selection->label);
    if (base.length > 0)
        say("its base_model_name_or_path is \"%.300s\"", buf_text(&base));
    buf_free(&base);
    model_config_free(&config);
}

static int check_config(const struct selection *selection)
{
    struct model_config config = {0};
    struct error error;
    int result = config_file_read(selection->named, MODEL_CONFIG, &config, &error);

    model_config_free(&config);
    if (result == 0)
        return EXIT_DONE;
    say("%s: would not load: " MODEL_CONFIG ": %s", selection->label, error.text);
    return EXIT_SOURCE;
}

static int check_loadable(const struct finished *model)
{
    if (model->selection.named->adapter)
        say_adapter(&model->selection);
    else if (!map_find(&model->files.paths, MODEL_CONFIG))
        say("%s: has no " MODEL_CONFIG
            ", so the folder would not load; -o like=MODEL takes it from "
            "the model that this one started from, and --force exports the weights alone",
            model->selection.label);
    else
        return check_config(&model->selection);
    return EXIT_SOURCE;
}

/* ---- The command ---- */

static int seal_draft(struct export_job *job)
{
    struct arena *arena = &job->invocation->arena;
    const char *draft = arena_printf(arena, "%s/%s", job->dest.path, job->draft.name),
               *label = arena_printf(arena, "%s/" SEAL_NAME, job->path);

    return draft && label ? seal_folder(draft, job->draft.fd, label) : out_of_memory();
}

static int finish_folder(struct export_job *job)
{
    int status = job->invocation->seal ? seal_draft(job) : EXIT_DONE;

    if (status != EXIT_DONE)
        return status;
    job->drafted = false;
    if (draft_commit(&job->draft, path_name(job->path), DRAFT_REPLACE | DRAFT_SYNC) < 0)
        return write_failure(job->path);
    fsync(job->dest.fd);
    return EXIT_DONE;
}

static int list_contents(const struct export_job *job)
{
    const struct file_list *files = &job->model.files;
    struct output output = {0};
    struct table table = {.output = &output, .heading = ">SIZE\tFILE"};

    for (size_t i = 0; i < files->items.count; i++) {
        const struct item *item = &files->items.items[i];

        buf_printf(&table.rows, "%s\t", human_size(item->size).text);
        put_escaped(&table.rows, item->path);
        table_end_row(&table);
    }
    table_finish(&table);
    put_escaped(&output.text, job->path);
    buf_puts(&output.text, ": ");
    put_count(&output.text, files->items.count, "file");
    buf_printf(&output.text, ", %s\n", human_size(file_list_bytes(files)).text);
    return output_finish(&output, EXIT_DONE);
}

static int export_model(struct export_job *job)
{
    const struct invocation *invocation = job->invocation;
    struct file_writing how = {.list = &job->model.files,
                               .folder = job->drafted ? job->draft.fd : job->dest.fd,
                               .label = job->path,
                               .verb = "exporting",
                               .all_or_none = true,
                               .refuse_nan = !invocation->force};
    int status = invocation->force ? EXIT_DONE : check_loadable(&job->model);

    if (status == EXIT_DONE)
        status = invocation->parts ? export_part(&job->model, &how) : write_files(&how);
    if (status == EXIT_DONE && job->drafted)
        status = finish_folder(job);
    return status == EXIT_DONE ? list_contents(job) : status;
}

int cmd_export(struct invocation *invocation)
{
    struct export_job job = {.invocation = invocation, .path = invocation->operands[1]};

    if (invocation->seal && invocation->parts) {
        say("--seal needs the whole folder; run \"weightfs seal DEST\" once every part has ended");
        return EXIT_USAGE;
    }
    drop_final_slashes(invocation->operands[1]);
    /* So that a limit on file size is an error like a full disk, after which it can tidy up. */
    signal(SIGXFSZ, SIG_IGN);
    invocation->ask_rights = open_dest;
    invocation->once_confined = drafts_remove_on_signal;
    invocation->job = &job;
    invocation->tree.store.scratch = job.path;
    int status = finished_open(&job.model, invocation);
    if (status == EXIT_DONE)
        status = export_model(&job);
    if (job.drafted)
        draft_discard(&job.draft);
    destination_close(&job.dest, status);
    return finished_close(&job.model, status);
}
