#include "manifest/kind.h"

#include "util/path.h"

bool is_out_of_reach(const struct manifest *manifest, const struct source *file)
{
    return manifest->local && source_inside(file) &&
           !path_within(source_path(file), manifest->folder);
}

int manifest_claim(struct manifest *manifest, struct source *file, struct claim claim,
                   struct error *error)
{
    if (!file)
        return fail_memory(error);
    /* "sha256sum * > SHA256SUMS" lists the list, as it was while half written. */
    if (file == manifest->source)
        return 0;
    if (is_out_of_reach(manifest, file)) {
        manifest_lost(manifest,
                      "lists %.300s, which is outside its folder and is not checked; put "
                      "\"manifest\" in its name",
                      source_path(file));
        return 0;
    }
    if (!claim.origin)
        claim.origin = source_path(manifest->source);
    claim.trusted = manifest->trusted;
    manifest->findings->claims += source_shown(file);
    return source_claim(file, &claim, error);
}

int manifest_claim_all(struct manifest *manifest, const claim_list *claims, struct error *error)
{
    for (size_t i = 0; i < claims->count; i++) {
        if (manifest_announce(manifest, claims->items[i].path, error) < 0)
            return -1;
    }
    for (size_t i = 0; i < claims->count; i++) {
        const struct listed_claim *listed = &claims->items[i];

        if (manifest_claim(manifest, manifest_file(manifest, listed->path), listed->claim, error) <
            0)
            return -1;
    }
    return 0;
}

cJSON *manifest_load(struct source *source, struct error *error)
{
    struct buf text = {0};
    cJSON *root = NULL;

    if (source_read_text(source, MANIFEST_BYTES_MAX, &text, error) == 0)
        root = json_load(text.data, text.length, error);
    buf_free(&text);
    return root;
}

const char *manifest_keep(struct manifest *manifest, struct json_span span)
{
    struct buf text = {0};

    json_put_span(&text, span);
    const char *kept = text.failed ? NULL : arena_string(manifest->arena, buf_text(&text));
    buf_free(&text);
    return kept;
}
