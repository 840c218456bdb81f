#include "source/remote/fetch/s3_login.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "source/remote/fetch/http.h"
#include "source/remote/fetch/s3_xml.h"
#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/json.h"
#include "util/parallel.h"

enum {
    RENEW_EARLY_SECONDS = 300,
    RENEW_PAUSE_SECONDS = 2, /* so that many readers share one failure */
    REFUSAL_PAUSE_SECONDS = 30,
    PROCESS_SECONDS_MAX = 120,
    PROCESS_BYTES_MAX = 1 << 20,
};

/* Runs $1 in the folder $2. After its output come a NUL, its status and its complaints. */
static const char SCRIPT[] =
    "{ cd \"$2\"; said=$(/bin/sh -c \"$1\" 2>&1 >&3 3>&-); printf '\\0%s %s' $? \"$said\"; } 3>&1";

void s3_keys_free(struct s3_keys *keys)
{
    buf_free(&keys->id);
    buf_free(&keys->secret);
    buf_free(&keys->session);
}

static int check_keys(const struct s3_keys *keys, struct error *error)
{
    if (keys->id.failed || keys->secret.failed || keys->session.failed)
        return fail_memory(error);
    if (keys->id.length == 0 || keys->secret.length == 0)
        return fail(error, "lacks the access key id or the secret key; set both");
    if (!is_printable(buf_text(&keys->id)) || !is_printable(buf_text(&keys->session)))
        return fail(error, "the access key or the session token holds a character that none has");
    return 0;
}

static int set_keys(struct s3_keys *keys, const char *id, const char *secret, const char *session,
                    struct error *error)
{
    buf_puts(&keys->id, id ? id : "");
    buf_puts(&keys->secret, secret ? secret : "");
    buf_puts(&keys->session, session ? session : "");
    return check_keys(keys, error);
}

int s3_keys_from_json(struct s3_keys *keys, const char *text, struct error *error)
{
    struct json_span document = {text, strlen(text)};
    cJSON *root = json_validate(&document, error) == 0 ? json_parse(document, error) : NULL;
    const char *session = json_get_string(root, "SessionToken");
    const char *expiry = json_get_string(root, "Expiration");
    uint64_t version;
    int result;

    keys->expires = listing_time(expiry);
    if (!root)
        result = fail(error, "its answer is not JSON");
    else if (json_get_u64(root, "Version", &version) && version != 1)
        result = fail(error, "its answer is not of Version 1");
    else if (expiry && keys->expires == 0)
        result = fail(error, "its Expiration is no ISO 8601 time");
    else
        result = set_keys(keys, json_get_string(root, "AccessKeyId"),
                          json_get_string(root, "SecretAccessKey"),
                          session ? session : json_get_string(root, "Token"), error);
    cJSON_Delete(root);
    return result;
}

static int from_file(const struct s3_profile *profile, struct s3_keys *keys, struct error *error)
{
    struct ini file = {0};
    int result = ini_read(&file, profile->keys_path, error);
    const char *session = ini_get(&file, false, profile->name, "aws_security_token");

    if (result == 0 &&
        set_keys(keys, ini_get(&file, false, profile->name, "aws_access_key_id"),
                 ini_get(&file, false, profile->name, "aws_secret_access_key"),
                 session ? session : ini_get(&file, false, profile->name, "aws_session_token"),
                 error) < 0)
        result = fail_within(error, "the profile \"%s\" in %s", profile->name, profile->keys_path);
    ini_free(&file);
    return result;
}

/* The broker's job. context is the arguments of a shell, and the request has no say. */
static int start_process(const void *context, const char *request)
{
    int output[2];

    (void)request;
    if (pipe2(output, O_CLOEXEC) < 0)
        return -1;
    if (fork() == 0) {
        signal(SIGCHLD, SIG_DFL);
        signal(SIGPIPE, SIG_DFL);
        if (dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
            dup2(output[1], STDOUT_FILENO) >= 0)
            execv("/bin/sh", (char *const *)context);
        _exit(EXIT_FAILURE);
    }
    close(output[1]);
    return output[0];
}

static int read_output(int fd, struct call *call, struct buf *output, struct error *error)
{
    struct pollfd watched[] = {{.fd = fd, .events = POLLIN},
                               {.fd = call->channel, .events = POLLIN}};
    double deadline = monotonic_seconds() + PROCESS_SECONDS_MAX;
    char step[4096];

    while (monotonic_seconds() < deadline && output->length < PROCESS_BYTES_MAX) {
        if (poll(watched, COUNT_OF(watched), 1000) <= 0)
            continue;
        if (call_sleep(call, 0, error) < 0)
            return -1;
        ssize_t got = read(fd, step, sizeof step);
        if (got <= 0)
            return output->failed ? fail_memory(error) : 0;
        buf_add(output, step, (size_t)got);
    }
    return fail(error, "did not end within %d s and 1 MiB of output", PROCESS_SECONDS_MAX);
}

static int from_process(struct s3_login *login, struct call *call, struct s3_keys *keys,
                        struct error *error)
{
    struct buf output = {0};
    int fd = broker_ask(&login->broker, "");
    int result =
        fd < 0 ? fail_errno(error, "cannot be run") : read_output(fd, call, &output, error);
    char *end = result == 0 && output.data ? memrchr(output.data, '\0', output.length) : NULL;
    long status = end ? strtol(end + 1, &end, 10) : 0;

    if (status != 0)
        result = fail(error, "ended with status %ld: %.300s", status, trimmed(end));
    if (result == 0)
        result = s3_keys_from_json(keys, buf_text(&output), error);
    if (fd >= 0)
        close(fd);
    buf_free(&output);
    return result < 0 ? fail_within(error, "credential_process") : 0;
}

/* The file is read each time, since the cluster replaces it. */
static int read_token(const struct s3_profile *profile, struct buf *token, struct error *error)
{
    if (read_small_file(profile->token_path.data, token) < 0)
        return fail_errno(error, "%s", profile->token_path.data);
    return token->length > 0 ? 0 : fail(error, "%s: is empty", profile->token_path.data);
}

static int from_web_identity(const struct s3_profile *profile, struct origin *origin,
                             struct call *call, struct s3_keys *keys, struct error *error)
{
    struct buf token = {0}, form = {0};
    struct answer answer = {0};
    int result = read_token(profile, &token, error);

    buf_puts(&form, "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=");
    address_put_word(&form, profile->role);
    buf_puts(&form, "&RoleSessionName=");
    address_put_word(&form, profile->session_name);
    buf_puts(&form, "&WebIdentityToken=");
    address_put_word(&form, result == 0 ? trimmed(token.data) : "");
    struct get get = {.url = profile->issuer.data, .login = "", .form = form.data};
    if (result == 0)
        result = form.failed ? fail_memory(error) : http_get(origin, call, &get, &answer, error);
    struct s3_error said = s3_read_error(&answer.body);
    if (result == 0)
        result = s3_read_keys(&answer.body, keys, error) < 0 ? -1 : check_keys(keys, error);
    else if (said.code[0] && error->code != ECANCELED)
        error_set(error, EIO, "%s answered %s; check the token, and that the role trusts it",
                  answer.site.host, said.code);
    answer_free(&answer);
    buf_free(&token);
    buf_free(&form);
    return result < 0 ? fail_within(error, "the web identity for %s", profile->role) : 0;
}

static int from_container(const struct s3_profile *profile, struct origin *origin,
                          struct call *call, struct s3_keys *keys, struct error *error)
{
    struct buf file = {0}, line = {0};
    struct answer answer = {0};
    int result = profile->token_path.length > 0 ? read_token(profile, &file, error) : 0;
    const char *token =
        file.data ? trimmed(file.data) : setting("AWS_CONTAINER_AUTHORIZATION_TOKEN");

    if (token && !is_printable(token))
        result = fail(error, "its token holds a character that none has");
    if (token)
        buf_printf(&line, "Authorization: %s\n", token);
    struct get get = {.url = profile->issuer.data, .login = buf_text(&line), .no_proxy = true};
    if (result == 0)
        result = line.failed ? fail_memory(error) : http_get(origin, call, &get, &answer, error);
    if (result == 0)
        result = s3_keys_from_json(keys, buf_text(&answer.body), error);
    answer_free(&answer);
    buf_free(&file);
    buf_free(&line);
    return result < 0 ? fail_within(error, "the container's credentials") : 0;
}

int s3_login_prepare(struct s3_login *login, struct error *error)
{
    struct s3_profile *profile = &login->profile;

    if (s3_profile_load(profile, error) < 0)
        return -1;
    if (profile->source == KEYS_VARIABLES &&
        set_keys(&login->keys, setting("AWS_ACCESS_KEY_ID"), setting("AWS_SECRET_ACCESS_KEY"),
                 setting("AWS_SESSION_TOKEN"), error) < 0)
        return fail_within(error, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    if (profile->source == KEYS_FILE)
        return from_file(profile, &login->keys, error);
    if (profile->source != KEYS_PROCESS)
        return 0;
    char here[PATH_MAX];
    const char *const arguments[] = {
        "sh", "-c", SCRIPT, "sh", profile->issuer.data, getcwd(here, sizeof here) ? here : "/",
        NULL};
    return broker_start(&login->broker, start_process, arguments) < 0
               ? fail_errno(error, "cannot prepare to run credential_process")
               : 0;
}

static bool has_valid_keys(const struct s3_login *login)
{
    return login->keys.id.length > 0 &&
           (login->keys.expires == 0 || (uint64_t)time(NULL) < login->keys.expires);
}

/* Swaps them with the login's. */
static void take_keys(struct s3_login *login, struct s3_keys *keys)
{
    struct s3_keys old = login->keys;

    login->keys = *keys;
    *keys = old;
}

/* Called and returns with the lock held. */
static int renew(struct s3_login *login, struct origin *origin, struct call *call,
                 struct error *error)
{
    const struct s3_profile *profile = &login->profile;
    struct s3_keys keys = {0};

    login->renewing = true;
    lock_release(&origin->lock);
    int result = profile->source == KEYS_PROCESS ? from_process(login, call, &keys, error)
                 : profile->source == KEYS_CONTAINER
                     ? from_container(profile, origin, call, &keys, error)
                     : from_web_identity(profile, origin, call, &keys, error);
    lock_acquire(&origin->lock);
    login->renewing = false;
    pthread_cond_broadcast(&origin->changed);
    if (result == 0)
        take_keys(login, &keys);
    s3_keys_free(&keys);
    if (result < 0 && error->code == ECANCELED)
        return -1;

    uint64_t now = (uint64_t)time(NULL), left = max_u64(login->keys.expires, now) - now;
    login->renew_at = result == 0 && login->keys.expires == 0
                          ? UINT64_MAX
                          : now + max_u64(left - min_u64(divide_up(left, 2), RENEW_EARLY_SECONDS),
                                          result < 0 ? RENEW_PAUSE_SECONDS : 1);
    login->failure.code = 0;
    if (result < 0) /* whatever the cause, it says nothing of the object that was wanted */
        error_set(&login->failure, EIO, "%s", error->text);
    origin->login += result == 0;
    return 0;
}

/* While one thread renews, the others go on with the old keys for as long as those last. */
int s3_login_renew(struct s3_login *login, struct origin *origin, struct call *call,
                   struct error *error)
{
    int result = 0;

    if (login->profile.source < KEYS_PROCESS)
        return 0;
    lock_acquire(&origin->lock);
    while (result == 0 && login->renewing && !has_valid_keys(login))
        result = call_wait(call, &origin->changed, &origin->lock, error);
    bool due = result == 0 && !login->renewing && (uint64_t)time(NULL) >= login->renew_at;
    if (due)
        result = renew(login, origin, call, error);
    bool failed = result == 0 && login->failure.code != 0, valid = has_valid_keys(login);
    if (failed)
        *error = login->failure;
    lock_release(&origin->lock);
    if (failed && valid && due)
        call_note(call, "the keys will soon expire, and cannot be renewed: %s", error->text);
    return failed && !valid ? -1 : result;
}

bool s3_login_refresh(struct s3_login *login, bool keys_are_invalid)
{
    const struct s3_keys *old = &login->keys;
    struct s3_keys keys = {0};
    struct error ignored;

    if (login->profile.source >= KEYS_PROCESS) {
        if (!keys_are_invalid || time(NULL) < login->refused_at + REFUSAL_PAUSE_SECONDS)
            return false;
        login->refused_at = time(NULL);
        login->renew_at = 0;
        login->keys.expires = 1;
        return true;
    }
    bool newer = login->profile.source == KEYS_FILE &&
                 from_file(&login->profile, &keys, &ignored) == 0 &&
                 (strcmp(keys.id.data, old->id.data) != 0 ||
                  strcmp(keys.secret.data, old->secret.data) != 0 ||
                  strcmp(buf_text(&keys.session), buf_text(&old->session)) != 0);
    if (newer)
        take_keys(login, &keys);
    s3_keys_free(&keys);
    return newer;
}
