/* Reads a tree as its users would, and checks what must hold whatever the input was. */
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"
#include "tree/tree.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/text.h"

enum {
    PIECE_BYTES = 2048,
    JSON_BYTES_MAX = 1 << 20,
    ENTRIES_MAX = 48, /* in one folder: the first ones, then ever fewer */
    NODES_MAX = 400,
};

struct explorer {
    struct tree *tree;
    struct opening how;
    size_t nodes;
    size_t tensors;
    bool has_only_main; /* its views are at the root too, and once is enough */
};

void fuzz_abort(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
    abort();
}

/* A read that starts in the middle of an element or a block gives the same bytes as any other. */
static bool read_piece(struct explorer *explorer, const struct handle *handle, uint64_t offset)
{
    size_t length = (size_t)min_u64(PIECE_BYTES, handle_size(handle) - offset), skip = length / 3;
    uint8_t *whole = malloc(length ? length : 1), *part = malloc(length ? length - skip : 1);
    struct read_ctx *ctx = explorer->how.ctx;
    struct error error;

    REQUIRE(whole && part);
    bool read = handle_read(handle, ctx, offset, length, whole, &error) == 0;
    if (read) {
        REQUIRE(handle_read(handle, ctx, offset + skip, length - skip, part, &error) == 0);
        REQUIRE(memcmp(whole + skip, part, length - skip) == 0);
    }
    free(whole);
    free(part);
    return read;
}

static void check_json(struct explorer *explorer, const struct handle *handle)
{
    size_t size = (size_t)handle_size(handle);
    char *text = malloc(size + 1);
    struct error error;

    REQUIRE(text);
    /* What a manifest says is quoted a few levels down, so ours may be too deep for our reader. */
    if (handle_read(handle, explorer->how.ctx, 0, size, text, &error) == 0)
        REQUIRE(json_validate(&(struct json_span){text, size}, &error) == 0 ||
                strstr(error.text, "nested deeper"));
    free(text);
}

static bool read_file(struct explorer *explorer, node_id node, bool json)
{
    struct error error;
    struct handle *handle = tree_open(explorer->tree, node, &explorer->how, &error);

    if (!handle)
        return false;
    uint64_t size = handle_size(handle);
    bool read = read_piece(explorer, handle, 0);

    if (size > PIECE_BYTES)
        read = read_piece(explorer, handle, size / 2) &&
               read_piece(explorer, handle, size - PIECE_BYTES / 2) && read;
    if (json && size <= JSON_BYTES_MAX)
        check_json(explorer, handle);
    handle_close(handle);
    return read;
}

static void explore_folder(struct explorer *explorer, node_id folder, const char *folder_name);

static void explore_entry(struct explorer *explorer, node_id folder, const char *folder_name,
                          node_id node, const char *name)
{
    struct node_info info;
    struct buf attributes = {0};
    struct error error;
    node_id found;
    bool generated = folder == TREE_ROOT && is_one_of(name, "index.json status.json");

    REQUIRE(*name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
    REQUIRE(tree_find(explorer->tree, folder, name, NULL, &found, &error) == 0);
    /* latest goes once a read has found its checkpoint to be damaged. */
    REQUIRE(found == node || (!found && folder == TREE_ROOT && strcmp(name, "latest") == 0));
    if (tree_stat(explorer->tree, node, &info, &error) < 0)
        return;
    tree_attributes(explorer->tree, node, NULL, &attributes, &error);
    buf_free(&attributes);
    if (info.folder)
        explore_folder(explorer, node, name);
    else if (read_file(explorer, node, generated || strcmp(name, "summary.json") == 0))
        explorer->tensors += strcmp(folder_name, "params") == 0;
}

static void explore_folder(struct explorer *explorer, node_id folder, const char *folder_name)
{
    char name[NODE_NAME_BYTES];
    uint64_t position = 0;
    struct error error;
    node_id node;

    if (explorer->has_only_main && strcmp(folder_name, "checkpoints") == 0)
        return;
    struct tree_listing *listing = tree_list(explorer->tree, folder, NULL, &error);
    for (size_t i = 0;
         listing && listing_next(listing, NULL, &position, name, &node, &error) == 0 && node; i++) {
        if ((i < ENTRIES_MAX || (i & (i - 1)) == 0) && explorer->nodes++ < NODES_MAX)
            explore_entry(explorer, folder, folder_name, node, name);
    }
    listing_close(listing);
}

/* False if there is no such checkpoint. */
static bool check_sizes(const struct tree *tree, const char *name)
{
    const struct checkpoint *checkpoint;
    struct error error;

    if (tree_get_checkpoint(tree, name, &checkpoint, &error) < 0 || !checkpoint)
        return false;
    for (size_t i = 0; i < checkpoint->params.list.count; i++) {
        const struct tensor *tensor = &checkpoint->params.list.items[i];
        uint64_t bytes;

        REQUIRE(dtype_bytes(tensor->type, tensor_elements(tensor), &bytes));
        REQUIRE(tensor->data->size == bytes);
    }
    tree_put_checkpoint(checkpoint);
    return true;
}

static void check_checkpoints(struct explorer *explorer)
{
    checkpoint_names names = {0};
    struct arena arena = {0};
    struct error error;

    tree_list_checkpoints(explorer->tree, &arena, &names, &error);
    for (size_t i = 0; i < names.count; i++)
        check_sizes(explorer->tree, names.items[i].name);
    check_sizes(explorer->tree, "average");
    explorer->has_only_main = names.count == 1 && check_sizes(explorer->tree, "");
    free(names.items);
    arena_free(&arena);
}

static void check_line(void *context, const char *line)
{
    (void)context;
    for (; *line; line++)
        REQUIRE((uint8_t)*line >= ' ' && *line != 0x7f);
}

size_t fuzz_explore(const char *folder, const char *cache)
{
    const struct weighted lora = {getenv("FUZZ_LORA"), 1};
    /* Links and absolute paths in an input must not lead the harness out of its folder. */
    struct tree_options options = {
        .derive = {.hf_names = getenv("FUZZ_NAMES"),
                   .like = getenv("FUZZ_LIKE"),
                   .loras = &lora,
                   .lora_count = !!lora.text},
        .store = {.cache = cache, .confine_links = true, .shapes_checked = true, .log = check_line},
        .key = getenv("FUZZ_KEY"),
        .ca = getenv("FUZZ_CA"),
        .views = views_by_default()};
    struct error error;
    struct explorer explorer = {.tree = tree_build(folder, &options, &error)};

    if (!explorer.tree)
        return 0;
    explorer.how.ctx = tree_read_ctx(explorer.tree);
    REQUIRE(explorer.how.ctx);
    check_checkpoints(&explorer);
    explore_folder(&explorer, TREE_ROOT, "");
    read_ctx_free(explorer.how.ctx);
    tree_free(explorer.tree);
    return explorer.tensors;
}
