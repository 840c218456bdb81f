#include "cli/finished.h"

#include "util/text.h"

bool item_has_tensors(const struct item *item)
{
    return ends_with(item->path, ".safetensors");
}

/* The options that only dequantized/ obeys choose it too. */
static int choose_step(struct selection *selection)
{
    const struct derive_options *options = &selection->options->derive;
    const char *step = selection_step_asked(selection);

    if (!step && !selection->part && selection_resolve(selection, "", AVERAGE))
        step = AVERAGE;
    if (!step && (options->quant || options->ignored_key_count > 0) &&
        selection_resolve(selection, selection->folder, DEQUANTIZED))
        step = DEQUANTIZED;
    if (step)
        return selection_choose(selection, step);
    if (selection->named)
        return EXIT_DONE;
    const struct checkpoint *main = selection_get(selection, "");
    /* transformers would apply it unasked. */
    if (main && !main->adapter && tree_is_whole(selection->tree) &&
        selection_resolve(selection, "files", "adapter_config.json")) {
        say("%s: holds a model and an adapter; give -o lora=%s to merge them, or %s::%s for the "
            "base",
            selection->label, selection->label, selection->label, main->name);
        return EXIT_USAGE;
    }
    if (main)
        return selection_choose(selection, "");
    if (selection->status != EXIT_DONE)
        return selection->status;
    if (!selection_name_at(selection, 0)) {
        say("%s: holds no checkpoint", selection->label);
        return EXIT_SOURCE;
    }
    say("%s: holds several checkpoints; name one, as in %s::latest or %s::%s", selection->label,
        selection->label, selection->label, selection_name_at(selection, 0));
    return EXIT_USAGE;
}

int finished_open(struct finished *model, struct invocation *invocation)
{
    struct selection *selection = &model->selection;

    invocation->tree.lazy = invocation->tree.derive.exporting = true;
    invocation->tree.views |= LOADER_VIEW_BIT;
    int status = open_as_written(invocation, selection);
    if (status == EXIT_DONE)
        status = choose_step(selection);
    if (status == EXIT_DONE)
        status = selection_check_decoded(selection);
    if (status != EXIT_DONE)
        return status;
    node_id folder = selection_resolve(selection, selection->folder, LOADER_VIEW);
    /* After a failed look, it may have chosen the wrong step. */
    if (selection->status != EXIT_DONE)
        return selection->status;
    if (!folder) {
        say("%s: holds no tensor that can be written as safetensors", selection->label);
        return EXIT_SOURCE;
    }
    model->files = (struct file_list){.invocation = invocation, .selection = selection};
    return list_folder(&model->files, folder);
}

int finished_close(struct finished *model, int status)
{
    file_list_free(&model->files);
    return selection_close(&model->selection, status);
}
