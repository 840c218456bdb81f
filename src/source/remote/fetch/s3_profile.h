/* Amazon's keys and region, from variables and from the profile's two files, and nowhere else. */
#ifndef SOURCE_REMOTE_FETCH_S3_PROFILE_H
#define SOURCE_REMOTE_FETCH_S3_PROFILE_H

#include "util/buf.h"

/* With no key, requests go unsigned. */
struct s3_profile {
    struct buf key;
    struct buf secret;
    struct buf session;
    struct buf region;
    struct buf keys_file; /* empty if the keys are in variables */
    const char *name;
};

/* profile starts as zeros. */
int s3_profile_load(struct s3_profile *profile, struct error *error);
/* Takes the keys that are in the file now, if it has any. */
void s3_profile_refresh(struct s3_profile *profile);

#endif
