/* Stored tensors that MODEL has no place for, and when dropping them changes nothing. */
#include <stdatomic.h>
#include <string.h>

#include "derive/like/fit.h"
#include "derive/naming.h"
#include "reader/checksum.h"
#include "util/checked.h"
#include "util/text.h"

#define OUTPUT_LAYERS                                                                              \
    ".lm_head.weight .output.weight .embed_out.weight .decoder.weight .proj_out.weight "           \
    ".vocab_projector.weight .generator_lm_head.weight"
#define EMBEDDINGS                                                                                 \
    ".embed_tokens.weight .wte.weight .word_embeddings.weight .shared.weight .embed_in.weight "    \
    ".embeddings.weight .tok_embeddings.weight"
#define OUTPUT_BIASES ".predictions.bias .decoder.bias .lm_head.bias .decoder_bias"
#define BUFFERS                                                                                    \
    ".inv_freq .original_inv_freq .position_ids .token_type_ids .masked_bias .freqs_cis "          \
    ".rope.freqs .tokens_per_expert .tokens_per_expert_E .relative_position_index"

enum {
    STEP_BYTES = 256 * 1024,
    PEEK_BYTES_MAX = 16 * 1024,
};

static bool ends_in(const struct tensor *tensor, const char *endings)
{
    return endings && length_before(tensor->name, tensor->name_length, endings) != NO_SUFFIX;
}

bool is_computed_buffer(const struct tensor *tensor)
{
    /* A causal mask. */
    return ends_in(tensor, BUFFERS) ||
           (tensor->rank == 4 && ends_in(tensor, ".attn.bias .attention.bias"));
}

bool is_output_layer(const struct tensor *tensor)
{
    return ends_in(tensor, OUTPUT_LAYERS);
}

void note_tieable(struct fit *fit, const struct tensor *found)
{
    if (found->data && fit->tieable_count < COUNT_OF(fit->tieable) &&
        ends_in(found, EMBEDDINGS " " OUTPUT_LAYERS " " OUTPUT_BIASES))
        fit->tieable[fit->tieable_count++] = *found;
}

/* An encoder and a decoder share their embedding whether or not the output layer does. */
const struct tensor *tied_to(const struct fit *fit, const struct tensor *tensor)
{
    bool tied = fit->check.facts[FACT_TIED] != 0;
    const char *twins = NULL;

    if (ends_in(tensor, EMBEDDINGS))
        twins = tied ? EMBEDDINGS " " OUTPUT_LAYERS : EMBEDDINGS;
    else if (ends_in(tensor, OUTPUT_BIASES))
        twins = OUTPUT_BIASES;
    else if (tied && is_output_layer(tensor))
        twins = EMBEDDINGS;
    for (size_t i = 0; i < fit->tieable_count; i++) {
        if (ends_in(&fit->tieable[i], twins) && tensor_same_shape(&fit->tieable[i], tensor))
            return &fit->tieable[i];
    }
    return NULL;
}

/* An empty reader, whose open compares two others. */
struct equality {
    struct reader reader;
    const struct reader *left;
    const struct reader *right; /* NULL for zeros */
    const char *complaint;
    atomic_bool holds;
};

static int equality_parts(const struct reader *reader, uint64_t offset, uint64_t length,
                          reader_visit visit, void *context, struct error *error)
{
    const struct equality *self = (const struct equality *)reader;

    (void)offset, (void)length;
    if (self->holds)
        return 0;
    if (visit(context, self->left, 0, self->left->size, error) < 0)
        return -1;
    return self->right ? visit(context, self->right, 0, self->right->size, error) : 0;
}

static bool in_one_place(const struct reader *a, const struct reader *b)
{
    struct place first, second;

    return b && reader_locate(a, LOCATE_KNOWN, &first) == LOCATE_FOUND &&
           reader_locate(b, LOCATE_KNOWN, &second) == LOCATE_FOUND &&
           first.source == second.source && first.offset == second.offset;
}

static int equality_prepare(const struct reader *reader, struct read_ctx *ctx, struct error *error)
{
    struct equality *self = (struct equality *)reader;
    int result = 0;

    if (self->holds || in_one_place(self->left, self->right))
        return 0;
    uint8_t *left = read_ctx_push(ctx, 2 * (size_t)STEP_BYTES);
    if (!left)
        return fail_memory(error);
    uint8_t *right = memset(left + STEP_BYTES, 0, STEP_BYTES);
    for (uint64_t at = 0; at < self->left->size && result == 0; at += STEP_BYTES) {
        size_t step = (size_t)min_u64(self->left->size - at, STEP_BYTES);

        if (reader_read(self->left, ctx, at, step, left, error) < 0 ||
            (self->right && reader_read(self->right, ctx, at, step, right, error) < 0))
            result = -1;
        else if (memcmp(left, right, step) != 0)
            result = fail(error, "%s", self->complaint);
    }
    read_ctx_pop(ctx);
    if (result == 0)
        self->holds = true;
    return result;
}

int require_equal(struct fit *fit, struct checkpoint *checkpoint, const struct tensor *tensor,
                  const struct tensor *other)
{
    static const struct reader_ops ops = {.parts = equality_parts, .prepare = equality_prepare};
    struct tensor left = *tensor, right = other ? *other : left;
    struct equality *equality = arena_alloc(fit->arena, sizeof *equality);

    if (!equality || (left.type != right.type && !(tensor_convert(fit->arena, &left, DTYPE_F32) &&
                                                   tensor_convert(fit->arena, &right, DTYPE_F32))))
        return fail_memory(fit->error);
    *equality = (struct equality){{&ops, 0}, left.data, other ? right.data : NULL, NULL, false};
    equality->complaint =
        other ? arena_printf(fit->arena,
                             "%s: %.200s differs from %.200s, to which MODEL ties it; name a "
                             "MODEL whose tie_word_embeddings is false",
                             checkpoint->path, tensor->name, other->name)
              : arena_printf(fit->arena, "%s: %.200s is not zero, and MODEL has no place for it",
                             checkpoint->path, tensor->name);
    return equality->complaint && VEC_PUSH(&checkpoint->conditions, &equality->reader)
               ? 0
               : fail_memory(fit->error);
}

/* Unchecked bytes, so that a command can refuse at once. The condition has the last word. */
static bool is_seen_nonzero(const struct tensor *tensor)
{
    uint8_t bytes[PEEK_BYTES_MAX];
    size_t size = (size_t)tensor->data->size;
    struct error unused;

    return size > 0 && size <= sizeof bytes && reader_peek(tensor->data, bytes, &unused) == 0 &&
           (bytes[0] != 0 || memcmp(bytes, bytes + 1, size - 1) != 0);
}

/* Beside the model, a checkpoint keeps counters, metrics and random states under any names. */
static bool may_be_weight(const struct fit *fit, const struct stored *stored)
{
    const struct tensor *tensor = stored->tensor;

    if (names_training_state(stored->name, strlen(stored->name)) || is_computed_buffer(tensor))
        return false;
    if (ends_in(tensor, ".weight .bias") || tensor->rank > 1)
        return true;
    if (*fit->prefix)
        return starts_with(stored->name, fit->prefix);
    return tensor->rank > 0 ? dtype_info(tensor->type)->class == CLASS_FLOAT
                            : strchr(stored->name, '.') != NULL;
}

int settle_left_over(struct fit *fit, struct checkpoint *checkpoint)
{
    for (size_t i = 0; i < fit->stored_count; i++) {
        const struct stored *stored = &fit->stored[i];
        const struct tensor *tensor = stored->tensor;

        if (stored->taken && stored->used < tensor_elements(tensor) && !fit->misshapen.count &&
            !fit->missing.count) {
            note_fault(&fit->left_over, "part of %.100s", tensor->name);
            fit->cause = "the run has more layers or experts than MODEL";
        }
        if (stored->taken || !may_be_weight(fit, stored))
            continue;
        bool zeros = ends_in(tensor, fit->layout->zeros);
        const struct tensor *twin = tied_to(fit, tensor);
        if (twin || (zeros && !is_seen_nonzero(tensor))) {
            if (require_equal(fit, checkpoint, tensor, twin) < 0)
                return -1;
            continue;
        }
        note_fault(&fit->left_over, "%.100s", tensor->name);
        if (zeros)
            fit->cause = "its routing bias is not zero, so the logits would change without it";
        else if (strstr(tensor->name, "lora_"))
            fit->cause = "it holds an adapter that is not merged; save that apart, for lora=";
        else if (!starts_with(stored->name, fit->prefix))
            fit->cause = "it holds more than the model; choose one with select=PREFIX";
    }
    return 0;
}
