/* A JSON file beside a checkpoint, such as transformers' config.json. */
#ifndef DERIVE_MODEL_CONFIG_H
#define DERIVE_MODEL_CONFIG_H

#include "derive/checkpoint.h"
#include "util/json.h"

#define MODEL_CONFIG "config.json"
#define TEXT_CONFIG "text_config" /* the language model's part of a multimodal model's */

/* Model types whose layers are transformers' Conv1D. */
#define CONV1D_TYPES "gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer clvp_decoder"
/* What models call the module that embeds their tokens, as suffixes. */
#define EMBEDDING_MODULES                                                                          \
    ".embed_tokens .wte .word_embeddings .word_embedding .tok_embeddings .embed_in "               \
    ".embeddings .embedding .shared .tokens_embed .token_embedding .embed_tokens_per_layer"

struct model_config {
    struct source *source;     /* NULL if there is no such file, or none that may steer */
    struct json_span document; /* null unless it was read */
    struct buf text;
};

/*
 * Reads it as edited, and under like= MODEL's. Fills a zeroed one, which the caller frees in any
 * case. The error does not name the file.
 */
int config_file_read(const struct checkpoint *checkpoint, const char *name,
                     struct model_config *config, struct error *error);
/* A member that is not null, of the document or else of its text_config. */
bool model_config_get(const struct model_config *config, const char *key, struct json_span *value);

/* A name such as a model type, returned by value. A longer one is cut, and so is none that is
 * known. */
struct json_word {
    char text[256];
};

/* A member that is a string, or a list that starts with one, with any escapes; else "". */
struct json_word json_word(struct json_span object, const char *key);
/* Whether the model_type of the model, or of a part such as its decoder, is one of these words. */
bool model_config_type_is(const struct model_config *config, const char *types);
/* Whether GPT-2 keeps this module, or this weight, as [in, out]. */
bool gpt2_keeps_transposed(const char *name, size_t length);
void model_config_free(struct model_config *config);

/* The metadata of a checkpoint; null if it has none. */
struct json_span checkpoint_metadata(const struct checkpoint *checkpoint);
/* Parses a member of it that is JSON within a string, as a safetensors header must hold it. */
cJSON *checkpoint_header_json(const struct checkpoint *checkpoint, const char *key,
                              struct error *error);
bool checkpoint_is_gguf(const struct checkpoint *checkpoint);
/* A GGUF's general.architecture; "" if it has none, or is no GGUF. */
struct json_word gguf_architecture(const struct checkpoint *checkpoint);

/* ---- config_edit.c ---- */

/* A key is changed wherever it stands: at the top, and in text_config. */
struct config_change {
    const char *key;
    const char *value; /* as JSON; NULL removes the key */
    bool add;          /* also in place of null, and at the top if it stands nowhere */
    bool both;         /* with add: at the top and in text_config, wherever it is missing */
    bool all_parts;    /* in vision_config and every other *_config too */
};

/*
 * Sets the text of a config.json, on top of earlier changes. One that is already so, or is missing
 * or no JSON object, stays as it is.
 */
int companion_edit(struct arena *arena, struct companion *config,
                   const struct config_change *changes, size_t count, struct error *error);
/* The same for a checkpoint's, if it has one. Its companions become a copy. */
int checkpoint_edit_config(struct arena *arena, struct checkpoint *checkpoint,
                           const struct config_change *changes, size_t count, struct error *error);

#endif
