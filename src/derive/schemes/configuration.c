#include "derive/schemes/configuration.h"

#define SETTINGS_KEY "quantization_config"
#define MLX_KEY "quantization"

/* The files of their own that quantisers write, in the order in which they are asked. */
static const struct side_file {
    const char *name;
    const char *method; /* unless it has a quant_method */
    const char *mark;   /* a key without which it is another program's, or NULL */
} side_files[] = {
    {"quantize_config.json", "gptq", NULL},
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
    if (model_config_get(model, SETTINGS_KEY, &settings) && json_is_object(settings))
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
        (file.source && (!side->mark || json_member(file.document, side->mark, &mark)))) {
        configuration->source = file.source;
        result = result < 0 ? -1 : take_settings(configuration, file.document, side->method, error);
    }
    model_config_free(&file);
    return result;
}

int configuration_read(const struct checkpoint *checkpoint, struct configuration *configuration,
                       struct error *error)
{
    struct model_config *model = &configuration->model;
    int result = config_file_read(checkpoint, MODEL_CONFIG, model, error);

    /* A damaged configuration is no concern of ours unless it speaks of quantisation. */
    if (result < 0 && (error->code == ENOMEM || strstr(buf_text(&model->text), MLX_KEY))) {
        configuration->source = model->source;
        return -1;
    }
    result = ask_model_config(configuration, error);
    for (size_t i = 0; result == 0 && i < COUNT_OF(side_files); i++)
        result = ask_side_file(configuration, checkpoint, &side_files[i], error);
    if (result == 0 && configuration->settings && configuration->settings->child)
        return fail(error, "its " SETTINGS_KEY " has no quant_method");
    return result < 0 ? -1 : 0;
}

/* Appends an object as it is written, less the members that name a quantisation. */
static void put_stripped(struct buf *out, struct json_span object, bool outermost)
{
    struct json_iter members = json_iterate(object);
    const char *rest = object.text + 1;
    struct json_span key, value;
    bool first = true;

    buf_putc(out, '{');
    for (; json_next(&members, &key, &value); rest = value.text + value.length) {
        if (json_string_equals(key, SETTINGS_KEY) || json_string_equals(key, MLX_KEY))
            continue;
        const char *comma = memchr(rest, ',', (size_t)(key.text - rest));
        rest = first && comma ? comma + 1 : rest;
        first = false;
        buf_add(out, rest, (size_t)(value.text - rest));
        if (outermost && json_is_object(value) && json_string_equals(key, TEXT_CONFIG))
            put_stripped(out, value, false);
        else
            buf_add(out, value.text, value.length);
    }
    buf_add(out, rest, (size_t)(object.text + object.length - rest));
}

static const char *stripped_text(struct arena *arena, struct json_span document)
{
    struct buf text = {0};

    put_stripped(&text, document, true);
    buf_putc(&text, '\n');
    const char *kept = text.failed ? NULL : arena_string(arena, text.data);
    buf_free(&text);
    return kept;
}

static bool is_side_file(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(side_files); i++) {
        if (strcmp(path, side_files[i].name) == 0)
            return true;
    }
    return false;
}

int configuration_strip(struct arena *arena, const struct configuration *configuration,
                        const struct checkpoint *base, struct checkpoint *out, struct error *error)
{
    const struct model_config *model = &configuration->model;
    struct companion *companions =
        arena_array(arena, base->companion_count + 1, sizeof *companions);

    if (!companions)
        return fail_memory(error);
    out->companions = companions;
    out->companion_count = 0;
    for (size_t i = 0; i < base->companion_count; i++) {
        struct companion companion = base->companions[i];

        if (companion.source == model->source && json_is_object(model->document) &&
            !(companion.text = stripped_text(arena, model->document)))
            return fail_memory(error);
        if (!is_side_file(companion.path))
            companions[out->companion_count++] = companion;
    }
    return 0;
}

void configuration_free(struct configuration *configuration)
{
    model_config_free(&configuration->model);
    cJSON_Delete(configuration->settings);
}
