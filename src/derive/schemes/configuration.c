#include "derive/schemes/configuration.h"

#include "derive/model_config.h"

#define SETTINGS_KEY "quantization_config"
#define EARLY_SETTINGS_KEY "compression_config" /* compressed-tensors' */
#define MLX_KEY "quantization"

/* The files of their own that quantisers write, in the order in which they are asked. */
static const struct side_file {
    const char *name;
    const char *method; /* unless it has a quant_method */
    const char *mark;   /* a key without which it is another program's, or NULL */
} side_files[] = {
    {"quantize_config.json", "gptq", "bits"}, /* Transformers.js writes one for ONNX */
    {"quant_config.json", "awq", "w_bit"},
    {"hf_quant_config.json", "modelopt", NULL},
};

/* The keys of a quantization_config that named its method before there was a quant_method. */
static bool is_early_bitsandbytes(const cJSON *settings)
{
    return cJSON_IsTrue(json_get(settings, "load_in_4bit")) ||
           cJSON_IsTrue(json_get(settings, "load_in_8bit"));
}

/* 1 if the settings name a scheme, and 0 if they do not. */
static int take_settings(struct configuration *configuration, struct json_span span,
                         const char *fallback, struct error *error)
{
    cJSON_Delete(configuration->settings);
    if (!(configuration->settings = json_parse(span, error)))
        return -1;
    const char *method = json_get_string(configuration->settings, "quant_method");
    if (!method)
        method = is_early_bitsandbytes(configuration->settings) ? "bitsandbytes" : fallback;
    if (!method)
        return 0;
    configuration->scheme = scheme_of_method(method);
    return configuration->scheme
               ? 1
               : fail(error, "the quantisation method \"%.100s\" is not supported", method);
}

static int ask_model_config(struct configuration *configuration, struct error *error)
{
    const struct model_config *model = &configuration->model;
    struct json_span settings, bits;

    configuration->source = model->source;
    if (json_member(model->document, MLX_KEY, &settings) && json_member(settings, "bits", &bits))
        return take_settings(configuration, settings, "mlx", error);
    if ((model_config_get(model, SETTINGS_KEY, &settings) ||
         model_config_get(model, EARLY_SETTINGS_KEY, &settings)) &&
        json_is_object(settings))
        return take_settings(configuration, settings, NULL, error);
    return 0;
}

static int ask_side_file(struct configuration *configuration, const struct checkpoint *checkpoint,
                         const struct side_file *side, struct error *error)
{
    struct model_config file = {0};
    struct json_span mark;
    int result = config_file_read(checkpoint, side->name, &file, error);

    if (result < 0 ||
        (file.source && (!side->mark || json_member(file.document, side->mark, &mark) ||
                         json_member(file.document, "quant_method", &mark)))) {
        configuration->source = file.source;
        result = result < 0 ? -1 : take_settings(configuration, file.document, side->method, error);
    }
    model_config_free(&file);
    return result;
}

static int ask_header(struct configuration *configuration, const struct checkpoint *checkpoint,
                      struct error *error)
{
    struct json_span value;

    if (!json_member(checkpoint_metadata(checkpoint), HEADER_SETTINGS, &value))
        return 0;
    cJSON_Delete(configuration->settings);
    configuration->source = NULL;
    configuration->scheme = &scheme_header;
    configuration->settings = checkpoint_header_json(checkpoint, HEADER_SETTINGS, error);
    return configuration->settings ? 1 : -1;
}

int configuration_read(const struct checkpoint *checkpoint, bool has_codes,
                       struct configuration *configuration, struct error *error)
{
    struct model_config *model = &configuration->model;
    int result = config_file_read(checkpoint, MODEL_CONFIG, model, error);

    /* A damaged configuration is no concern of ours unless there is a sign of quantisation. */
    if (result < 0 &&
        (error->code == ENOMEM || has_codes || strstr(buf_text(&model->text), MLX_KEY))) {
        configuration->source = model->source;
        return -1;
    }
    result = ask_model_config(configuration, error);
    for (size_t i = 0; result == 0 && i < COUNT_OF(side_files); i++)
        result = ask_side_file(configuration, checkpoint, &side_files[i], error);
    if (result == 0)
        result = ask_header(configuration, checkpoint, error);
    if (result == 0 && configuration->settings && configuration->settings->child)
        return fail(error, "its " SETTINGS_KEY " has no quant_method");
    return result < 0 ? -1 : 0;
}

static bool is_side_file(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(side_files); i++) {
        if (strcmp(path, side_files[i].name) == 0)
            return true;
    }
    return false;
}

int configuration_strip(struct arena *arena, struct checkpoint *out, struct error *error)
{
    static const struct config_change removals[] = {
        {.key = SETTINGS_KEY, .all_parts = true}, {.key = EARLY_SETTINGS_KEY}, {.key = MLX_KEY}};
    struct companion *kept = arena_array(arena, out->companion_count + 1, sizeof *kept);
    size_t count = 0;

    if (!kept)
        return fail_memory(error);
    for (size_t i = 0; i < out->companion_count; i++) {
        if (!is_side_file(out->companions[i].path))
            kept[count++] = out->companions[i];
    }
    out->companions = kept;
    out->companion_count = count;
    return checkpoint_edit_config(arena, out, removals, COUNT_OF(removals), error);
}

void configuration_free(struct configuration *configuration)
{
    model_config_free(&configuration->model);
    cJSON_Delete(configuration->settings);
}
