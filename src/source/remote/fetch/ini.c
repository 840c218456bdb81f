#include "source/remote/fetch/ini.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "source/remote/fetch/settings.h"
#include "util/text.h"

static bool take_word(char **text, const char *word)
{
    size_t length = strlen(word);
    bool found = starts_with(*text, word) && strspn(*text + length, " \t") > 0;

    if (found)
        *text = trimmed(*text + length);
    return found;
}

static struct ini_entry read_heading(char *line)
{
    line[strcspn(line, "]")] = '\0';
    char *title = trimmed(line + 1);
    bool services = take_word(&title, "services");

    if ((services || take_word(&title, "profile")) && strspn(title, "\"'") > 0 &&
        title[strlen(title) - 1] == title[0]) {
        title[strlen(title) - 1] = '\0';
        title += *title != '\0';
    }
    return (struct ini_entry){services, title, "", "", ""};
}

int ini_parse(struct ini *ini, struct error *error)
{
    struct ini_entry entry = {0};
    size_t block_indent = 0;
    const char *block = "";
    char *rest = ini->text.data, *line;

    for (size_t number = 1; (line = strsep(&rest, "\n")); number++) {
        size_t indent = strspn(line, " \t");

        line = trimmed(line);
        char *mark = strpbrk(line, "=:");
        if (strchr("#;", line[0])) /* or the line is empty */
            continue;
        if (line[0] == '[') {
            entry = read_heading(line);
            block = "";
        } else if (!entry.title || !mark || mark == line) {
            return fail(error, "line %zu is no NAME = VALUE under a [heading]", number);
        } else {
            *mark = '\0';
            entry.block = indent > block_indent ? block : "";
            entry.name = trimmed(line);
            entry.value = trimmed(mark + 1);
            if (!*entry.block) {
                block = *entry.value ? "" : entry.name;
                block_indent = indent;
            }
        }
        if (!VEC_PUSH(&ini->entries, entry))
            return fail_memory(error);
    }
    return 0;
}

int ini_read(struct ini *ini, const char *path, struct error *error)
{
    if (access(path, F_OK) < 0)
        return 0;
    if (read_small_file(path, &ini->text) < 0)
        return fail(error, "%s: %s", path, strerror(errno));
    return ini_parse(ini, error) < 0 ? fail_within(error, "%s", path) : 0;
}

void ini_free(struct ini *ini)
{
    buf_free(&ini->text);
    free(ini->entries.items);
}

static const char *find(const struct ini *ini, bool services, const char *title, const char *key)
{
    for (size_t i = ini->entries.count; i-- > 0;) {
        const struct ini_entry *entry = &ini->entries.items[i];
        char full[128];

        snprintf(full, sizeof full, "%s%s%s", entry->block, *entry->block ? "." : "", entry->name);
        if (entry->services == services && strcmp(entry->title, title) == 0 &&
            strcasecmp(full, key) == 0)
            return entry->value;
    }
    return NULL;
}

const char *ini_get(const struct ini *ini, bool services, const char *title, const char *key)
{
    const char *value = find(ini, services, title, key);

    if (!value) /* every section inherits from this one */
        value = find(ini, false, "DEFAULT", key);
    return value && *value ? value : NULL;
}

bool ini_has_section(const struct ini *ini, bool services, const char *title)
{
    return find(ini, services, title, "") != NULL;
}
