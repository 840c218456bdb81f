/* safetensors/: a checkpoint as a folder that loads, with its shards, index and companions. */
#include <string.h>

#include "derive/derive.h"
#include "derive/model_config.h"
#include "util/checked.h"
#include "util/json_writer.h"
#include "util/path.h"
#include "util/text.h"
#include "view/safetensors.h"

#define EXTENSION ".safetensors"
#define INDEX_EXTENSION EXTENSION ".index.json"
#define DIFFUSERS_STEM "diffusion_pytorch_model"
#define EXPORT_SHARD_BYTES UINT64_C(5000000000)

struct folder {
    const struct view_job *job;
    view_file_list *files;
    const char *stem;
    struct safetensors_shard all; /* every entry, in the order of the shards */
    struct safetensors_shard *shards;
    size_t shard_count;
};

static bool collect(void *context, const struct safetensors_entry *entry)
{
    struct safetensors_shard *all = context;

    all->entries[all->count++] = *entry;
    return true;
}

static uint64_t bytes_of(const struct safetensors_entry *entry)
{
    return tensor_bytes_as(entry->tensor, entry->type);
}

/* MODEL's file for a tensor, or NULL for one that an adapter added. */
static const struct source *file_in_model(const struct checkpoint *checkpoint,
                                          const struct tensor *tensor)
{
    const char *stem = checkpoint->params.stems[tensor - checkpoint->params.list.items];
    const struct tensor *theirs = tensor_set_find(&checkpoint->like->params, stem, strlen(stem));

    return theirs ? theirs->source : NULL;
}

/*
 * Calls each run of entries a shard, and returns how many there are. like= lists its tensors by
 * MODEL's files, so those are runs too. shards may be NULL, to count.
 */
static size_t cut(const struct folder *folder, struct safetensors_shard *shards)
{
    const struct checkpoint *checkpoint = folder->job->checkpoint;
    const struct derive_options *options = checkpoint->options;
    bool as_model = checkpoint->like && !options->shard;
    uint64_t limit = options->shard                               ? options->shard
                     : options->exporting && !checkpoint->adapter ? EXPORT_SHARD_BYTES
                                                                  : UINT64_MAX;
    const struct source *current = NULL;
    uint64_t bytes = 0;
    size_t count = 0;

    for (size_t i = 0; i < folder->all.count; i++) {
        struct safetensors_entry *entry = &folder->all.entries[i];
        const struct source *file = as_model ? file_in_model(checkpoint, entry->tensor) : NULL;
        bool full = !add_u64(bytes, bytes_of(entry), &bytes) || bytes > limit;

        if (i == 0 || (as_model ? file && file != current : full)) {
            if (shards)
                shards[count] = (struct safetensors_shard){file ? path_name(source_path(file)) : "",
                                                           entry, 0, folder->all.gate};
            count++;
            current = file;
            bytes = bytes_of(entry);
        }
        if (shards)
            shards[count - 1].count++;
    }
    return count;
}

/* MODEL's own names serve if each is that of one safetensors file. */
static bool name_shards(struct folder *folder)
{
    struct arena *arena = folder->job->arena;
    size_t count = folder->shard_count;
    bool named = count > 1;

    for (size_t i = 0; i < count && named; i++)
        named = ends_with(folder->shards[i].name, EXTENSION) &&
                (i == 0 || natural_compare(folder->shards[i - 1].name, folder->shards[i].name) < 0);
    for (size_t i = 0; i < count && !named; i++) {
        folder->shards[i].name = count == 1 ? arena_printf(arena, "%s" EXTENSION, folder->stem)
                                            : arena_printf(arena, "%s-%05zu-of-%05zu" EXTENSION,
                                                           folder->stem, i + 1, count);
        if (!folder->shards[i].name)
            return false;
    }
    return true;
}

static bool add_file(struct folder *folder, const char *name, struct view_file file)
{
    file.path = name ? arena_printf(folder->job->arena, "safetensors/%s", name) : NULL;
    return file.path && (file.source || file.document) && VEC_PUSH(folder->files, file);
}

static bool add_shard(struct folder *folder, const char *name,
                      const struct safetensors_shard *shard)
{
    struct document *document =
        document_new(folder->job->arena, folder->job->checkpoint, shard, safetensors_lay_out);

    return add_file(folder, name, (struct view_file){.document = document, .shard = shard});
}

static const struct reader *lay_out_index(struct document *document)
{
    const struct folder *folder = document->context;
    struct buf text = {0};
    struct json_writer json = {.out = &text};
    uint64_t total = 0;

    for (size_t i = 0; i < folder->all.count; i++)
        total += bytes_of(&folder->all.entries[i]);
    json_begin_object(&json, NULL, JSON_LINES);
    json_begin_object(&json, "metadata", JSON_INLINE);
    json_write_u64(&json, "total_size", total);
    json_end(&json);
    json_begin_object(&json, "weight_map", JSON_LINES);
    for (size_t i = 0; i < folder->shard_count; i++) {
        const struct safetensors_shard *shard = &folder->shards[i];

        for (size_t j = 0; j < shard->count; j++) {
            const struct safetensors_entry *entry = &shard->entries[j];

            json_put_string(json_write_key_text(&json, entry->name, entry->name_length),
                            shard->name);
        }
    }
    json_end(&json);
    json_end(&json);
    buf_putc(&text, '\n');
    const struct reader *parts[] = {
        folder->all.gate,
        text.failed ? NULL : reader_memory(&document->arena, text.data, text.length)};
    buf_free(&text);
    return reader_concat(&document->arena, parts, COUNT_OF(parts));
}

/* As PyTorch calls it, in JSON. */
static const char *torch_type(enum dtype type)
{
    return type == DTYPE_BF16 ? "\"bfloat16\"" : type == DTYPE_F16 ? "\"float16\"" : "\"float32\"";
}

/* transformers goes to the file that transformers_weights names, and casts to dtype. */
static int add_companion(struct folder *folder, struct companion companion, const char *weights,
                         struct error *error)
{
    const struct checkpoint *checkpoint = folder->job->checkpoint;
    struct arena *arena = folder->job->arena;
    const char *type = torch_type(checkpoint->options->dtype);
    const struct config_change changes[] = {
        {.key = "transformers_weights", .value = arena_printf(arena, "\"%s\"", weights)},
        {.key = "dtype", .value = type, .all_parts = true},
        {.key = "torch_dtype", .value = type, .all_parts = true},
    };
    size_t count = checkpoint->options->has_dtype && checkpoint->follows_dtype ? 3 : 1;
    struct view_file file = {.source = companion.source};

    if (!changes[0].value)
        return fail_memory(error);
    if (strcmp(companion.path, MODEL_CONFIG) == 0 &&
        companion_edit(arena, &companion, changes, count, error) < 0)
        return -1;
    if (companion.text &&
        !(file.text = reader_memory(arena, companion.text, strlen(companion.text))))
        return fail_memory(error);
    return add_file(folder, companion.path, file) ? 0 : fail_memory(error);
}

static bool is_for_diffusers(const struct checkpoint *checkpoint)
{
    struct model_config config = {0};
    struct json_span value;
    struct error unused;
    bool diffusers = config_file_read(checkpoint, MODEL_CONFIG, &config, &unused) == 0 &&
                     json_member(config.document, "_class_name", &value) &&
                     json_member(config.document, "_diffusers_version", &value);

    model_config_free(&config);
    return diffusers;
}

static bool add_weights(struct folder *folder, const char **weights)
{
    const struct checkpoint *checkpoint = folder->job->checkpoint;
    struct arena *arena = folder->job->arena;
    bool diffusers = !checkpoint->adapter && is_for_diffusers(checkpoint);

    folder->stem = checkpoint->adapter ? "adapter_model" : diffusers ? DIFFUSERS_STEM : "model";
    folder->shard_count = cut(folder, NULL);
    folder->shards = arena_array(arena, folder->shard_count, sizeof *folder->shards);
    if (!folder->shards || !cut(folder, folder->shards) || !name_shards(folder))
        return false;
    for (size_t i = 0; i < folder->shard_count; i++) {
        if (!add_shard(folder, folder->shards[i].name, &folder->shards[i]))
            return false;
    }
    *weights = folder->shards[0].name;
    if (folder->shard_count == 1)
        return !diffusers || checkpoint->options->exporting ||
               add_shard(folder, "model" EXTENSION, folder->shards);
    *weights = arena_printf(arena, "%s" INDEX_EXTENSION, folder->stem);
    return add_file(
        folder, *weights,
        (struct view_file){.document = document_new(arena, checkpoint, folder, lay_out_index)});
}

static int folder_files(const struct view_job *job, view_file_list *files, struct error *error)
{
    const struct checkpoint *checkpoint = job->checkpoint;
    struct folder *folder = arena_alloc(job->arena, sizeof *folder);
    const char *weights;

    if (!folder)
        return fail_memory(error);
    *folder = (struct folder){.job = job, .files = files};
    folder->all.entries =
        arena_array(job->arena, checkpoint->params.list.count, sizeof *folder->all.entries);
    folder->all.gate = safetensors_gate(job->arena, checkpoint);
    if (!folder->all.entries || !folder->all.gate)
        return fail_memory(error);
    safetensors_each(checkpoint, collect, &folder->all);
    if (folder->all.count == 0)
        return 0;
    if (!add_weights(folder, &weights))
        return fail_memory(error);
    for (size_t i = 0; i < checkpoint->companion_count; i++) {
        const struct companion *companion = &checkpoint->companions[i];

        /* It would make a loader take a whole model for an adapter. */
        if (!checkpoint->adapter && strcmp(companion->path, "adapter_config.json") == 0)
            continue;
        if (add_companion(folder, *companion, weights, error) < 0)
            return -1;
    }
    return 0;
}

const struct view safetensors_view = {.name = "safetensors", .files = folder_files};
