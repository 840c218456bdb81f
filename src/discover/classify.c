#include "discover/classify.h"

#include <ctype.h>
#include <string.h>

#include "load/trainers.h"
#include "manifest/hub.h"
#include "util/path.h"
#include "util/text.h"

enum {
    LIKELY_BYTES_MIN = 64 * 1024,
};

static bool in_tool_folder(const char *path)
{
    for (const char *at = path, *slash; path[0] != '/' && (slash = strchr(at, '/'));
         at = slash + 1) {
        if (starts_with(at, ".git/") || starts_with(at, ".cache/") || starts_with(at, ".locks/"))
            return true;
    }
    return false;
}

/* A small file needs a telling word if it is in a crowd, or named like LICENSE and Makefile. */
static bool is_likely_weights(const char *name, uint64_t size, size_t folder_size)
{
    return size >= LIKELY_BYTES_MIN ||
           (folder_size <= CROWD && (!isupper((unsigned char)*name) || strchr(name, '.'))) ||
           format_name_suggests_weights(name) || has_any_of(name, "epoch step best last");
}

struct file_class classify(const char *root, const char *path, uint64_t size, size_t folder_size,
                           bool manifests)
{
    const char *name = path_name(path);
    enum hub_record record = hub_wants(root, path);

    if (record != HUB_NOTHING)
        return (struct file_class){.kind = record == HUB_MAIN_REFERENCE ? READ_SNAPSHOT : READ_HUB,
                                   .global = true};
    if (name == path && is_step_pointer(name))
        return (struct file_class){.kind = READ_POINTER, .global = true};
    /* macOS leaves "._NAME" beside every file that it copies to another kind of disk. */
    if (starts_with(name, "._") || in_tool_folder(path))
        return (struct file_class){0};

    struct file_class class = {.marks = format_folder_marked_by(name)};
    if (class.marks)
        return class;
    enum file_role role = format_role(name);
    class.index = role == ROLE_INDEX;
    if (role == ROLE_WEIGHTS || role == ROLE_SPARE) {
        class.kind = role == ROLE_WEIGHTS ? READ_WEIGHTS : READ_NOTHING;
        return class;
    }
    class.hint = class.index                           ? HINT_POSSIBLE
                 : manifests || role == ROLE_AMBIGUOUS ? manifest_hint(name)
                                                       : HINT_NONE;
    class.layers = oci_path_fits(path);
    if (class.hint != HINT_NONE || class.layers) {
        class.kind = READ_DOCUMENT;
        class.global = name == path || (!class.index && (class.hint > HINT_JSON || class.layers));
    } else if (role == ROLE_AMBIGUOUS && !hub_is_blob(path) &&
               is_likely_weights(name, size, folder_size)) {
        class.kind = READ_WEIGHTS;
        class.ambiguous = true;
    }
    return class;
}

struct file_class classify_by_force(const char *name, bool given)
{
    enum file_role role = format_role(name);
    enum manifest_hint hint = role == ROLE_INDEX              ? HINT_POSSIBLE
                              : given && role != ROLE_WEIGHTS ? manifest_hint(name)
                                                              : HINT_NONE;

    return (struct file_class){
        .kind = hint == HINT_NONE ? READ_WEIGHTS : READ_DOCUMENT,
        .hint = hint,
        .marks = given && role == ROLE_WEIGHTS ? NULL : format_folder_marked_by(name),
        .index = role == ROLE_INDEX,
        .global = given,
        .given = given};
}

bool class_holds_weights(const struct file_class *class)
{
    return class->kind == READ_WEIGHTS || class->marks || class->index;
}

bool class_is_document(const struct file_class *class)
{
    return class->given || class->kind > READ_WEIGHTS;
}
