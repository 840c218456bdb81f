/* The keys of a profile, kept fresh. What changes here is guarded by the origin's lock. */
#ifndef SOURCE_REMOTE_FETCH_S3_LOGIN_H
#define SOURCE_REMOTE_FETCH_S3_LOGIN_H

#include "source/remote/fetch/broker.h"
#include "source/remote/fetch/origin.h"
#include "source/remote/fetch/s3_profile.h"

struct s3_login {
    struct s3_profile profile;
    struct broker broker; /* which runs credential_process */
    struct s3_keys keys;
    bool renewing;
    uint64_t renew_at; /* in seconds since 1970 */
    time_t refused_at;
    struct error failure; /* of the last renewal; its code is 0 if there was none */
};

/* Before confinement. login starts as zeros. */
int s3_login_prepare(struct s3_login *login, struct error *error);
/* Before each request, without the lock: gets new keys if these are about to expire. */
int s3_login_renew(struct s3_login *login, struct origin *origin, struct call *call,
                   struct error *error);
/* After a refusal, with the lock: whether another try would have other keys. */
bool s3_login_refresh(struct s3_login *login, bool keys_are_invalid);

/* Reads the JSON of credential_process or of a container's agent. An error quotes none of it. */
int s3_keys_from_json(struct s3_keys *keys, const char *text, struct error *error);
void s3_keys_free(struct s3_keys *keys);

#endif
