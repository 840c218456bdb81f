/* What the variables and the profile's two files say, in botocore's order. It asks no server. */
#ifndef SOURCE_REMOTE_FETCH_S3_PROFILE_H
#define SOURCE_REMOTE_FETCH_S3_PROFILE_H

#include "source/remote/fetch/ini.h"
#include "source/remote/fetch/s3_sign.h"

enum key_source {
    KEYS_NONE,
    KEYS_VARIABLES,
    KEYS_FILE,
    /* These issue keys on request. */
    KEYS_PROCESS,
    KEYS_WEB_IDENTITY,
    KEYS_CONTAINER,
};

/* It starts as zeros, and lasts until the program ends. */
struct s3_profile {
    const char *name;
    struct buf paths[2]; /* of the credentials file and the config file */
    struct ini files[2];

    const char *region;
    const char *endpoint;  /* NULL for Amazon's */
    const char *ca_bundle; /* or NULL */
    bool requester_pays;

    enum key_source source;
    const char *keys_path; /* of KEYS_FILE */
    struct buf issuer;     /* the command, or the URL to ask */
    struct buf token_path; /* of the token to show it, if there is one */
    const char *role;
    const char *session_name;
};

int s3_profile_load(struct s3_profile *profile, struct error *error);
/* Appends the URL of a bucket in a region, without a last slash. */
int s3_profile_bucket_url(const struct s3_profile *profile, const char *bucket, const char *region,
                          struct buf *url, struct error *error);

#endif
