/* What to do about names that do not match. */
#include <string.h>

#include "analysis/compare.h"
#include "cli/diff/diff.h"
#include "derive/hf/families.h"
#include "derive/like/like.h"
#include "derive/model_config.h"
#include "util/checked.h"

/* Whether an option that is meant for the other side would change a name of this one. */
static bool has_text(const struct tensor_set *set, const char *text, size_t length, bool anywhere)
{
    for (size_t i = 0; i < set->list.count; i++) {
        const struct tensor *tensor = &set->list.items[i];

        if (memmem(tensor->name,
                   anywhere || tensor->name_length < length ? tensor->name_length : length, text,
                   length))
            return true;
    }
    return false;
}

static bool advise_prefix(const struct tensor_set *const sets[2], const struct prefixes *prefixes,
                          bool selecting)
{
    for (size_t side = 0; side < 2; side++) {
        const char *from = prefixes->texts[side], *to = prefixes->texts[1 - side];
        size_t from_length = prefixes->lengths[side], to_length = prefixes->lengths[1 - side];
        bool strip = to_length == 0 && !selecting;

        if (from_length == 0 || has_text(sets[1 - side], from, from_length, !strip))
            continue;
        say("%zu name%s would match with -o %s=%.*s%s%.*s", prefixes->matches,
            prefixes->matches == 1 ? "" : "s", strip ? "select" : "rename", (int)from_length, from,
            strip ? "" : ":", (int)to_length, to);
        return true;
    }
    return false;
}

/* Whether the other side has the layers that this GGUF's would be called. */
static bool translation_would_match(const struct checkpoint *gguf, const struct tensor_set *other)
{
    const struct family *family = family_of(gguf_architecture(gguf).text);

    return family && has_text(other, family->layer_prefix, strlen(family->layer_prefix), false);
}

static bool advise_translation(const struct selection sides[2],
                               const struct checkpoint *const pair[2])
{
    const struct derive_options *options = &sides->options->derive;

    for (size_t side = 0; side < 2 && !options->hf_names && !options->like; side++) {
        if (translation_would_match(pair[side], valued_tensors(pair[1 - side]))) {
            say("the names would match with -o names=hf");
            return true;
        }
    }
    for (size_t side = 0; side < 2 && !options->like; side++) {
        if (like_would_match(pair[side], pair[1 - side])) {
            say("the names would match with -o like=%s", sides[1 - side].source_label);
            return true;
        }
    }
    return false;
}

/* An option is worth naming if it would match most of the smaller side's names that do not yet. */
void advise_on_names(const struct selection sides[2], const struct checkpoint *const pair[2],
                     size_t shared)
{
    const struct tensor_set *const sets[] = {valued_tensors(pair[0]), valued_tensors(pair[1])};
    size_t fewest = (size_t)min_u64(sets[0]->list.count, sets[1]->list.count);
    bool selecting = sides->options->derive.select;
    struct prefixes prefixes;

    if (shared >= fewest)
        return;
    bool by_prefix = find_prefixes(sets, &prefixes) && 2 * prefixes.matches > fewest + shared;
    if (by_prefix && prefixes.matches == fewest && advise_prefix(sets, &prefixes, selecting))
        return;
    if ((2 * shared >= fewest || !advise_translation(sides, pair)) && by_prefix)
        advise_prefix(sets, &prefixes, selecting);
}
