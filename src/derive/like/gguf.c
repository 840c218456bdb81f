/* llama.cpp. Its tensors get transformers' names as under names=hf, from hf/families.c. */
#include <stdio.h>

#include "derive/hf/families.h"
#include "derive/like/layout.h"
#include "derive/schemes/gguf.h"
#include "util/text.h"

/* clang-format off */
static const struct setting settings[] = {
    {"attention.head_count",             .fact = FACT_HEADS},
    {"attention.head_count_kv",          .fact = FACT_KEY_HEADS},
    {"attention.key_length",             .fact = FACT_HEAD_WIDTH},
    {"attention.layer_norm_rms_epsilon", .fact = FACT_EPSILON},
    {"block_count",                      .fact = FACT_LAYERS},
    {"expert_count",                     .fact = FACT_EXPERTS},
    {"expert_used_count",                .fact = FACT_EXPERTS_USED},
    {"rope.freq_base",                   .fact = FACT_ROPE_BASE},
    {"rope.scaling.factor",              .fact = FACT_ROPE_FACTOR},
    {0},
};
/* clang-format on */

int compare_gguf(struct settings_check *check, struct checkpoint *checkpoint, struct error *error)
{
    const tensor_list *list = &checkpoint->params.list;
    struct json_word architecture = gguf_architecture(checkpoint);
    const struct family *family = family_of(architecture.text);
    char prefix[sizeof architecture.text + 1];

    if (!family || !is_one_of(check->model_type.text, family->model_types))
        note_fault(&check->differences,
                   "like= does not cover a GGUF of \"%.60s\" as a MODEL of \"%s\"",
                   architecture.text, check->model_type.text);
    snprintf(prefix, sizeof prefix, "%s.", architecture.text);
    compare_settings(check, checkpoint_metadata(checkpoint), prefix, settings);
    for (size_t i = 0; i < list->count && check->facts[FACT_ROPE_LLAMA3] == 0; i++) {
        if (ends_with(list->items[i].name, "rope_freqs.weight"))
            note_fault(&check->differences, "it has rope_freqs.weight, and MODEL no such scaling");
    }
    return gguf_refuse_rotated(checkpoint, error);
}
