/* Content-addressed stores: Ollama's, and OCI layouts such as ModelPack's. */
#include <stdio.h>
#include <string.h>

#include "manifest/kind.h"
#include "util/path.h"
#include "util/text.h"

#define OLLAMA_TYPE "application/vnd.ollama.image."

enum {
    MANIFESTS_MAX = 1000, /* in one layout */
    NESTING_MAX = 4,
    BLOB_PATH_BYTES = 200
};

struct image {
    struct manifest *manifest;
    const char *root;   /* the folder that holds blobs/ */
    const char *folder; /* where the layers appear, under their names */
    char separator;     /* between a blob's algorithm and its digits */
    size_t *budget;
    int depth;
};

/* Where "manifests/HOST/NAMESPACE/MODEL/TAG" starts, if the path ends so; else NULL. */
static const char *ollama_part(const char *path)
{
    const char *at = path + strlen(path);

    for (int components = 0; components < 5; components++) {
        if (at == path)
            return NULL;
        for (at--; at > path && at[-1] != '/';)
            at--;
    }
    return starts_with(at, "manifests/") ? at : NULL;
}

static bool has_entry(struct store *store, const char *path, size_t length, const char *name)
{
    struct buf full = {0};

    buf_add(&full, path, length);
    path_append(&full, name, strlen(name));
    bool found = !full.failed && store_path_kind(store, full.data) != PATH_ABSENT;
    buf_free(&full);
    return found;
}

static bool is_layout_index(struct store *store, const char *path)
{
    return strcmp(path_name(path), "index.json") == 0 &&
           has_entry(store, path, path_folder_length(path), "oci-layout");
}

bool oci_path_fits(const char *path)
{
    return ollama_part(path) || strcmp(path_name(path), "index.json") == 0;
}

bool oci_wants(struct store *store, const char *path)
{
    const char *part = ollama_part(path);

    return part ? has_entry(store, path, (size_t)(part - path), "blobs")
                : is_layout_index(store, path);
}

static void name_blob(char path[BLOB_PATH_BYTES], const struct digest *digest, char separator)
{
    snprintf(path, BLOB_PATH_BYTES, "blobs/%s%c%s", digest_name(digest->kind), separator,
             digest_hex(digest).text);
}

static struct source *claim_blob(const struct image *image, const cJSON *descriptor,
                                 struct error *error)
{
    const char *text = json_get_string(descriptor, "digest");
    struct manifest manifest = *image->manifest;
    struct claim claim = {0};
    char path[BLOB_PATH_BYTES];

    if (!text || !digest_parse(text, strlen(text), DIGEST_NONE, &claim.digest))
        return fail_null(error, "lists a blob whose digest is malformed or not supported");
    claim.has_size = json_get_u64(descriptor, "size", &claim.size);
    manifest.folder = image->root;
    name_blob(path, &claim.digest, ':');
    /* Ollama's first stores have a colon there. */
    if (image->separator != '-' || !manifest_finds(&manifest, path))
        name_blob(path, &claim.digest, image->separator);
    struct source *blob = manifest_file(&manifest, path);
    return manifest_claim(&manifest, blob, claim, error) == 0 ? blob : NULL;
}

/* Appends the name that a layer goes by, if it has one. */
static void name_layer(const cJSON *layer, const char *type, int tensor, int tensors,
                       struct buf *name)
{
    const cJSON *annotations = json_get(layer, "annotations");
    const char *given = json_get_string(annotations, "org.cncf.model.filepath");
    const char *kind = starts_with(type, OLLAMA_TYPE) ? type + strlen(OLLAMA_TYPE) : NULL;

    if (!given)
        given = json_get_string(annotations, "org.opencontainers.image.title");
    if (!given)
        given = json_get_string(layer, "name");
    if (kind && strcmp(kind, "tensor") == 0)
        buf_printf(name, "model-%05d-of-%05d.safetensors", tensor, tensors);
    else if (kind && is_one_of(kind, "model projector adapter draft"))
        buf_printf(name, "%s.gguf", kind);
    else if (given)
        buf_puts(name, given);
    else if (kind)
        buf_printf(name, "%s.%s", kind, is_one_of(kind, "params messages") ? "json" : "txt");
    else if (strstr(type, ".gguf"))
        buf_puts(name, "model.gguf");
}

static int add_alias(const struct image *image, struct source *blob, const struct buf *name,
                     const char *tensor, struct error *error)
{
    struct manifest *manifest = image->manifest;
    struct buf path = {0};
    int result = 0;

    buf_puts(&path, image->folder);
    if (!path_resolve(&path, buf_text(name), path.length)) {
        manifest_note(manifest, "the layer %.300s climbs out of its model", buf_text(name));
    } else if (name->length > 0 && manifest->shows) {
        struct alias alias = {arena_string(manifest->arena, buf_text(&path)), blob,
                              manifest->source,
                              tensor ? arena_string(manifest->arena, tensor) : NULL};

        if (path.failed || !alias.path || (tensor && !alias.tensor) ||
            !VEC_PUSH(&manifest->findings->aliases, alias))
            result = fail_memory(error);
    }
    buf_free(&path);
    return name->failed ? fail_memory(error) : result;
}

static const char *media_type(const cJSON *descriptor)
{
    const char *type = json_get_string(descriptor, "mediaType");

    return type ? type : "";
}

static int read_layers(const struct image *image, const cJSON *root, struct error *error)
{
    const cJSON *layers = json_get(root, "layers"), *config = json_get(root, "config"), *layer;
    int tensors = 0, tensor = 0;

    if (json_get(config, "digest") && !json_get(config, "data") &&
        !claim_blob(image, config, error))
        return -1;
    cJSON_ArrayForEach (layer, layers)
        tensors += strcmp(media_type(layer), OLLAMA_TYPE "tensor") == 0;
    cJSON_ArrayForEach (layer, layers) {
        const char *type = media_type(layer);
        struct source *blob = claim_blob(image, layer, error);
        struct buf name = {0};

        if (!blob)
            return -1;
        if (strstr(type, ".tar")) {
            store_problem(image->manifest->store, PROBLEM_NOTE, source_path(blob),
                          "is a layer of type %.100s, which is not supported; only raw layers are",
                          type);
            continue;
        }
        bool is_tensor = strcmp(type, OLLAMA_TYPE "tensor") == 0;
        tensor += is_tensor;
        name_layer(layer, type, tensor, tensors, &name);
        int result =
            add_alias(image, blob, &name, is_tensor ? json_get_string(layer, "name") : NULL, error);
        buf_free(&name);
        if (result < 0)
            return -1;
    }
    return 0;
}

static int read_index(const struct image *image, const cJSON *root, struct error *error);

/* Where a layout holds several models, each has a folder named by its reference or its digest. */
static const char *folder_for(const struct image *image, const cJSON *descriptor,
                              const struct source *blob)
{
    const char *name =
        json_get_string(json_get(descriptor, "annotations"), "org.opencontainers.image.ref.name");

    name = name ? path_name(name) : "";
    return arena_printf(image->manifest->arena, "%s%s%.*s", image->folder,
                        *image->folder ? "/" : "", *name && *name != '.' ? 200 : 12,
                        *name && *name != '.' ? name : path_name(source_path(blob)));
}

static int follow(const struct image *image, const cJSON *descriptor, bool alone,
                  struct error *error)
{
    struct manifest manifest = *image->manifest;
    struct image inner = *image;

    if (*image->budget == 0 || image->depth == NESTING_MAX)
        return fail(error, "has more than the limit of %d manifests, or nests them too deeply",
                    MANIFESTS_MAX);
    --*image->budget;
    manifest.source = claim_blob(image, descriptor, error);
    if (!manifest.source)
        return -1;
    /* It has not been checked yet, so the trust in the index does not pass to what it says. */
    manifest.trusted = false;
    inner.manifest = &manifest;
    inner.depth++;
    inner.folder = alone ? image->folder : folder_for(image, descriptor, manifest.source);
    if (!inner.folder)
        return fail_memory(error);
    if (!source_present(manifest.source))
        return 0;
    cJSON *root = manifest_load(manifest.source, error);
    int result = root ? read_index(&inner, root, error) : -1;
    cJSON_Delete(root);
    if (result == 0 || error->code != EINVAL)
        return result;
    manifest_lost(&manifest, "%s", error->text);
    return 0;
}

static int read_index(const struct image *image, const cJSON *root, struct error *error)
{
    const cJSON *list = json_get(root, "manifests"), *item;
    bool alone = cJSON_GetArraySize(list) == 1;

    cJSON_ArrayForEach (item, list) {
        if (follow(image, item, alone, error) < 0)
            return -1;
    }
    return read_layers(image, root, error);
}

static enum manifest_result read_store(struct manifest *manifest,
                                       struct manifest_document *document, struct error *error)
{
    const char *path = source_path(manifest->source);
    size_t budget = MANIFESTS_MAX;
    struct image image = {manifest, manifest->folder, manifest->folder, '/', &budget, 0};
    const char *part = ollama_part(path);

    if (part && cJSON_IsArray(json_get(document->root, "layers"))) {
        const char *tag = path_name(path), *model = tag - 1;

        while (model[-1] != '/')
            model--;
        image.separator = '-';
        image.root = arena_text(manifest->arena, path, part > path ? (size_t)(part - path) - 1 : 0);
        image.folder = arena_printf(manifest->arena, "%.*s:%s", (int)(tag - 1 - model), model, tag);
        if (!image.root || !image.folder)
            return fail_memory(error);
    } else if (!is_layout_index(manifest->store, path)) {
        return MANIFEST_OTHER;
    }
    return read_index(&image, document->root, error);
}

const struct manifest_kind oci_kind = {
    .form = FORM_JSON, .key = "schemaVersion", .read = read_store};
