#include "source/remote/fetch/settings.h"

#include <ctype.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/text.h"

enum {
    SMALL_FILE_MAX = 4 << 20
};

const char *setting(const char *names)
{
    while (*names) {
        size_t length = strcspn(names, " ");
        char name[64];

        snprintf(name, sizeof name, "%.*s", (int)length, names);
        const char *value = getenv(name);
        if (value && *value)
            return value;
        names += length + (names[length] == ' ');
    }
    return NULL;
}

bool setting_is_on(const char *names)
{
    const char *value = setting(names);

    return value && is_one_of(value, "1 on yes true");
}

double setting_number(const char *names, double fallback, double most)
{
    const char *text = setting(names);
    char *end = NULL;
    double value = text ? strtod(text, &end) : -1;

    if (!text || !(value >= 0) || *end)
        return fallback;
    return value < most ? value : most;
}

static const char *home_folder(void)
{
    const char *home = setting("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());

    return home ? home : user ? user->pw_dir : "/";
}

void put_absolute(struct buf *out, const char *path)
{
    char here[PATH_MAX];

    if (strcmp(path, "~") == 0 || starts_with(path, "~/"))
        buf_printf(out, "%s%s", home_folder(), path + 1);
    else if (path[0] != '/' && getcwd(here, sizeof here))
        buf_printf(out, "%s/%s", here, path);
    else
        buf_puts(out, path);
}

char *trimmed(char *text)
{
    char *end = text + strlen(text);

    while (end > text && isspace((unsigned char)end[-1]))
        *--end = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

int read_small_file(const char *path, struct buf *out)
{
    FILE *file = fopen(path, "re");
    char step[4096];
    struct error error;

    if (!file)
        return -1;
    for (size_t got = sizeof step; got == sizeof step && out->length <= SMALL_FILE_MAX;) {
        got = fread(step, 1, sizeof step, file);
        buf_add(out, step, got);
        if (out->failed)
            break;
    }
    int code = ferror(file) ? errno : out->failed ? ENOMEM : 0;
    fclose(file);
    if (code == 0 && out->length > SMALL_FILE_MAX)
        code = EFBIG;
    if (code == 0 && text_to_utf8(out, &error) < 0)
        code = error.code;
    errno = code;
    return code == 0 ? 0 : -1;
}

bool is_printable(const char *text)
{
    for (; *text; text++) {
        if (!isprint((unsigned char)*text))
            return false;
    }
    return true;
}
