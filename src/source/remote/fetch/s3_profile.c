#include "source/remote/fetch/s3_profile.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "source/remote/fetch/address.h"
#include "source/remote/fetch/s3_xml.h"
#include "source/remote/fetch/settings.h"
#include "util/checked.h"
#include "util/text.h"

#define ECS_AGENT "169.254.170.2"
#define CONTAINER_AGENTS "localhost [::1] " ECS_AGENT " 169.254.170.23 [fd00:ec2::23]"

enum {
    CREDENTIALS,
    CONFIG
};

static const char *in_file(const struct s3_profile *profile, size_t file, const char *key)
{
    return ini_get(&profile->files[file], false, profile->name, key);
}

/* The first of these variables that is set, or else the profile's key, or NULL. */
static const char *get(const struct s3_profile *profile, const char *variables, const char *key)
{
    const char *value = setting(variables);

    value = value ? value : in_file(profile, CREDENTIALS, key);
    return value ? value : in_file(profile, CONFIG, key);
}

static bool is_true(const char *value)
{
    return value && is_one_of(value, "true");
}

static const char *amazon_domain(const char *region)
{
    return starts_with(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

/* service is "s3" or "sts". A block of its name in the profile itself is how older guides set it.
 */
static const char *endpoint_for(const struct s3_profile *profile, const char *service,
                                const char *variables)
{
    const char *services = get(profile, "", "services"), *url = setting(variables);
    char key[32];

    if (is_true(
            get(profile, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls")))
        return NULL;
    snprintf(key, sizeof key, "%s.endpoint_url", service);
    if (!url && services)
        url = ini_get(&profile->files[CONFIG], true, services, key);
    if (!url)
        url = get(profile, "", key);
    if (!url && strcmp(service, "s3") == 0)
        url = get(profile, "", "s3api.endpoint_url");
    return url ? url : get(profile, "", "endpoint_url");
}

static int refuse_login(const struct s3_profile *profile, const char *key, struct error *error)
{
    return fail(error,
                "the profile \"%s\" has %s, which is not supported; use another one, with "
                "\"credential_process = aws configure export-credentials --profile %s --format "
                "process\"",
                profile->name, key, profile->name);
}

static int use_web_identity(struct s3_profile *profile, const char *path, struct error *error)
{
    const char *url = endpoint_for(profile, "sts", "AWS_ENDPOINT_URL_STS AWS_ENDPOINT_URL");
    const char *name = get(profile, "AWS_ROLE_SESSION_NAME", "role_session_name");

    profile->source = KEYS_WEB_IDENTITY;
    profile->role = get(profile, "AWS_ROLE_ARN", "role_arn");
    profile->session_name = name ? name : "weightfs";
    put_absolute(&profile->token_path, path);
    if (url)
        buf_puts(&profile->issuer, url);
    else
        buf_printf(&profile->issuer, "https://sts.%s.%s", profile->region,
                   amazon_domain(profile->region));
    return profile->role ? 0 : fail(error, "a web identity needs a role; set AWS_ROLE_ARN");
}

static bool is_ip_address(const char *host)
{
    struct in_addr address;

    return host[0] == '[' || inet_pton(AF_INET, host, &address) == 1;
}

/* The token and the keys travel in the clear only to this machine, or to Amazon's agent on it. */
static int use_container(struct s3_profile *profile, struct error *error)
{
    const char *relative = setting("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = setting("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    const char *token_path = setting("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    struct site site;

    if (!relative && !full)
        return 0;
    profile->source = KEYS_CONTAINER;
    buf_printf(&profile->issuer, "%s%s", relative ? "http://" ECS_AGENT : "",
               relative ? relative : full);
    if (token_path)
        put_absolute(&profile->token_path, token_path);
    if (site_of(buf_text(&profile->issuer), &site) &&
        (site.secure || is_one_of(site.host, CONTAINER_AGENTS) ||
         (starts_with(site.host, "127.") && is_ip_address(site.host))))
        return 0;
    return fail(error,
                "AWS_CONTAINER_CREDENTIALS_%s_URI must lead to https://, to loopback or to "
                "the container's own agent",
                relative ? "RELATIVE" : "FULL");
}

static bool use_file(struct s3_profile *profile, size_t file)
{
    if (!in_file(profile, file, "aws_access_key_id") &&
        !in_file(profile, file, "aws_secret_access_key"))
        return false;
    profile->source = KEYS_FILE;
    profile->keys_path = profile->paths[file].data;
    return true;
}

static int choose_keys(struct s3_profile *profile, struct error *error)
{
    static const char *const logins[] = {"sso_session",   "sso_start_url",  "sso_account_id",
                                         "login_session", "source_profile", "credential_source"};
    const char *identity = get(profile, "AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
    const char *command = get(profile, "", "credential_process");

    if (setting("AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY")) {
        profile->source = KEYS_VARIABLES;
        return 0;
    }
    if (get(profile, "", "role_arn") && !get(profile, "", "web_identity_token_file"))
        return refuse_login(profile, "role_arn without web_identity_token_file", error);
    if (identity)
        return use_web_identity(profile, identity, error);
    if (use_file(profile, CREDENTIALS))
        return 0;
    if (command) {
        profile->source = KEYS_PROCESS;
        buf_puts(&profile->issuer, command);
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(logins); i++) {
        if (get(profile, "", logins[i]))
            return refuse_login(profile, logins[i], error);
    }
    return use_file(profile, CONFIG) ? 0 : use_container(profile, error);
}

static int read_files(struct s3_profile *profile, struct error *error)
{
    const char *name = setting("AWS_PROFILE AWS_DEFAULT_PROFILE");
    const char *const paths[][2] = {{setting("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials"},
                                    {setting("AWS_CONFIG_FILE"), "~/.aws/config"}};
    bool found = !name || strcmp(name, "default") == 0;

    profile->name = name ? name : "default";
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        put_absolute(&profile->paths[i], paths[i][0] ? paths[i][0] : paths[i][1]);
        if (profile->paths[i].failed)
            return fail_memory(error);
        if (ini_read(&profile->files[i], profile->paths[i].data, error) < 0)
            return -1;
        found |= ini_has_section(&profile->files[i], false, profile->name);
    }
    if (!found)
        return fail(error, "AWS_PROFILE names \"%s\", which is in neither %s nor %s", name,
                    profile->paths[CONFIG].data, profile->paths[CREDENTIALS].data);
    const char *services = get(profile, "", "services");
    if (services && !ini_has_section(&profile->files[CONFIG], true, services))
        return fail(error, "the profile \"%s\" names [services %s], which is not in %s",
                    profile->name, services, profile->paths[CONFIG].data);
    return 0;
}

static int check_choice(const struct s3_profile *profile, const char *key, const char *choices,
                        struct error *error)
{
    const char *value = get(profile, "", key);

    if (!value || is_one_of(value, choices))
        return 0;
    return fail(error, "the profile \"%s\" has %s = %s, which is not supported; write one of: %s",
                profile->name, key, value, choices);
}

int s3_profile_load(struct s3_profile *profile, struct error *error)
{
    if (read_files(profile, error) < 0 ||
        check_choice(profile, "s3.addressing_style", "auto path virtual", error) < 0 ||
        check_choice(profile, "s3.signature_version", "s3v4 v4", error) < 0)
        return -1;
    const char *region = get(profile, "AWS_REGION AWS_DEFAULT_REGION", "region");
    const char *payer = setting("AWS_REQUEST_PAYER");

    profile->region = region ? region : "us-east-1";
    profile->endpoint = endpoint_for(profile, "s3", "AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL");
    profile->ca_bundle = get(profile, "AWS_CA_BUNDLE", "ca_bundle");
    profile->requester_pays = payer && is_one_of(payer, "requester true 1");
    if (!s3_is_word(profile->region))
        return fail(error, "\"%s\" is not the name of a region; check AWS_REGION and the profile",
                    profile->region);
    if (choose_keys(profile, error) < 0)
        return -1;
    return profile->issuer.failed || profile->token_path.failed ? fail_memory(error) : 0;
}

static void put_amazon(struct buf *url, const struct s3_profile *profile, const char *region)
{
    bool fips = is_true(get(profile, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"));
    bool dual = is_true(get(profile, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint")) ||
                is_true(get(profile, "", "s3.use_dualstack_endpoint"));

    if (!fips && is_true(get(profile, "", "s3.use_accelerate_endpoint")))
        buf_printf(url, "https://s3-accelerate%s.amazonaws.com", dual ? ".dualstack" : "");
    else
        buf_printf(url, "https://s3%s%s.%s.%s", fips ? "-fips" : "", dual ? ".dualstack" : "",
                   region, amazon_domain(region));
}

int s3_profile_bucket_url(const struct s3_profile *profile, const char *bucket, const char *region,
                          struct buf *url, struct error *error)
{
    const char *style = get(profile, "", "s3.addressing_style");
    struct buf endpoint = {0};
    struct site site;

    if (profile->endpoint)
        buf_puts(&endpoint, profile->endpoint);
    else
        put_amazon(&endpoint, profile, region);
    int result = address_trim_endpoint(&endpoint, &site, "AWS_ENDPOINT_URL or endpoint_url", error);
    /* A name with a dot would not match the certificate, and an old one may be no host name. */
    bool in_host =
        result == 0 && !is_ip_address(site.host) &&
        !bucket[strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")] &&
        is_one_of(style ? style : "auto", profile->endpoint ? "virtual" : "virtual auto");

    if (in_host)
        buf_printf(url, "http%s://%s.%s", site.secure ? "s" : "", bucket,
                   strstr(endpoint.data, "://") + strlen("://"));
    else
        buf_printf(url, "%s/%s", buf_text(&endpoint), bucket);
    buf_free(&endpoint);
    return url->failed ? fail_memory(error) : result;
}
