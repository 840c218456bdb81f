/* Which companions are a tokenizer's. A loader must never see a mixture of two tokenizers. */
#include "derive/checkpoint.h"
#include "util/path.h"
#include "util/text.h"

#define VOCABULARY_EXTENSIONS "model tiktoken bpe spm vocab codes"
#define VOCABULARIES "tokenizer.json tekken.json vocab.json vocab.txt merges.txt"
#define SETTINGS "tokenizer_config.json special_tokens_map.json added_tokens.json"
#define PROCESSORS "preprocessor_config.json processor_config.json video_preprocessor_config.json"

enum part {
    PART_VOCABULARY = 1,
    PART_SETTINGS = 2,
    PART_TEMPLATE = 4,
    PART_SINGLE = 8, /* replaces only its namesake */
};

static unsigned part_of(const char *path)
{
    if (starts_with(path, "chat_template.") || starts_with(path, "additional_chat_templates/"))
        return PART_TEMPLATE;
    if (is_one_of(path, VOCABULARIES) || starts_with(path, "tokenizer.model.") ||
        is_one_of(path_extension(path), VOCABULARY_EXTENSIONS))
        return PART_VOCABULARY;
    if (is_one_of(path, SETTINGS))
        return PART_SETTINGS;
    bool tokenizer_code = starts_with(path, "tokenization_") && ends_with(path, ".py");
    return tokenizer_code || is_one_of(path, PROCESSORS " generation_config.json") ? PART_SINGLE
                                                                                   : 0;
}

bool is_tokenizer_file(const char *path)
{
    return part_of(path) & ~(unsigned)PART_SINGLE;
}

int checkpoint_take_tokenizer(struct arena *arena, struct checkpoint *out,
                              const struct checkpoint *adapter, struct error *error)
{
    struct companion *all =
        arena_array(arena, out->companion_count + adapter->companion_count + 1, sizeof *all);
    unsigned replaced = 0;
    size_t count = 0;

    if (!all)
        return fail_memory(error);
    for (size_t i = 0; i < adapter->companion_count; i++) {
        unsigned part = part_of(adapter->companions[i].path);

        if (part)
            all[count++] = adapter->companions[i];
        replaced |= part == PART_VOCABULARY ? PART_VOCABULARY | PART_SETTINGS | PART_TEMPLATE
                                            : part & PART_TEMPLATE;
    }
    for (size_t i = 0; i < out->companion_count; i++) {
        const char *path = out->companions[i].path;
        unsigned part = part_of(path);

        if (!(part & replaced) && !(part && checkpoint_companion(adapter, path)))
            all[count++] = out->companions[i];
    }
    out->companions = all;
    out->companion_count = count;
    return 0;
}
