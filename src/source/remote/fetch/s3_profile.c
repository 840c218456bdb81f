#include "source/remote/fetch/s3_profile.h"

#include <string.h>
#include <strings.h>

#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/text.h"

struct field {
    const char *name;
    struct buf *value;
};

static void set(struct buf *value, const char *text)
{
    buf_truncate(value, 0);
    buf_puts(value, text ? text : "");
}

/* "[name]" in the file of keys, "[profile name]" in the other. */
static bool names_profile(char *heading, const char *name)
{
    heading[strcspn(heading, "]")] = '\0';
    heading = trimmed(heading + 1);
    return strcmp(starts_with(heading, "profile ") ? trimmed(heading + strlen("profile "))
                                                   : heading,
                  name) == 0;
}

/* Sets the fields that the profile has in an INI file. False if it is not there. */
static bool read_section(const char *path, const char *name, const struct field *fields,
                         size_t count)
{
    struct buf text = {0};
    bool found = false, inside = false;
    char *rest = read_small_file(path, &text) == 0 ? text.data : NULL;

    for (char *line; (line = strsep(&rest, "\n"));) {
        line = trimmed(line);
        char *mark = strpbrk(line, "=:");

        if (line[0] == '[') {
            inside = names_profile(line, name);
            found |= inside;
        } else if (inside && mark) {
            *mark = '\0';
            for (size_t i = 0; i < count; i++) {
                if (strcasecmp(trimmed(line), fields[i].name) == 0)
                    set(fields[i].value, trimmed(mark + 1));
            }
        }
    }
    buf_free(&text);
    return found;
}

static bool read_keys(struct s3_profile *profile, const char *path)
{
    const struct field fields[] = {{"aws_access_key_id", &profile->key},
                                   {"aws_secret_access_key", &profile->secret},
                                   {"aws_session_token", &profile->session}};

    return read_section(path, profile->name, fields, COUNT_OF(fields));
}

static int check_keys(const struct s3_profile *profile, struct error *error)
{
    if (profile->key.failed || profile->secret.failed || profile->session.failed)
        return fail_memory(error);
    if ((profile->key.length == 0) != (profile->secret.length == 0))
        return fail(error, "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set, in "
                           "the environment or the profile; set both");
    if (!is_printable(buf_text(&profile->key)) || !is_printable(buf_text(&profile->session)))
        return fail(error, "the access key or the session token holds a character that none has");
    return 0;
}

static void put_file(struct buf *out, const char *variable, const char *usual)
{
    const char *path = setting(variable);

    put_absolute(out, path ? path : usual);
}

int s3_profile_load(struct s3_profile *profile, struct error *error)
{
    const char *name = setting("AWS_PROFILE AWS_DEFAULT_PROFILE");
    const char *region = setting("AWS_REGION AWS_DEFAULT_REGION");
    struct buf config = {0};

    profile->name = name ? name : "default";
    set(&profile->region, "us-east-1");
    put_file(&config, "AWS_CONFIG_FILE", "~/.aws/config");
    bool found = read_section(buf_text(&config), profile->name,
                              &(struct field){"region", &profile->region}, 1);
    buf_free(&config);
    if (region)
        set(&profile->region, region);

    if (setting("AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY")) {
        set(&profile->key, setting("AWS_ACCESS_KEY_ID"));
        set(&profile->secret, setting("AWS_SECRET_ACCESS_KEY"));
        set(&profile->session, setting("AWS_SESSION_TOKEN"));
        return check_keys(profile, error);
    }
    put_file(&profile->keys_file, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
    found |= read_keys(profile, buf_text(&profile->keys_file));
    if (name && !found)
        return fail(error, "AWS_PROFILE names \"%s\", which is not in %s", name,
                    buf_text(&profile->keys_file));
    return check_keys(profile, error);
}

static void swap(struct buf *a, struct buf *b)
{
    struct buf kept = *a;

    *a = *b;
    *b = kept;
}

void s3_profile_refresh(struct s3_profile *profile)
{
    struct s3_profile now = {.name = profile->name};
    struct error ignored;

    if (profile->keys_file.length > 0 && read_keys(&now, profile->keys_file.data) &&
        now.key.length > 0 && check_keys(&now, &ignored) == 0) {
        swap(&profile->key, &now.key);
        swap(&profile->secret, &now.secret);
        swap(&profile->session, &now.session);
    }
    buf_free(&now.key);
    buf_free(&now.secret);
    buf_free(&now.session);
}
