/* MLX: codes packed along the rows, in groups with a scale and perhaps a bias. */
#include "derive/schemes/scheme.h"
#include "reader/convert.h"

#define KEYS "bits group_size mode quant_method"

enum {
    WORD_BITS = 32
};

struct mode {
    const char *name;
    unsigned bits; /* the default for affine, and the only width of the others */
    unsigned group_size;
    enum dtype values; /* DTYPE_COUNT for affine */
    enum dtype scales;
};

static const struct mode modes[] = {
    {"affine", 4, 64, DTYPE_COUNT, DTYPE_COUNT},
    {"mxfp4", 4, 32, DTYPE_F4, DTYPE_F8_E8M0},
    {"mxfp8", 8, 32, DTYPE_F8_E4M3FN, DTYPE_F8_E8M0},
    {"nvfp4", 4, 16, DTYPE_F4, DTYPE_F8_E4M3FN},
};

struct layout {
    const struct mode *mode;
    unsigned bits;
    uint64_t group_size;
};

static bool is_affine(const struct mode *mode)
{
    return mode->values == DTYPE_COUNT;
}

static int read_layout(const struct unpacking *all, const cJSON *settings, struct layout *layout)
{
    const struct mode *mode = modes;

    while (mode < modes + COUNT_OF(modes) && !setting_allows(settings, "mode", mode->name))
        mode++;
    if (mode == modes + COUNT_OF(modes))
        return refuse_setting(all, settings, "mode");
    uint64_t bits = setting_count(settings, "bits", mode->bits);
    if (is_affine(mode) ? bits < 2 || bits > 8 || bits == 7 : bits != mode->bits)
        return refuse_setting(all, settings, "bits");
    *layout = (struct layout){mode, (unsigned)bits,
                              setting_count(settings, "group_size", mode->group_size)};
    return 0;
}

static const struct reader *codes_of(const struct module *module, const struct layout *layout,
                                     const struct tensor *words)
{
    uint64_t count = module_rows(module) * module_columns(module);

    if (layout->mode->values == DTYPE_F4)
        return module_e2m1(module, words);
    if (!is_affine(layout->mode))
        return reader_f32(module->arena, words->data, layout->mode->values, count);
    return reader_codes_along_rows(
        module->arena, words->data,
        (struct packed){.bits = layout->bits, .rows = 1, .columns = count});
}

static int unpack_weight(struct module *module)
{
    const cJSON *own = map_get(module->context, module->name, module->name_length);
    struct arena *arena = module->arena;
    struct layout layout;

    /* A module's own settings replace all the others, even where they leave one out. */
    if (read_layout(module->all, own ? own : module->all->settings, &layout) < 0)
        return -1;
    bool affine = is_affine(layout.mode);
    const struct tensor *words = module_need(module, ".weight");
    const struct tensor *scales = module_need(module, ".scales");
    const struct tensor *biases = (affine ? module_need : module_part)(module, ".biases");
    const struct tensor *global = module_part(module, ".global_scale");
    if (global)
        return fail_code(module->all->error, ENOTSUP,
                         "MLX with a global scale, as %.300s, is not supported", global->name);
    module->suffix = ".weight";
    module_is_like(module, words, WORD_BITS, layout.bits);
    if (!module_is_whole(module) || words->type != DTYPE_U32 || words->rank == 0 ||
        words->shape[words->rank - 1] * WORD_BITS % layout.bits != 0 ||
        !has_groups_of(scales, module->shape, module->rank, module->rank - 1, layout.group_size) ||
        (affine
             ? !holds_floats(scales) || !holds_floats(biases) || !tensor_same_shape(biases, scales)
             : biases || (scales->type != DTYPE_U8 && scales->type != layout.mode->scales)))
        return module_misfit(module);
    module->values =
        reader_combined_runs(arena, codes_of(module, &layout, words), OPERATION_MULTIPLY,
                             scale_floats(arena, scales, layout.mode->scales), layout.group_size);
    if (affine)
        module->values = reader_combined_runs(arena, module->values, OPERATION_ADD,
                                              tensor_floats(arena, biases), layout.group_size);
    return 0;
}

static size_t claim(struct unpacking *all, const struct tensor *tensor)
{
    (void)all;
    return name_before(tensor, tensor->type == DTYPE_U32 ? ".weight" : ".scales");
}

static bool names_module(struct unpacking *all, const cJSON *setting)
{
    return (cJSON_IsObject(setting) && json_get(setting, "bits")) ||
           (cJSON_IsTrue(setting) &&
            (strchr(setting->string, '.') ||
             stored_tensor(all, setting->string, strlen(setting->string), ".weight")));
}

/* mlx-lm rearranges some families as it converts them, and its files do not say so. */
static void note_own_layout(const struct unpacking *all)
{
    bool shifted = model_config_type_is(all->model, "qwen3_next qwen3_5 qwen3_5_moe step3p5");
    const struct tensor *sign = NULL;

    for (size_t i = 0; i < all->tensors->count && !sign; i++) {
        const struct tensor *tensor = &all->tensors->items[i];

        if (shifted || strstr(tensor->name, ".switch_mlp.") ||
            (tensor->rank > 2 && strstr(tensor->name, "conv")))
            sign = tensor;
    }
    if (sign)
        store_problem(all->job->store, PROBLEM_NOTE, source_path(sign->header),
                      "dequantized/ is MLX's model, not one that transformers can load: mlx-lm %s",
                      shifted ? "adds 1 to this family's norms, and renames or turns its tensors"
                              : "stacks experts and turns convolutions");
}

static int unpack(struct unpacking *all)
{
    struct map by_module = {0};
    struct layout layout;
    int result = read_layout(all, all->settings, &layout);

    /* Any other key is a module's name, with its own settings or with whether it is packed. */
    for (cJSON *own = all->settings->child; own && result == 0; own = own->next) {
        if (cJSON_IsObject(own))
            result = map_add(&by_module, own->string, own) ? check_keys(all, own, KEYS)
                                                           : fail_memory(all->error);
        if (result == 0 && !names_module(all, own))
            result = setting_check(all->job, own, KEYS, all->title, all->error);
    }
    if (result == 0)
        result = unpack_modules(all, claim, unpack_weight, &by_module);
    if (result == 0)
        note_own_layout(all);
    map_free(&by_module);
    return result;
}

const struct scheme scheme_mlx = {.title = "MLX", .methods = "mlx", .unpack = unpack};
