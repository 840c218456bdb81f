/* llama.cpp. Its tensors get transformers' names as under names=hf, from hf/families.c. */
#include "derive/schemes/gguf.h"
#include "derive/hf/families.h"
#include "derive/like/layout.h"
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

static int compare(struct settings_check *check, struct checkpoint *checkpoint, struct error *error)
{
    const tensor_list *list = &checkpoint->params.list;
    struct json_span metadata = checkpoint_metadata(checkpoint), value;
    struct buf architecture = {0};

    if (json_member(metadata, "general.architecture", &value) && json_is_string(value))
        json_unquote(&architecture, value);
    const struct family *family = family_of(buf_text(&architecture));
    if (!family || !is_one_of(check->model_type, family->model_types))
        note_fault(&check->differences,
                   "like= does not cover a GGUF of \"%.60s\" as a MODEL of \"%s\"",
                   buf_text(&architecture), check->model_type);
    buf_putc(&architecture, '.');
    compare_settings(check, metadata, buf_text(&architecture), settings);
    for (size_t i = 0; i < list->count && check->facts[FACT_ROPE_LLAMA3] == 0; i++) {
        if (ends_with(list->items[i].name, "rope_freqs.weight"))
            note_fault(&check->differences, "it has rope_freqs.weight, and MODEL no such scaling");
    }
    bool failed = architecture.failed;
    buf_free(&architecture);
    return failed ? fail_memory(error) : gguf_refuse_rotated(checkpoint, error);
}

const struct trainer_layout gguf_layout = {.name = "GGUF", .compare = compare};
