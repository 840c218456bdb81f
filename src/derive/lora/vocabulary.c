/*
 * The embedding and the head. They may be one parameter, of which an adapter changes one use, and
 * an adapter may bring them in another size.
 */
#include <inttypes.h>

#include "derive/lora/merge.h"
#include "util/checked.h"
#include "util/text.h"

#define TIE_KEY "tie_word_embeddings"
#define HEAD_MODULES                                                                               \
    ".lm_head .embed_out .proj_out .output_projection .lm_head.decoder "                           \
    ".predictions.decoder .vocab_projector .output_layer"

static bool is_matrix_in(const struct target *target, const char *modules)
{
    return target->tensor.rank == 2 && target_is_in(target, modules);
}

/* Of several, that which encoder and decoder share counts, and else the decoder's. */
static int preference(const struct target *target)
{
    if (!is_matrix_in(target, EMBEDDING_MODULES))
        return 0;
    if (target_is_in(target, ".shared"))
        return 4;
    return 1 + (strstr(target->tensor.name, "decoder.") != NULL) +
           target_is_in(target, ".embed_tokens .wte");
}

/* The heads of masked language models, each known by a bias that the base stores. */
static const struct masked_head {
    const char *bias, *weight, *bias_copy;
} masked_heads[] = {
    {"cls.predictions.bias", "cls.predictions.decoder.weight", "cls.predictions.decoder.bias"},
    {"lm_head.bias", "lm_head.decoder.weight", "lm_head.decoder.bias"},
    {"vocab_projector.bias", "vocab_projector.weight", NULL},
    {"decoder.bias", "decoder.weight", NULL},
};

static bool is_masked(const struct merge *merge)
{
    return ends_with(merge->architecture.text, "MaskedLM") ||
           ends_with(merge->architecture.text, "PreTraining");
}

static const struct masked_head *find_masked_head(const struct merge *merge)
{
    for (size_t i = 0; is_masked(merge) && i < COUNT_OF(masked_heads); i++) {
        /* DeBERTa's and ESM's have such a bias in another role. */
        if (map_find(&merge->by_name, masked_heads[i].bias) &&
            !is_one_of(merge->model_type.text, "deberta deberta-v2 esm"))
            return &masked_heads[i];
    }
    return NULL;
}

/* What a head is called that the base does not store. */
static const char *name_head(const struct merge *merge)
{
    const struct tensor *embedding = &merge->vocabulary.embedding->tensor;
    size_t prefix = length_before(embedding->name, embedding->name_length,
                                  ".model.embed_tokens.weight .transformer.wte.weight");

    if (ends_with(embedding->name, "embed_in.weight"))
        return "embed_out.weight";
    if (is_one_of(merge->model_type.text, "whisper moonshine"))
        return "proj_out.weight";
    if (is_one_of(merge->model_type.text, "biogpt"))
        return "output_projection.weight";
    if (prefix == 0 || prefix == NO_SUFFIX)
        return "lm_head.weight";
    return arena_printf(merge->arena, "%.*s.lm_head.weight", (int)prefix, embedding->name);
}

static bool is_configured(const struct merge *merge, const char *key, const char *literal)
{
    struct json_span value;

    return model_config_get(&merge->config, key, &value) && starts_with(value.text, literal);
}

/* A language model that stores no head is tied, whatever config.json says. */
static bool has_tied_head(const struct merge *merge)
{
    if (is_configured(merge, TIE_KEY, "false"))
        return ends_with(merge->architecture.text, "LM") ||
               ends_with(merge->architecture.text, "Generation");
    return *merge->model_type.text || is_configured(merge, TIE_KEY, "true") ||
           target_is_in(merge->vocabulary.embedding, ".embed_tokens .wte");
}

static struct target *hidden_copy(struct merge *merge, const struct target *original,
                                  const char *name)
{
    struct target *copy = target_new(merge, &original->tensor, name);

    if (copy)
        copy->hidden = true;
    return copy;
}

static int add_tied_head(struct merge *merge)
{
    const struct masked_head *masked = find_masked_head(merge);
    struct vocabulary *all = &merge->vocabulary;

    all->tie = TIE_SHARED;
    all->head = hidden_copy(merge, all->embedding, masked ? masked->weight : name_head(merge));
    if (!all->head || !masked || !masked->bias_copy)
        return all->head ? 0 : fail_memory(merge->error);
    all->bias = map_find(&merge->by_name, masked->bias);
    if (!(all->bias_copy = map_find(&merge->by_name, masked->bias_copy)))
        all->bias_copy = hidden_copy(merge, all->bias, masked->bias_copy);
    return all->bias_copy ? 0 : fail_memory(merge->error);
}

int vocabulary_find(struct merge *merge)
{
    struct vocabulary *all = &merge->vocabulary;

    for (size_t i = 0; i < merge->targets.count; i++) {
        struct target *target = merge->targets.items[i];

        if (preference(target) > (all->embedding ? preference(all->embedding) : 0))
            all->embedding = target;
        if (!all->head && is_matrix_in(target, HEAD_MODULES))
            all->head = target;
    }
    if (!all->embedding) {
        all->head = NULL;
    } else if (all->head) {
        all->tie = is_configured(merge, TIE_KEY, "true") ? TIE_SHARED
                   : is_configured(merge, TIE_KEY, "false") || !*merge->model_type.text
                       ? TIE_NONE
                       : TIE_UNKNOWN;
    } else if (has_tied_head(merge)) {
        return add_tied_head(merge);
    }
    return 0;
}

/* An encoder's or a decoder's own use of the embedding. */
static bool is_embedding_copy(const struct vocabulary *all, const struct target *target)
{
    return all->embedding && target != all->embedding && is_matrix_in(target, EMBEDDING_MODULES) &&
           target->base_rows == all->embedding->base_rows &&
           target->tensor.shape[1] == all->embedding->tensor.shape[1];
}

bool vocabulary_spans(const struct merge *merge, const struct target *target)
{
    const struct vocabulary *all = &merge->vocabulary;

    return target == all->embedding || target == all->head || is_embedding_copy(all, target) ||
           (all->head &&
            length_before(target->tensor.name, target->tensor.name_length,
                          ".lm_head.bias .predictions.bias .decoder.bias .vocab_projector.bias "
                          ".final_logits_bias") != NO_SUFFIX);
}

struct target *vocabulary_twin(const struct merge *merge, const struct target *target)
{
    const struct vocabulary *all = &merge->vocabulary;

    if (all->tie != TIE_SHARED)
        return NULL;
    if (target == all->bias || target == all->bias_copy)
        return target == all->bias ? all->bias_copy : all->bias;
    return target == all->embedding ? all->head : target == all->head ? all->embedding : NULL;
}

/* In these, the one setting ties more than two tensors, or scales the logits too. */
static bool has_other_ties(const struct merge *merge)
{
    return (is_masked(merge) &&
            (!find_masked_head(merge) || merge->vocabulary.tie != TIE_SHARED)) ||
           (is_configured(merge, "is_encoder_decoder", "true") &&
            !is_one_of(merge->model_type.text, "whisper moonshine"));
}

int vocabulary_untie(struct merge *merge, const struct target *target)
{
    struct vocabulary *all = &merge->vocabulary;
    bool tied = vocabulary_twin(merge, target) ||
                (all->tie != TIE_NONE && (target == all->embedding || target == all->head));
    bool shared = all->embedding && target_is_in(all->embedding, ".shared");

    if ((tied && has_other_ties(merge)) || (shared && target == all->embedding) ||
        (is_embedding_copy(all, target) && (shared || all->tie != TIE_NONE)))
        return fail(merge->error,
                    "changes %.300s but not what is tied to it, and config.json cannot untie "
                    "just that pair in this architecture (" TIE_KEY ")",
                    target->tensor.name);
    all->untied |= tied;
    return 0;
}

/* Modulo 2^64, since a vocabulary that was padded may shrink. */
static uint64_t growth(const struct target *target)
{
    return target->tensor.rank > 0 ? target->tensor.shape[0] - target->base_rows : 0;
}

static int check_sizes(const struct merge *merge)
{
    const struct target *embedding = merge->vocabulary.embedding;

    for (size_t i = 0; i < merge->targets.count; i++) {
        const struct target *target = merge->targets.items[i];

        if (!vocabulary_spans(merge, target) || growth(target) == growth(embedding))
            continue;
        const struct target *resized = growth(embedding) ? embedding : target;
        return fail(merge->error,
                    "changes the vocabulary from %" PRIu64 " to %" PRIu64 " tokens in %.200s, but "
                    "does not hold %.200s in that size; it must be saved too (modules_to_save)",
                    resized->base_rows, resized->tensor.shape[0], resized->tensor.name,
                    (resized == target ? embedding : target)->tensor.name);
    }
    return 0;
}

int vocabulary_finish(struct merge *merge)
{
    const struct vocabulary *all = &merge->vocabulary;
    struct config_change changes[2];
    struct json_span value;
    size_t count = 0;

    if (!all->embedding)
        return 0;
    if (check_sizes(merge) < 0)
        return -1;
    if (all->untied && all->head) {
        all->head->hidden = false;
        if (all->bias_copy)
            all->bias_copy->hidden = false;
        changes[count++] = (struct config_change){TIE_KEY, "false", .add = true, .both = true};
    }
    if (growth(all->embedding)) {
        uint64_t size = all->embedding->base_rows;

        /* Some embeddings have rows beyond the vocabulary. */
        if (model_config_get(&merge->config, "vocab_size", &value))
            parse_u64(value.text, value.length, &size);
        const char *text = arena_printf(merge->arena, "%" PRIu64, size + growth(all->embedding));
        if (!text)
            return fail_memory(merge->error);
        changes[count++] = (struct config_change){"vocab_size", text, .add = true, .both = true};
    }
    return checkpoint_edit_config(merge->arena, merge->out, changes, count, merge->error);
}
