/* A LoRA in one file, as diffusers saves it. Its names start with the component that they adapt. */
#include "derive/lora/peft.h"
#include "util/checked.h"
#include "util/text.h"

#define HEADER_CONFIG "lora_adapter_metadata" /* adapter_config.json, within the header */

static const char *const components[] = {"unet.",         "transformer.",    "transformer_2.",
                                         "text_encoder.", "text_encoder_2.", "text_encoder_3."};

static const char *component_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(components); i++) {
        if (starts_with(name, components[i]))
            return components[i];
    }
    return NULL;
}

/* One file may adapt a denoiser and its text encoders, of which only the first is diffusers' own.
 */
static int choose_component(const struct merge *merge, struct peft_config *config)
{
    const tensor_list *list = &merge->adapter->checkpoint->params.list;
    const char *other = NULL;
    bool denoiser = json_find(merge->config.document, "_class_name").length > 0;

    for (size_t i = 0; i < list->count; i++) {
        const char *name = list->items[i].name, *own = component_of(name);

        if (!own)
            return starts_with(name, "lora_")
                       ? fail(merge->error,
                              "has kohya's names, such as %.200s, which are not supported; load it "
                              "in diffusers and save it with save_lora_weights",
                              name)
                       : fail(merge->error,
                              "has no " ADAPTER_CONFIG " beside it, or none that is vouched for");
        if (starts_with(own, "text") == denoiser)
            other = own;
        else if (config->component && config->component != own)
            return fail(merge->error, "adapts both %s* and %s*, and nothing says which the base is",
                        config->component, own);
        else
            config->component = own;
    }
    if (!config->component)
        config->component = other;
    else if (other)
        store_problem(
            merge->job->store, PROBLEM_NOTE, merge->adapter->label,
            "only its %s* is merged; it adapts %s* too, so merge it into that component as well",
            config->component, other);
    return 0;
}

/* Each of its keys starts with the component that it is for. */
static int read_header(const struct merge *merge, struct peft_config *config)
{
    cJSON *all = checkpoint_header_json(merge->adapter->checkpoint, HEADER_CONFIG, merge->error),
          *item;
    int result = 0;

    if (!all)
        return -1;
    if (!(config->root = cJSON_CreateObject()))
        result = fail_memory(merge->error);
    cJSON_ArrayForEach (item, all) {
        const char *key = result == 0 && item->string ? peft_own_name(config, item->string) : NULL;
        cJSON *copy = key ? cJSON_Duplicate(item, true) : NULL;

        if (key && !cJSON_AddItemToObject(config->root, key, copy)) {
            cJSON_Delete(copy);
            result = fail_memory(merge->error);
        }
    }
    cJSON_Delete(all);
    if (result == 0 && !config->root->child)
        return fail(merge->error, HEADER_CONFIG " has no settings for this component");
    if (result == 0 && !json_get(config->root, "peft_type") &&
        !cJSON_AddStringToObject(config->root, "peft_type", "LORA"))
        return fail_memory(merge->error);
    return result < 0 || peft_read_settings(merge, config) < 0
               ? fail_within(merge->error, HEADER_CONFIG)
               : 0;
}

int diffusers_config_read(const struct merge *merge, struct peft_config *config)
{
    const struct checkpoint *adapter = merge->adapter->checkpoint;
    const tensor_list *list = &adapter->params.list;
    bool has_header = json_find(checkpoint_metadata(adapter), HEADER_CONFIG).length > 0;
    /* A component saves its own adapter under bare names. */
    bool bare = has_header && list->count > 0 && !component_of(list->items[0].name);

    if (!bare && choose_component(merge, config) < 0)
        return -1;
    return has_header ? read_header(merge, config) : 0;
}
