#include "derive/hf/loaded.h"

#include <string.h>

#include "util/checked.h"
#include "util/text.h"

#define EXPERTS ".experts."

/* A language model and its towers were put under one "model." in transformers 4.52. */
#define LIKE_LLAVA                                                                                 \
    "llava llava_next llava_next_video llava_onevision video_llava vipllava aria aya_vision fuyu " \
    "gemma3 got_ocr2 internvl mistral3 mllama paligemma qwen2_audio voxtral granite_speech "       \
    "audioflamingo3"
#define LIKE_QWEN2_VL "qwen2_vl qwen2_5_vl"
#define LIKE_VIT "vit deit ijepa swin"
#define ANY_VIT LIKE_VIT " dinov2 dinov2_with_registers"
#define LIKE_GRANITE "granitemoe granitemoeshared granitemoehybrid"

struct rename {
    const char *model_types; /* NULL for all */
    const char *from;        /* with ^, at the start of a name; only the first such row counts */
    const char *to;          /* NULL where a name that has been moved already must stay */
};

/* clang-format off */
static const struct rename renames[] = {
    {LIKE_LLAVA,    "^model.",                  NULL},
    {LIKE_LLAVA,    "^lm_head.",                NULL},
    {LIKE_QWEN2_VL, "^model.language_model.",   NULL},
    {LIKE_QWEN2_VL, "^model.visual.",           NULL},
    {LIKE_LLAVA,    "^language_model.lm_head.", "lm_head."},
    {LIKE_LLAVA,    "^language_model.model.",   "model.language_model."},
    {LIKE_LLAVA,    "^",                        "model."},
    {LIKE_QWEN2_VL, "^visual.",                 "model.visual."},
    {LIKE_QWEN2_VL, "^model.",                  "model.language_model."},
    {"gpt_neox",    "^embed_out.",              "lm_head."},
    {"nemotron_h",  "^backbone.",               "model."},
    {NULL,          "_tower.vision_model.",     "_tower."},
    {NULL,          "LayerNorm.gamma",          "LayerNorm.weight"},
    {NULL,          "LayerNorm.beta",           "LayerNorm.bias"},
    {LIKE_GRANITE,  ".input_linear.weight",     ".experts.gate_up_proj"},
    {LIKE_GRANITE,  ".output_linear.weight",    ".experts.down_proj"},
    {LIKE_GRANITE,  ".router.layer.",           ".router."},
    {"mixtral minimax minimax_m2 phimoe", ".block_sparse_moe.", ".mlp."},
    {"phimoe",      ".gate.weight",             ".router.weight"},
    {"ernie4_5_moe", ".mlp.moe_statics.",       ".mlp.gate.moe_statics."},
    {"swin",        ".self.relative_",          ".relative_position_bias.relative_"},
    {"swin",        ".attention.self.",         ".attention.attention."},
    {LIKE_VIT,      "encoder.layer.",           "layers."},
    {ANY_VIT,       ".attention.query.",        ".q_proj."},
    {ANY_VIT,       ".attention.key.",          ".k_proj."},
    {ANY_VIT,       ".attention.value.",        ".v_proj."},
    {ANY_VIT,       ".attention.output.dense.", ".attention.o_proj."},
    {LIKE_VIT,      ".intermediate.dense.",     ".mlp.fc1."},
    {LIKE_VIT,      ".output.dense.",           ".mlp.fc2."},
};

/* What follows an expert's number. Experts without a gate have up_proj alone. */
static const struct {
    const char *saved;
    struct loaded_name fused;
} fusions[] = {
    {".gate_proj.weight", {"gate_up_proj", 2, 0, 0}},
    {".up_proj.weight",   {"gate_up_proj", 2, 1, 0}},
    {".up_proj.weight",   {"up_proj",      1, 0, 0}},
    {".down_proj.weight", {"down_proj",    1, 0, 0}},
    {".w1.weight",        {"gate_up_proj", 2, 0, 0}},
    {".w3.weight",        {"gate_up_proj", 2, 1, 0}},
    {".w2.weight",        {"down_proj",    1, 0, 0}},
};
/* clang-format on */

static size_t add_fused(struct arena *arena, struct loaded_name *names, size_t count)
{
    const char *name = names[count - 1].name, *number = strstr(name, EXPERTS);
    uint64_t expert;

    if (!number)
        return count;
    number += strlen(EXPERTS);
    size_t digits = strspn(number, "0123456789");
    for (size_t i = 0; i < COUNT_OF(fusions) && count < LOADED_NAMES_MAX; i++) {
        if (strcmp(number + digits, fusions[i].saved) != 0 || !parse_u64(number, digits, &expert))
            continue;
        struct loaded_name *fused = &names[count++];
        *fused = fusions[i].fused;
        fused->expert = expert;
        if (!(fused->name = arena_printf(arena, "%.*s%s", (int)(number - name), name, fused->name)))
            return 0;
    }
    return count;
}

size_t loaded_names(struct arena *arena, const char *model_type, const char *saved,
                    struct loaded_name names[LOADED_NAMES_MAX])
{
    bool moved = false;
    size_t count = 1;

    names[0] = (struct loaded_name){.name = saved};
    for (size_t i = 0; i < COUNT_OF(renames) && count < LOADED_NAMES_MAX; i++) {
        const struct rename *rule = &renames[i];
        bool anchored = rule->from[0] == '^';
        const char *name = names[count - 1].name, *from = rule->from + anchored;
        const char *at = strstr(name, from);

        if (!at || (anchored && (moved || at != name)) ||
            (rule->model_types && !is_one_of(model_type, rule->model_types)))
            continue;
        moved |= anchored;
        if (!rule->to)
            continue;
        name = arena_printf(arena, "%.*s%s%s", (int)(at - name), name, rule->to, at + strlen(from));
        if (!name)
            return 0;
        names[count++] = (struct loaded_name){.name = name};
    }
    return add_fused(arena, names, count);
}
