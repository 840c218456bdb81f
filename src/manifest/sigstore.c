/* The digests in an OpenSSF model.sig. Its signature is not checked. */
#include <openssl/evp.h>
#include <string.h>

#include "manifest/manifest.h"
#include "util/text.h"

#define CURRENT_TYPE "https://model_signing/signature/v1"
#define EARLIER_TYPE "https://model_signing/Digests/v0.1"

/* The ranges of the file that is being read from a statement of method "shards". */
struct tiling {
    struct source *file;
    uint64_t end;
};

static cJSON *decode_payload(const char *base64, struct error *error)
{
    size_t length = strlen(base64);
    struct buf text = {0};
    unsigned char *bytes = (unsigned char *)buf_extend(&text, length);
    cJSON *root = NULL;

    if (!bytes) {
        error_set(error, ENOMEM, "out of memory");
    } else if (EVP_DecodeBlock(bytes, (const unsigned char *)base64, (int)length) <= 0) {
        error_set(error, EINVAL, "its payload is not base64");
    } else {
        /* Padding decodes to NULs. */
        struct json_span document = {text.data, strnlen(text.data, length / 4 * 3)};

        if (json_validate(&document, error) == 0)
            root = json_parse(document, error);
    }
    buf_free(&text);
    return root;
}

static bool read_digest(const char *algorithm, const char *digits, struct digest *digest)
{
    const char *sharded = algorithm ? strstr(algorithm, "-sharded") : NULL;
    enum digest_kind kind =
        algorithm ? digest_kind_named(algorithm,
                                      sharded ? (size_t)(sharded - algorithm) : strlen(algorithm))
                  : DIGEST_NONE;

    return kind != DIGEST_NONE && digits && digest_parse(digits, strlen(digits), kind, digest);
}

/* Cuts ":start:end" from a name. */
static bool cut_range(char *name, struct claim *claim)
{
    char *second = strrchr(name, ':');

    if (!second || !parse_u64(second + 1, strlen(second + 1), &claim->end))
        return false;
    *second = '\0';
    char *first = strrchr(name, ':');
    if (!first || !parse_u64(first + 1, strlen(first + 1), &claim->start))
        return false;
    *first = '\0';
    claim->partial = true;
    return claim->start <= claim->end;
}

/* The size makes the ranges cover all of the file. */
static int end_tiling(struct manifest *manifest, struct tiling *tiling, struct error *error)
{
    struct claim size = {.has_size = true, .size = tiling->end};

    return tiling->file ? manifest_claim(manifest, tiling->file, size, error) : 0;
}

static int add_resource(struct manifest *manifest, const cJSON *resource, const char *model,
                        struct tiling *tiling, struct error *error)
{
    const char *written = json_get_string(resource, "name");
    const cJSON *digest = json_get(resource, "digest");
    const char *algorithm = json_get_string(resource, "algorithm");
    struct claim claim = {0};

    /* The earlier type files each digest under "sha256", and names the real algorithm beside it. */
    if (cJSON_IsObject(digest)) {
        algorithm = json_get_string(json_get(resource, "annotations"), "actual_hash_algorithm");
        digest = digest->child;
        if (algorithm && starts_with(algorithm, "file-"))
            algorithm += strlen("file-");
        if (!algorithm && digest)
            algorithm = digest->string;
    }
    if (!written)
        return fail(error, "lists a resource without a name");
    if (!read_digest(algorithm, cJSON_GetStringValue(digest), &claim.digest))
        return fail(error, "the digest (%.40s) of %.300s is malformed or not supported",
                    algorithm ? algorithm : "no algorithm", written);
    char *name = arena_string(manifest->arena, written);
    if (!name)
        return fail_memory(error);
    if (tiling && !cut_range(name, &claim))
        return fail(error, "%.300s is not a path and a range", written);
    /* A model that is one file lists it as ".". */
    struct source *file = manifest_file(manifest, model && strcmp(name, ".") == 0 ? model : name);
    if (tiling && file != tiling->file) {
        if (end_tiling(manifest, tiling, error) < 0)
            return -1;
        *tiling = (struct tiling){file, 0};
    }
    if (tiling && claim.start != tiling->end)
        return fail(error, "the ranges of %.300s leave a gap", name);
    if (tiling)
        tiling->end = claim.end;
    return manifest_claim(manifest, file, claim, error);
}

/* Names sort as text, so "f:1000:2000" can come before "f:200:400". */
static int compare_resources(const void *a, const void *b)
{
    const char *x = json_get_string(*(const cJSON *const *)a, "name");
    const char *y = json_get_string(*(const cJSON *const *)b, "name");

    return natural_compare(x ? x : "", y ? y : "");
}

static int read_statement(struct manifest *manifest, const cJSON *statement, struct error *error)
{
    const char *type = json_get_string(statement, "predicateType");
    const cJSON *predicate = json_get(statement, "predicate"), *item;
    const cJSON *subjects = json_get(statement, "subject");
    const char *method = json_get_string(json_get(predicate, "serialization"), "method");
    bool current = type && starts_with(type, CURRENT_TYPE);
    bool sharded = method && strcmp(method, "shards") == 0;
    const cJSON *list = current ? json_get(predicate, "resources") : subjects;
    int count = cJSON_GetArraySize(list), result = 0;
    struct tiling tiling = {0};

    if (!current && !(type && strcmp(type, EARLIER_TYPE) == 0))
        return fail(error, "has the unsupported predicate type \"%.200s\"", type ? type : "");
    if (count == 0)
        return fail(error, "lists no file");
    const cJSON **sorted = arena_array(manifest->arena, (size_t)count, sizeof(void *));
    if (!sorted)
        return fail_memory(error);
    count = 0;
    cJSON_ArrayForEach (item, list)
        sorted[count++] = item;
    vec_sort(sorted, (size_t)count, sizeof(void *), compare_resources);
    const char *model = json_get_string(cJSON_GetArrayItem(subjects, 0), "name");
    for (int i = 0; i < count && result == 0; i++)
        result = add_resource(manifest, sorted[i], model, sharded ? &tiling : NULL, error);
    struct error unused;
    return end_tiling(manifest, &tiling, result < 0 ? &unused : error) < 0 ? -1 : result;
}

int sigstore_read(struct manifest *manifest, struct json_manifest json, struct error *error)
{
    const char *payload = json_get_string(json_get(json.root, "dsseEnvelope"), "payload");
    cJSON *statement = decode_payload(payload ? payload : "", error);
    int result = statement ? read_statement(manifest, statement, error) : -1;

    cJSON_Delete(statement);
    return result < 0 ? -1 : 1;
}
